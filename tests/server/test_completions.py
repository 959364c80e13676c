"""The API through the `openai` package, against the library."""

import codecs
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Literal

import numpy as np
import openai
import pydantic
import pytest

from decoding import About, Classifier, Control, Tone, Topic, generate_samples, generate_text
from decoding.engine.draft import Opening
from decoding.engine.events import Event
from decoding.guarantees import bans
from decoding.server.fields import read_request
from decoding.server.replies import Reply

STORY = "The potato and the army went to war. A soldier saw the moon, a star and a planet in orbit."


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def complete(client):
    def complete(prompt="The war", stream=False, model="tiny", **fields):
        return client.completions.create(model=model, prompt=prompt, stream=stream, extra_body=fields)

    return complete


def test_requests_with_any_steering_run_together_and_each_gives_the_librarys_text(
    complete, served_model, assets, service, monkeypatch
):
    everything = {
        "tone": {"text": "good", "weight": -1},
        "bag_of_words": "Sky:2",
        "discrim": "mood",
        "class_label": 1,
        "control": [{"name": "calm", "weight": 0.5}],
    }
    its_goals = [
        Tone("good", -1),
        Topic(assets / "sky.txt", 2),
        Classifier(assets / "mood.keras", "positive"),
        Control(assets / "calm.keras", 0.5),
    ]
    # The prompt, the steering as fields and as goals, and the options. Three of the windows slide.
    requests = [
        ("The war", {}, [], {"length": 70, "ban": ["the", "a"], "note": "The moon"}),
        ("", {"about": "war"}, [About("war")], {"length": 40, "require": ["army"], "whole_sentences": True}),
        ("It was ", everything, its_goals, {"length": 34, "ban": ["the", "a"], "top_k": 9}),
        ("It was", {"about": "the moon:2"}, [About("the moon", 2)], {"length": 12, "temperature": 0}),
    ]
    batch, jobs_in_a_turn = service.scheduler.batch, []

    def write(rows, write=batch.write):
        jobs_in_a_turn.append(len({row.job for row in rows}))
        write(rows)

    def ask(request):
        prompt, fields, _, options = request
        return complete(prompt, seed=1, logprobs=0, **fields, **options).choices[0]

    monkeypatch.setattr(batch, "write", write)
    with ThreadPoolExecutor(len(requests)) as threads:
        choices = list(threads.map(ask, requests))
    assert max(jobs_in_a_turn) >= 3
    for choice, (prompt, _, goals, options) in zip(choices, requests, strict=True):
        (alone,) = generate_samples(served_model, prompt, steer=goals, seed=1, **options)
        assert choice.text == alone.text
        np.testing.assert_allclose(choice.logprobs.token_logprobs, alone.log_probs, atol=1e-3)
        np.testing.assert_allclose(choice.logprobs.pushes, alone.pushes, atol=1e-2)


def test_no_request_traces_a_program(complete, monkeypatch):
    from tensorflow.python.framework import func_graph

    traced = []
    trace = func_graph.func_graph_from_py_func
    monkeypatch.setattr(
        func_graph, "func_graph_from_py_func", lambda *a, **k: traced.append(a[0]) or trace(*a, **k)
    )
    for prompt, fields in {
        "": {"about": ["a", "b", "c"], "repetition_penalty": 1.2, "logit_bias": {"5": 1}},
        STORY: {"bag_of_words": "space;sky:-1", "discrim": "mood", "class_label": "negative", "n": 2},
        STORY * 9: {"about": "war", "tone": "sad", "ban": "the", "logprobs": 2},
        "It": {"control": "calm", "top_k": 3, "whole_sentences": True},
        "It was": {"presence_penalty": 1, "echo": True, "logprobs": 1},
    }.items():
        assert complete(prompt, max_tokens=4, seed=0, **fields).usage.completion_tokens
    assert not traced


