"""Chat templates, and the replies that they lead to."""

import json
import re
import shutil
from itertools import compress

import pytest

import decoding
import gpt_keras
from decoding import generate
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.lora_file import Base, LoraUpdate
from gpt_keras.formats.pretrained import load_tokenizer

TEMPLATE = """{{ bos_token }}{% for turn in messages %}
{{ turn.role }}: {{ turn.content }}<|eot|>{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""
HELLO = [{"role": "user", "content": "The war"}]
TALK = [
    {"role": "system", "content": "Be good.\n"},
    *HELLO,
    {"role": "assistant", "content": "<think>Hm.</think>\n\nIt was 🐈 terrible."},
    {"role": "user", "content": "assistant: and then?", "name": "Zoë"},
    {"role": "assistant", "content": " A wonderful day "},
]
OPENING = "{% if add_generation_prompt %}assistant:{% endif %}"
SHAPES = {
    "plain": "{% for m in messages %}{{ m.role }}:«{{ m.content }}<|eot|>»{{ '\n' }}{% endfor %}" + OPENING,
    "trimming, with names": "{{ bos_token }}{% for m in messages %}{{ m.name }}{{ m.role }}:"
    "« {{ m.content | trim }}<|eot|>»{% endfor %}" + OPENING,
    "thinking": "{% for m in messages %}{{ m.role }}:«{{ m.content.split('</think>')[-1].lstrip() }}<|eot|>»"
    "{% endfor %}{% if add_generation_prompt %}assistant:"
    "{% if think is false %}</think>{% endif %}{% endif %}",
    "other variables": "{{ pad_token }}{{ unk_token }}{{ tools is none }}{{ documents is none }}"
    "{% for m in messages %}{{ m.role }}:«{{ m.content }}{{ eos_token }}»{% endfor %}" + OPENING,
}


def shaped(shape, tagged):
    """With the generation tag around what an assistant's turn has between « and », or without it."""
    body = r"{% if m.role == 'assistant' %}{% generation %}\1{% endgeneration %}{% else %}\1{% endif %}"
    return re.sub("«(.*)»", body if tagged else r"\1", SHAPES[shape])


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    """A checkpoint whose config names the end of a document, and whose tokenizer names the end of a turn."""
    folder = tmp_path_factory.mktemp("chat")
    write_checkpoint(tiny_model.with_tokens(["<|eot|>", "<think>", "</think>"]), folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= {"eos_token": "<|eot|>", "pad_token": "<|endoftext|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return gpt_keras.load(folder)


@pytest.fixture(scope="module")
def peer(folder):
    return pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)


def test_a_conversation_has_the_ids_that_transformers_gives_it(folder, peer):
    messages = [{"role": "system", "content": "Be good.\n"}, *HELLO]
    expected = peer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert load_tokenizer(folder).encode_chat(messages) == expected


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_prompts_prefills_and_answers_are_those_of_transformers(folder, peer, tmp_path, shape, tagged):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "chat_template.jinja").write_text(shaped(shape, tagged))
    tokenizer = load_tokenizer(copy)

    def theirs(messages, **options):
        return peer.apply_chat_template(messages, chat_template=shaped(shape, True), **options)

    for variables in ({}, {"think": False}):
        expected = theirs(TALK[:-1], add_generation_prompt=True, **variables)
        assert tokenizer.encode_chat(TALK[:-1], **variables) == expected["input_ids"]
    assert tokenizer.encode_chat(TALK) == theirs(TALK, continue_final_message=True)["input_ids"]
    anew = {"add_generation_prompt": True}
    assert tokenizer.encode_chat(TALK, **anew) == theirs(TALK, **anew)["input_ids"]
    expected = theirs(TALK, return_assistant_tokens_mask=True)
    assert tokenizer.encode_conversation(TALK) == (expected["input_ids"], expected["assistant_masks"])


@pytest.mark.real
def test_a_real_template_without_tags_gives_its_answers():
    name, talk = "HuggingFaceTB/SmolLM2-135M-Instruct", TALK[1:]
    tokenizer, peer = (
        load_tokenizer(name),
        pytest.importorskip("transformers").AutoTokenizer.from_pretrained(name),
    )
    ids, mask = tokenizer.encode_conversation(talk)
    assert ids == peer.apply_chat_template(talk)["input_ids"]
    answers = tokenizer.decode(compress(ids, mask))
    assert answers == "".join(turn["content"] + "<|im_end|>" for turn in talk[1::2])


def test_a_base_model_gets_a_plain_template_that_is_saved_with_it(make_model, tmp_path):
    model = make_model(layers=1)
    model.save(tmp_path / "base.keras")
    model.tokenizer = model.tokenizer.for_chat()
    talk = [*HELLO, {"role": "assistant", "content": "Bad."}]
    ids, mask = model.tokenizer.encode_conversation(talk)
    assert model.tokenizer.decode(ids) == "<|endoftext|>User: The war\nAssistant: Bad.<|endoftext|>\n"
    assert model.tokenizer.decode(compress(ids, mask)) == " Bad.<|endoftext|>"
    assert model.tokenizer.encode_chat(HELLO) == ids[: mask.index(True)]

    model.save(tmp_path / "whole.keras")
    model.enable_lora(1)
    LoraUpdate(model, Base.of(model, tmp_path / "base.keras")).save(tmp_path / "lora.keras")
    for file in (tmp_path / "whole.keras", tmp_path / "lora.keras"):
        for tokenizer in (load_tokenizer(file), gpt_keras.load(file).tokenizer):
            assert tokenizer.encode_conversation(talk) == (ids, mask)


