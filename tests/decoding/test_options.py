"""The table of options, and the settings, flags and request fields that are made from it."""

import json

import numpy as np
import pydantic
import pytest

from decoding.generate import _parser
from decoding.options import OPTIONS, RANGES
from decoding.server.fields import read_request
from decoding.settings import Settings
from decoding.terminal import flags


def from_flags(*typed):
    parser = _parser()
    return flags.options(parser, parser.parse_args(typed))


@pytest.mark.parametrize("name", RANGES)
def test_a_number_is_held_to_its_range_and_type(name):
    allowed = RANGES[name]
    for bad in (allowed.low - 1, allowed.high + 1, float("nan"), True, "1", [1], *[1.5] * allowed.whole):
        with pytest.raises(ValueError) as refused:
            Settings(**{name: bad})
        assert str(refused.value) == f"{name} must be {allowed.in_words()}, got {bad!r}"
    value = getattr(Settings(**{name: np.int64(1) if allowed.whole else np.float32(1)}), name)
    assert value == 1 and type(value) is OPTIONS[name].kind


def test_settings_know_what_was_given():
    settings = Settings(length=50, top_k=None).seeded().replace(temperature=0.5)
    assert [name for name in OPTIONS if settings.given(name)] == ["length", "seed", "temperature"]
    assert not Settings(chat=True, min_length=200).seeded().given("length")
    assert Settings(search=8, stop="!").unsteered() == {"stop": ("!",), "top_k": 0, "top_p": 0.9}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"search": 2, "greedy": True}, "search needs sampling"),
        ({"search": 2, "beams": 2}, "search needs sampling"),
        ({"search": 2, "best_of": 2}, "give only one"),
        ({"suffix": "End.", "chat": True}, "a chat takes no suffix"),
        ({"suffix": "End.", "beams": 2}, "beam search takes no suffix"),
        ({"suffix": "a\ud800"}, "suffix is not valid Unicode at character 2"),
        ({"choice": ["a", ""]}, "choice cannot hold an empty string"),
        ({"logits_processor": 3}, "logits_processor must be a function, got 3"),
        ({"quantize": "int2"}, "quantize must be int8 or int4, got 'int2'"),
        ({"json_schema": [1]}, "json_schema must be an object"),
        ({"chat": True, "require": "war", "ban": "war"}, "which is banned"),
    ],
)
def test_a_refusal_is_one_line_with_the_options_name(options, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        Settings(**options)
    assert type(refused.value) is ValueError and "\n" not in str(refused.value)


def test_a_schema_is_the_same_however_it_is_given(tmp_path):
    class Review(pydantic.BaseModel):
        stars: int

    schema = Review.model_json_schema()
    (file := tmp_path / "review.json").write_text(json.dumps(schema), "utf-16")
    for given in (schema, Review, file, json.dumps(schema)):
        assert Settings(json_schema=given).json_schema == schema
    for typed in (str(file), json.dumps(schema)):
        assert from_flags("--json_schema", typed) == {"json_schema": schema}
    named = {"type": "json_schema", "json_schema": {"name": "Review", "schema": schema, "strict": True}}
    assert read_request({"response_format": named}, is_chat=False).settings.json_schema == schema
    with pytest.raises(ValueError, match="json_schema must be a dict"):  # A string is never a file's name.
        read_request({"json_schema": str(file)}, is_chat=False)


def test_flags_and_fields_give_the_librarys_options():
    options = {"search": 3, "suffix": " End.", "sentences": 2, "dry": 0.8, "stop": ("\n", "!")}
    typed = ["--search", "3", "--suffix", " End.", "--sentences", "2", "--dry", "0.8", "--stop", r"\n", "!"]
    assert from_flags(*typed) == options
    assert read_request(options | {"seed": 1}, is_chat=False).settings == Settings(**options, seed=1)


def test_the_server_fills_in_no_length_and_a_chat_may_ask_for_any():
    assert not read_request({}, is_chat=True).settings.given("length")
    assert read_request({"max_tokens": 4096}, is_chat=True).settings.length == 4096
    assert read_request({"max_tokens": 10**9}, is_chat=True).writes


def test_a_chats_messages_and_switches_go_on_to_the_template():
    message = {"role": "user", "name": "Ida", "content": [{"type": "text", "text": "Hello"}]}
    fields = {"chat_template_kwargs": {"enable_thinking": False}, "continue_final_message": False}
    asked = read_request({"messages": [message]} | fields, is_chat=True)
    assert asked.messages == [message]
    assert asked.settings.chat_template_kwargs == {"enable_thinking": False, "continue_final_message": False}