def test_choices_are_numbered_by_prompt_and_streamed_a_token_a_chunk(complete, served_model):
    prompts, fields = ["The war", "It was "], {"n": 2, "max_tokens": 9, "seed": 3, "stop": ["e", "on"]}
    samples = list(
        generate_samples(
            served_model, prompts, num_samples=2, length=9, seed=3, stop=["e", "on"], batch_size=1
        )
    )
    whole = complete(prompts, **fields)
    assert [choice.text for choice in whole.choices] == [sample.text for sample in samples]
    assert [choice.finish_reason for choice in whole.choices] == [sample.finish_reason for sample in samples]
    assert whole.usage.completion_tokens == sum(len(sample.token_ids) for sample in samples)

    *chunks, last = complete(prompts, stream=True, stream_options={"include_usage": True}, **fields)
    for index, sample in enumerate(samples):
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == index]
        assert "".join(choice.text for choice in own) == sample.text
        assert [choice.finish_reason for choice in own] == [None] * len(sample.token_ids) + [
            sample.finish_reason
        ]
    assert not last.choices and last.usage.total_tokens == whole.usage.total_tokens


@pytest.mark.parametrize("as_ids", [True, False])
def test_a_prompt_is_scored_as_the_model_reads_it_with_no_start_token(complete, served_model, as_ids):
    text = "The war é"
    ids = served_model.tokenizer.encode(text)
    logits = served_model(np.array([ids]))[0].numpy()
    log_probs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    reply = complete([ids] if as_ids else text, echo=True, logprobs=1, max_tokens=1, temperature=0)
    listed = reply.choices[0].logprobs
    assert reply.choices[0].text.startswith(text) and reply.usage.prompt_tokens == len(ids)
    assert len(listed.tokens) == len(ids) + 1 and listed.token_logprobs[0] is listed.top_logprobs[0] is None
    assert listed.tokens[-3:-1] == ["bytes:\\xc3", "bytes:\\xa9"] and listed.text_offset[-1] == len(text)
    np.testing.assert_allclose(
        listed.token_logprobs[1:-1], log_probs[range(len(ids) - 1), ids[1:]], atol=1e-4
    )
    best = [max(top.values()) for top in listed.top_logprobs[1:]]
    np.testing.assert_allclose(best[:-1], log_probs[:-1].max(-1), atol=1e-4)
    assert listed.token_logprobs[-1] == best[-1]  # Exactly: that is how a client tells a greedy token.

    only_scored = complete([ids] if as_ids else text, echo=True, logprobs=1, max_tokens=0).choices[0]
    assert only_scored.text == text and only_scored.logprobs.tokens == listed.tokens[:-1]


@pytest.mark.parametrize("prompt", ["The war", "The war ", "The café\n\n"])
def test_listed_tokens_join_up_to_the_text_at_their_offsets(complete, prompt):
    fields = {"max_tokens": 6, "temperature": 0, "logprobs": 1}
    text = complete(prompt, **fields).choices[0].text
    for echo in (True, False):  # The stop string never comes, but until the end it might.
        listed = complete(prompt, echo=echo, stop=f"{text}!", **fields).choices[0].logprobs
        whole, tokens = prompt + text, list(zip(listed.text_offset, listed.tokens, strict=True))
        assert all(whole.startswith(token, at) for at, token in tokens if not token.startswith("bytes:"))
        spelled = b"".join(
            bytes.fromhex(token[6:].replace("\\x", "")) if token.startswith("bytes:") else token.encode()
            for token in listed.tokens
        )
        assert codecs.utf_8_decode(spelled, "replace")[0] == whole[0 if echo else listed.text_offset[0] :]


