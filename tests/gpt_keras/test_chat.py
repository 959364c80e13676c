"""Chat templates, and the replies that they lead to."""

import json

import pytest

import decoding
import gpt_keras
from decoding import generate
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.pretrained import load_tokenizer

TEMPLATE = """{{ bos_token }}{% for turn in messages %}
{{ turn.role }}: {{ turn.content }}<|eot|>{% endfor %}
{% if add_generation_prompt %}assistant:{% endif %}"""
HELLO = [{"role": "user", "content": "The war"}]


@pytest.fixture(scope="module")
def folder(tiny_model, tmp_path_factory):
    """A checkpoint whose config names the end of a document, and whose tokenizer names the end of a turn."""
    folder = tmp_path_factory.mktemp("chat")
    write_checkpoint(tiny_model.with_tokens(["<|eot|>"]), folder)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings |= {"eos_token": "<|eot|>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return gpt_keras.load(folder)


def test_a_conversation_has_the_ids_that_transformers_gives_it(folder):
    peer = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(folder)
    messages = [{"role": "system", "content": "Be good.\n"}, *HELLO]
    expected = peer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert load_tokenizer(folder).encode_chat(messages) == expected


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
