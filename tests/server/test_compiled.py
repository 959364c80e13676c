"""A chat model served under XLA, as it ships: chats, output that parses, and searches."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import keras
import pytest
import tokenizers

import gpt_keras
from decoding import About, generate_samples
from decoding.server.service import Service
from gpt_keras.tokenizers import BPETokenizer
from tests.server.conftest import Server

pytestmark = pytest.mark.xla

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    "{% if enable_thinking is false %}No thinking.{% endif %}"
)
QUESTION = [{"role": "user", "content": "The moon?"}]
SCHEMA = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}


@pytest.fixture(scope="module")
def model(tiny_model):
    bpe = tokenizers.Tokenizer.from_str(tiny_model.tokenizer.serialized.decode())
    bpe.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer = BPETokenizer(bpe.to_str().encode()).with_chat_template(TEMPLATE)
    config = gpt_keras.Config(vocab_size=tokenizer.vocab_size, context=128, width=32, layers=2, heads=2)
    keras.utils.set_random_seed(0)
    return gpt_keras.Transformer(config, tokenizer, stddev=0.25)


@pytest.fixture(scope="module")
def kept():
    with ExitStack() as exits:
        yield exits, []


@pytest.fixture
def server(model, kept, monkeypatch):
    """The first test starts it, since the mark `xla` holds only within a test."""
    exits, servers = kept
    if not servers:
        monkeypatch.setattr("decoding.server.assets._shipped", list)
        service = Service(model, "tiny", say=lambda _: None)
        (thread := threading.Thread(target=service.scheduler.run, daemon=True)).start()
        servers.append(Server(service))
        for last in (thread.join, service.scheduler.stop, servers[0].stop):
            exits.callback(last)
    return servers[0]


@pytest.fixture
def chat(server, model):
    """Unless the fields say otherwise, the model never ends its turn."""

    def chat(messages=QUESTION, **fields):
        endless = {"logit_bias": dict.fromkeys(model.tokenizer.end_ids, -100), "seed": 0}
        reply = server.post("/v1/chat/completions", json={"messages": messages} | endless | fields).json()
        return reply["choices"][0], reply["usage"]

    return chat


def test_every_kind_of_search_gives_the_librarys_text_beside_the_others(server, model):
    requests = [
        {"length": 20},
        {"length": 20, "about": "war"},
        {"length": 24, "search": 3},
        {"length": 16, "suffix": " and then a night.", "search": 2},
        {"regex": "[0-9]{4}"},
        {"json_schema": SCHEMA, "length": 30},
        {"choice": ["good", "bad", "good enough"]},
    ]

    def ask(fields):
        return server.post(json={"prompt": "It was", "seed": 2} | fields).json()["choices"][0]

    with ThreadPoolExecutor(len(requests)) as threads:
        choices = list(threads.map(ask, requests))
    for choice, options in zip(choices, map(dict, requests), strict=True):
        steer = [About(options.pop("about"))] if "about" in options else []
        (alone,) = generate_samples(model, "It was", steer=steer, seed=2, **options)
        assert choice["text"] == alone.text != ""
        assert choice.get("scores", {}) == pytest.approx(alone.scores or {}, abs=1e-4)
    *_, digits, structure, answer = choices
    assert re.fullmatch("[0-9]{4}", digits["text"]) and json.loads(structure["text"])["sure"] in (True, False)
    assert answer["text"] in answer["scores"] and sum(answer["scores"].values()) == pytest.approx(1)


def test_a_searched_sentence_ends_with_those_that_lost(server):
    fields = {"prompt": "It was", "max_tokens": 50, "min_length": 50, "search": 3, "seed": 0, "stream": True}

    def rejected(**more):
        lines = server.post(json=fields | more).text.split("\n\n")[:-2]
        choices = [json.loads(line.removeprefix("data: "))["choices"][0] for line in lines]
        return [choice["rejected"] for choice in choices if "rejected" in choice]

    assert len(lost := rejected()) >= 2 and len(lost[0]) == 2
    assert rejected(top_k=1)[0] == []  # All three were the same.
    assert rejected(search=1) == []


@pytest.mark.parametrize("length", [{}, {"max_tokens": 4096}])
def test_a_chat_runs_to_the_end_of_its_turn_or_of_the_context(chat, model, length):
    choice, usage = chat(**length)
    assert choice["finish_reason"] == "length" and usage["total_tokens"] == 128 + 1

    choice, usage = chat(**length, logit_bias={model.tokenizer.id_of("<|im_end|>"): 100}, min_length=3)
    assert (choice["finish_reason"], usage["completion_tokens"]) == ("stop", 3)
    assert "<|im_end|>" not in choice["message"]["content"]


def test_a_long_chat_keeps_its_system_message_and_says_what_was_left_out(chat, server, model):
    system, old = [{"role": "system", "content": "Be good."}], [{"role": "assistant", "content": "A star."}]
    messages = system + (QUESTION + old) * 20 + QUESTION
    choice, usage = chat(messages, max_tokens=8)

    sizes = {len(model.tokenizer.encode_chat(system + messages[at:])): at for at in range(1, 42, 2)}
    first = sizes[usage["prompt_tokens"]]
    same, _ = chat(system + messages[first:], max_tokens=8)
    assert first > 1 and same["message"] == choice["message"] and "left_out" not in same
    each = len("<|im_start|>user\nThe moon?<|im_end|>\n<|im_start|>assistant\nA star.<|im_end|>\n")
    assert choice["left_out"] == first // 2 * each
    response = server.post("/v1/responses", json={"input": messages, "max_output_tokens": 8}).json()
    assert response["left_out"] == choice["left_out"]


def test_the_assistants_last_message_is_continued_and_a_templates_switch_is_heard(chat, model):
    def read(*args, **fields):
        return chat(*args, max_tokens=1, **fields)[1]["prompt_tokens"]

    begun, encode = [*QUESTION, {"role": "assistant", "content": "The army"}], model.tokenizer.encode
    switches = {"continue_final_message": True, "add_generation_prompt": False}
    assert read(begun, **switches) == read(begun) == read() + len(encode("The army"))
    assert read(chat_template_kwargs={"enable_thinking": False}) == read() + len(encode("No thinking."))


def test_a_chat_takes_a_response_format(chat):
    choice, _ = chat(
        response_format={"type": "json_schema", "json_schema": {"schema": SCHEMA}}, logit_bias={}
    )
    assert json.loads(choice["message"]["content"])["sure"] in (True, False)