def test_a_choice_carries_what_a_search_rejected_its_scores_and_a_length_that_cut_it_short(served_model):
    asked = read_request({"stream": True}, is_chat=False)
    reply = Reply(served_model.tokenizer, asked, "tiny", [Opening("", [0])])

    def choice(*fields, **named):
        event = Event(*fields, **named)
        return json.loads(reply.chunk(event).removeprefix("data: "))["choices"][0]

    assert choice(0, 5, "a", rejected=["No."])["rejected"] == ["No."]
    assert choice(0, 5, "a", rejected=[])["rejected"] == [] and "rejected" not in choice(0, 5, "a")
    last = choice(0, None, "", finish_reason="sentence", scores={"good": 0.75}, cut_short=True)
    assert (last["finish_reason"], last["scores"], "rejected" in last) == ("length", {"good": 0.75}, False)


def test_an_echo_lists_the_end_token_too(complete, served_model):
    ends = {"logit_bias": {served_model.tokenizer.end_id: 100}, "logprobs": 0, "max_tokens": 1}
    choice = complete([5, 6], echo=True, **ends).choices[0]
    assert (choice.logprobs.tokens[2:], choice.finish_reason) == (["<|endoftext|>"], "stop")
    assert complete([5, 6], **ends).choices[0].logprobs.tokens == []


def test_penalties_and_biases_are_the_librarys(complete, served_model):
    options = {"logit_bias": {7: 9}, "frequency_penalty": 2, "presence_penalty": -1, "seed": 0, "length": 20}
    assert complete(**options).choices[0].text == generate_text(served_model, "The war", **options)


def test_best_of_counts_all_candidates_and_chooses_as_the_library_does(complete, served_model):
    samples = generate_samples(
        served_model, "The war", num_samples=2, best_of=2, length=6, seed=0, batch_size=1
    )
    choices = complete(n=2, best_of=4, max_tokens=6, seed=0).choices
    assert [choice.text for choice in choices] == [sample.text for sample in samples]


def test_a_story_that_goes_on_is_not_read_again(complete, served_model, service, monkeypatch):
    steered = {"about": "a star", "seed": 0, "max_tokens": 4, "logprobs": 0}
    story = served_model.tokenizer.encode("She said that he is good, not bad. It was a wonderful day")
    first = complete(story, **steered)
    assert first.usage.prompt_tokens_details.cached_tokens == 0

    passes, read = service.scheduler.batch.passes, []
    monkeypatch.setattr(passes, "read", lambda *args, own=passes.read: read.append(args) or own(*args))
    again = complete(story, **steered)
    assert not read and again.usage.prompt_tokens_details.cached_tokens == len(story) - 1
    assert again.choices[0].logprobs.token_logprobs == pytest.approx(first.choices[0].logprobs.token_logprobs)


def test_what_a_control_wrote_is_not_taken_for_the_unsteered_reading(complete, served_model):
    ids = [served_model.tokenizer.start_id, 9, 8]
    complete(ids, control="calm:9", logit_bias={"7": 100}, max_tokens=5)
    longer = complete([*ids, 7, 7, 7, 7], max_tokens=1, temperature=0, logprobs=0)
    assert longer.usage.prompt_tokens_details.cached_tokens == 6
    logits = served_model(np.array([[*ids, 7, 7, 7, 7]]))[0, -1].numpy()
    best = logits.max() - np.log(np.exp(logits).sum())
    assert longer.choices[0].logprobs.token_logprobs == pytest.approx([best], abs=1e-4)


def test_a_preset_is_a_model_whose_fields_a_request_may_replace(client, complete):
    assert [model.id for model in client.models.list()] == ["tiny", "warlike"]
    assert client.models.retrieve("warlike").object == "model"
    preset, spelled_out = complete(model="warlike", seed=2), complete(about="war:2", max_tokens=6, seed=2)
    assert preset.model == "warlike" and preset.choices == spelled_out.choices
    assert complete(model="warlike", seed=2, max_tokens=2).usage.completion_tokens == 2
    with pytest.raises(openai.NotFoundError, match="this server has tiny, warlike"):
        complete(model="warlik")