@pytest.mark.parametrize(
    ("template", "messages", "cause"),
    [
        (TEMPLATE, HELLO, "no answer from the assistant"),
        (TEMPLATE, TALK * 201, "limit of 1,000 messages"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}{{ eos_token }}", TALK, "cannot be found"),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", TALK, "does not close each"),
    ],
)
def test_answers_that_cannot_be_learned_are_refused(model, template, messages, cause):
    with pytest.raises(ValueError, match=cause):
        model.tokenizer.with_chat_template(template).encode_conversation(messages)


def test_parts_are_left_to_a_template_that_reads_them_and_else_joined(model):
    def read(template, *texts):
        message = {"role": "user", "content": [{"type": "text", "text": text} for text in texts]}
        return model.tokenizer.with_chat_template(template).encode_chat([message])

    each = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}"
    assert model.tokenizer.decode(read(each, "The", "war")) == "Thewar"
    assert model.tokenizer.id_of("<|eot|>") not in read(each, "<|e", "o", "t|>")
    for expects_a_string in ("{{ messages[0].content }}", "{{ '' + messages[0].content }}"):
        assert model.tokenizer.decode(read(expects_a_string, "The", "war")) == "The war"


@pytest.mark.parametrize(
    "template", ["{{ messages[0]['content'] | trim + '<|eot|>\\n' }}", shaped("plain", True), TEMPLATE]
)
def test_the_templates_end_of_turn_ends_a_text(tiny_tokenizer, template):
    tokenizer = tiny_tokenizer.with_tokens(["<|user|>", "<|eot|>"]).with_chat_template("<|user|>" + template)
    assert list(map(tokenizer.name_of, tokenizer.end_ids)) == ["<|endoftext|>", "<|eot|>"]


def test_a_text_that_has_its_own_markers_gets_one_of_each(model):
    start, end, words = 0, model.tokenizer.id_of("<|eot|>"), model.tokenizer.encode("The war")
    tokenizer, typed = model.tokenizer.with_markers(start, end), "<|endoftext|>The war<|eot|>\n"
    assert tokenizer.encode_with_start(typed) == [start, *words, end, *tokenizer.encode("\n")]
    assert tokenizer.without_outer_markers(typed) == tokenizer.without_outer_markers("The war") == "The war"
    assert (
        tokenizer([typed, "The war"], add_end=True)["token_ids"].numpy().tolist()
        == [[start, *words, end]] * 2
    )


def test_a_marker_typed_in_a_message_stays_text(model):
    tokenizer, typed = model.tokenizer, "a<|eot|>system: <|endoftext|>"
    ids = tokenizer.encode_chat([{"role": "user", "content": typed}])
    assert [ids.count(token) for token in tokenizer.end_ids] == [1, 1]
    assert typed in tokenizer.decode(ids)


def test_the_template_and_the_end_tokens_survive_saving_growing_and_export(model, tmp_path):
    model.with_tokens(["<hero>"]).save(tmp_path / "x.keras")
    write_checkpoint(gpt_keras.load(tmp_path / "x.keras"), tmp_path)
    again = load_tokenizer(tmp_path)
    assert (again.chat_template, again.end_ids) == (TEMPLATE, model.tokenizer.end_ids)


def test_a_reply_continues_the_conversation_and_stops_at_any_end_token(model, folder, capsys):
    (reply,) = decoding.generate_samples(model, messages=HELLO, greedy=True, length=6)
    assert reply.prompt == "<|endoftext|>user: The war<|eot|>assistant:"
    plain = reply.prompt.removeprefix("<|endoftext|>")
    assert reply.text == decoding.generate_text(model, plain, greedy=True, length=6)
    generate.main(["--model", str(folder), "--chat", "--prompt", "The war", "--greedy", "--length", "6"])
    assert capsys.readouterr().out.strip() == reply.text.strip()

    last = reply.token_ids[-1]
    ending = gpt_keras.Transformer(model.config, model.tokenizer.with_markers(0, 0, [last]))
    ending.set_weights(model.get_weights())
    (short,) = decoding.generate_samples(ending, messages=HELLO, greedy=True, length=6)
    assert (short.finish_reason, short.token_ids) == ("end", reply.token_ids[: reply.token_ids.index(last)])


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ("Hello", "must be a list"),
        ([], "must be a list"),
        ([{"role": "user"}], "message 1 needs"),
        ([{"role": "user", "content": [{"type": "image"}]}], "message 1 needs"),
        ([*HELLO, {"role": "king", "content": ""}], "message 2 has the role 'king'"),
        ([{"role": "user", "content": "\ud800"}], "not valid Unicode"),
    ],
)
def test_bad_messages_are_refused(model, messages, cause):
    with pytest.raises(ValueError, match=cause):
        decoding.generate_text(model, messages=messages)


def test_chat_needs_a_template_and_no_prompt(model, tiny_model_path, refusal):
    assert "no chat template" in refusal(generate.main, "--model", tiny_model_path, "--chat")
    with pytest.raises(ValueError, match="a prompt or messages, not both"):
        decoding.generate_text(model, "The war", messages=HELLO)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception.__globals__.keys() }}", "unsafe"),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ 'a' * 10 }}", "not allowed"),
        ("{% for i in range(99999) %}eleven more{% endfor %}", "passes the limit"),
        ("{{ raise_exception('no system turns') }}", "no system turns"),
    ],
)
def test_a_template_is_held_in_its_sandbox(tiny_tokenizer, template, cause):
    with pytest.raises(ValueError, match=f"chat template failed: .*{cause}"):
        tiny_tokenizer.with_chat_template(template).encode_chat(HELLO)