def test_a_chat_gives_the_librarys_reply_whole_and_streamed(client, served_model):
    messages = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "The moon?"}]
    expected = generate_text(served_model, messages=messages, length=7, seed=5)
    messages[0] = {"role": "developer", "content": [{"type": "text", "text": "Be good."}]}
    asked = {"model": "tiny", "messages": messages, "max_completion_tokens": 7, "seed": 5}

    (choice,) = client.chat.completions.create(**asked, logprobs=True, top_logprobs=3).choices
    assert (choice.message.role, choice.message.content) == ("assistant", expected)
    assert [len(token.top_logprobs) for token in choice.logprobs.content] == [3] * 7
    deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**asked, stream=True)]
    assert "".join(delta.content for delta in deltas) == expected
    assert [delta.role for delta in deltas] == ["assistant", *[None] * 7]


def test_a_response_is_a_chats_reply_whole_and_streamed(client, served_model):
    messages = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "The moon?"}]
    expected = generate_text(served_model, messages=messages, length=7, seed=5)
    asked = {"model": "tiny", "instructions": "Be good.", "max_output_tokens": 7, "extra_body": {"seed": 5}}

    raw = client.responses.with_raw_response.create(input="The moon?", **asked)
    whole = openai.types.responses.Response.model_validate(json.loads(raw.text))  # No field is missing.
    assert (whole.output_text, whole.status, whole.usage.output_tokens) == (expected, "incomplete", 7)

    asked["extra_body"]["stop"] = expected[-2:]
    with client.responses.stream(input=messages[1:], **asked) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == expected.split(expected[-2:])[0]
    with pytest.raises(openai.BadRequestError, match="does not take previous_response_id"):
        client.responses.create(input="And?", previous_response_id=whole.id, **asked)


def test_the_openai_package_parses_a_reply_into_a_pydantic_model(client):
    class Verdict(pydantic.BaseModel):
        mood: Literal["good", "bad"]
        sure: bool

    asked = {"model": "tiny", "extra_body": {"seed": 0, "max_tokens": 48}}
    messages = [{"role": "user", "content": "War?"}]
    reply = client.chat.completions.parse(messages=messages, response_format=Verdict, **asked)
    response = client.responses.parse(input=messages, text_format=Verdict, **asked)
    assert isinstance(response.output_parsed, Verdict)
    assert reply.choices[0].message.parsed == response.output_parsed


def test_a_chat_samples_as_its_checkpoint_recommends(service, served_model, monkeypatch):
    monkeypatch.setattr(served_model.tokenizer, "sampling", {"greedy": True})
    body = {"messages": [{"role": "user", "content": "War?"}], "n": 2, "best_of": 2}
    assert service.prepare(service.read(body, is_chat=True)).job.settings.greedy


def test_a_request_compiles_its_bans_once(complete, monkeypatch):
    made = []
    monkeypatch.setattr(bans, "PhraseSet", lambda own, make=bans.PhraseSet: made.append(own) or make(own))
    complete(["The war"] * 3, n=16, max_tokens=1, ban=["orbit", "village"])
    assert made == [("orbit", "village")]


@pytest.mark.parametrize(
    ("gigabytes", "weights", "size"),
    [
        (16, 124e6, "1.7B --quantize int8"),
        (8, 124e6, "1.7B --quantize int4"),
        (4, 124e6, "360M"),
        (2, 124e6, None),
        (4, 361_821_120, None),
        (64, 2e9, None),
    ],
)
def test_the_larger_model_is_the_best_that_fits(server, served_model, monkeypatch, gigabytes, weights, size):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=gigabytes * 2**30))
    monkeypatch.setattr(served_model, "count_params", lambda: weights)
    name = f"HuggingFaceTB/SmolLM2-{size}"
    expected = size and {"name": name.split()[0], "command": f"gpt-keras serve --model {name}"}
    assert server.get("/v1/steering").json()["larger_model"] == expected
