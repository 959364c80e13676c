"""Schemas and patterns, against writers who know nothing of them."""

import io
import json
import re
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import sentencepiece
import tokenizers

from decoding import About, Topic, generate_samples, generate_text, stream_text
from decoding.engine.draft import Token
from decoding.guarantees.rules import Rules
from decoding.settings import Settings
from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer, SentencePieceTokenizer
from tests.conftest import PROSE
from tests.decoding.writers import babbling, begin, finish, reciting, step, write


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def array(items, **more):
    return {"type": "array", "items": items, **more}


class Place(pydantic.BaseModel):
    city: str
    kind: Literal["port", "fort"]


class Person(pydantic.BaseModel):
    name: str
    homes: list[Place]
    friend: "Person | None"


TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
REVIEW = record(title=TEXT, mood={"enum": ["good day", "bad"]}, text=TEXT, stars=WHOLE)
SCHEMAS = [
    REVIEW,
    TEXT,
    WHOLE,
    {},
    {"type": "object"},
    Person.model_json_schema(),
    array(TEXT, minItems=2),
    array(array({"type": "number"})),
    record(age=WHOLE | {"minimum": 1000, "multipleOf": 5}),
    record(share={"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}),
    record(short=TEXT | {"maxLength": 3}, long=TEXT | {"minLength": 12}),
    record(day=TEXT | {"format": "date"}, mail=TEXT | {"format": "email"}),
    record(code=TEXT | {"pattern": r"^[A-Z]{2}-\d+$"}),
    record(**{'Zoë "🐈"': {"const": "<|endoftext|>"}, "ok": {"type": "boolean"}}),
    {"type": "object", "additionalProperties": WHOLE, "minProperties": 1},
    {"anyOf": [record(a=TEXT), array({"type": "null"})]},
    {"allOf": [record(a=TEXT), record(b=WHOLE)]},
    {"type": "array", "prefixItems": [WHOLE, TEXT], "items": False},
    {"properties": {"a": TEXT, "b": record(c=TEXT, d=TEXT, e=TEXT)}, "required": ["z"], "type": "object"},
    record(properties={"const": {"properties": {"a": 1}}}),
]
RAMBLING = [" the", " war", ". The", "1", "0", '"', '", "', "[", "{", ", ", "\\n", "é"]


def never_closing(tokenizer):
    """A writer who ends no string, number, array or object unless it is made to."""
    logits = np.zeros(tokenizer.vocab_size)
    for rank, piece in enumerate(['"', "{", "[", ",", "1", " day"], start=1):
        logits[tokenizer.encode(piece)] = rank
    return lambda draft: logits


@pytest.mark.parametrize("schema", SCHEMAS, ids=range(len(SCHEMAS)))
def test_json_fits_its_schema_within_the_length_whatever_the_model_wants(tiny_tokenizer, schema):
    writers = [never_closing(tiny_tokenizer), *(babbling(tiny_tokenizer, seed, RAMBLING) for seed in (0, 1))]
    for writer, prompt in zip(writers, ["", "Answer: ", "A\n"], strict=True):
        draft = write(tiny_tokenizer, writer, prompt, json_schema=schema, length=70)
        jsonschema.validate(json.loads(draft.text), schema)
        assert draft.finish_reason in ("stop", "end") and not draft.cut_short and len(draft) <= 70


@pytest.mark.parametrize(
    "pattern", [r"^\d{3}-\d+$", r"[A-Z][a-z ]+\.", r"(?i)yes|no", r"\w+@\w+\.com", "é+/\n.*"]
)
def test_the_whole_text_matches_a_pattern(tiny_tokenizer, pattern):
    for seed, prompt in enumerate(["", "It is "]):
        draft = write(
            tiny_tokenizer, babbling(tiny_tokenizer, seed, RAMBLING), prompt, regex=pattern, length=20
        )
        assert re.fullmatch(pattern, draft.text) and draft.finish_reason in ("stop", "end")


def test_what_the_model_writes_well_is_left_alone(tiny_tokenizer):
    wanted = json.dumps({"title": 'A "war"\n', "mood": "bad", "text": "It was a day." * 9, "stars": 12})
    length = len(tiny_tokenizer.encode(wanted)) + 15
    assert (
        write(tiny_tokenizer, reciting(tiny_tokenizer, wanted), json_schema=REVIEW, length=length).text
        == wanted
    )


@pytest.mark.parametrize("length", [45, 46, 60, 200])
@pytest.mark.parametrize("endless", [TEXT, array({"const": 1})])
def test_a_value_that_runs_to_the_length_leaves_room_for_the_later_ones(tiny_tokenizer, endless, length):
    ramble = never_closing(tiny_tokenizer)

    def writer(draft):
        _, has_price, price = draft.text.partition('"price": ')
        wanted = tiny_tokenizer.id_of("2619}"[len(price)])
        return ramble(draft) + 9 * bool(has_price) * (np.arange(tiny_tokenizer.vocab_size) == wanted)

    draft = write(tiny_tokenizer, writer, json_schema=record(text=endless, price=WHOLE), length=length)
    assert json.loads(draft.text)["price"] == 2619 and length - 14 < len(draft) <= length


@pytest.mark.parametrize(("kind", "price"), [("integer", "26"), ("number", "26.50")])
def test_a_number_ends_where_the_model_would_end_it_in_a_way_that_is_ruled_out(tiny_tokenizer, kind, price):
    recite = reciting(tiny_tokenizer, '{"price": 26.50\n}', bytewise=True)

    def writer(draft):  # Its second choice is always another zero.
        return recite(draft) + 5 * (np.arange(tiny_tokenizer.vocab_size) == tiny_tokenizer.id_of("0"))

    draft = write(tiny_tokenizer, writer, json_schema=record(price={"type": kind}), length=40)
    assert draft.text == f'{{"price": {price}}}'


@pytest.mark.parametrize("ending", [", ", " day", "!", '"'])
def test_a_number_ends_whatever_token_the_model_would_end_it_with(tiny_tokenizer, ending):
    start = reciting(tiny_tokenizer, '{"price": 26', bytewise=True)

    def writer(draft):
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[[tiny_tokenizer.encode(ending)[0], tiny_tokenizer.id_of("0")]] = 20, 15
        return logits if "26" in draft.text else start(draft)

    assert write(tiny_tokenizer, writer, json_schema=record(price=WHOLE), length=40).text == '{"price": 26}'


def test_a_number_goes_on_where_the_digits_are_likelier_only_together(tiny_tokenizer):
    start = reciting(tiny_tokenizer, '{"price": 26', bytewise=True)

    def writer(draft):
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[tiny_tokenizer.id_of(",")] = 21
        logits[[tiny_tokenizer.id_of(digit) for digit in "0123456789"]] = (
            20 if draft.text[-2:] == "26" else 15
        )
        return logits if "26" in draft.text else start(draft)

    assert write(tiny_tokenizer, writer, json_schema=record(price=WHOLE), length=40).text == '{"price": 260}'


def test_a_length_that_cannot_hold_the_json_says_so(tiny_tokenizer):
    draft = write(tiny_tokenizer, never_closing(tiny_tokenizer), json_schema=REVIEW, length=8)
    assert (draft.finish_reason, draft.cut_short, len(draft)) == ("length", True, 8)


def test_with_no_length_a_rambling_model_is_made_to_close_each_value(tiny_tokenizer):
    schema = record(text=TEXT, number=WHOLE, flags=array({"const": 1}), last=TEXT)
    rules = begin(tiny_tokenizer, json_schema=schema, length=5000, is_open_ended=True)
    value = json.loads(finish(rules, never_closing(tiny_tokenizer)).text)
    assert list(value) == ["text", "number", "flags", "last"]
    assert value["text"] == value["last"] == " day" * 63
    assert 40 < len(value["flags"]) < 50
    ones = 9.0 * (np.arange(tiny_tokenizer.vocab_size) == tiny_tokenizer.id_of("1"))
    rules = begin(tiny_tokenizer, json_schema=record(number=WHOLE), length=5000, is_open_ended=True)
    assert json.loads(finish(rules, lambda _: ones).text) == {"number": int("1" * 16)}
    for endless in ({"json_schema": array({"$ref": "#"})}, {"regex": ".+"}):
        rules = begin(tiny_tokenizer, length=5000, is_open_ended=True, **endless)
        draft = finish(rules, never_closing(tiny_tokenizer))
        assert draft.finish_reason == "stop" and len(draft) < 530


@pytest.mark.parametrize("is_chat", [False, True])
@pytest.mark.parametrize(
    "word", [{"format": "email"}, {"format": "uri"}, {"pattern": "^[a-z]+$"}, {"pattern": "^[a-z]+-[0-9]$"}]
)
def test_with_no_length_an_address_that_runs_on_is_ended(tiny_tokenizer, word, is_chat):
    schema = record(word=TEXT | word, last={"type": "boolean"})
    rules = begin(tiny_tokenizer, json_schema=schema, length=5000, is_open_ended=True)
    rules.draft.opening = rules.draft.opening._replace(is_chat=is_chat)
    logits = np.zeros(tiny_tokenizer.vocab_size)
    logits[tiny_tokenizer.encode("a")] = 9
    draft = finish(Rules(rules.draft), lambda _: logits)
    jsonschema.validate(json.loads(draft.text), schema, format_checker=jsonschema.FormatChecker())
    assert draft.finish_reason == "stop" and len(draft) < 100


@pytest.mark.parametrize(("fields", "steered"), [((), "a day|the war"), ("text", "the war")])
def test_steering_acts_only_inside_free_strings(tiny_tokenizer, fields, steered):
    wanted = '{"title": "a day", "mood": "good day", "text": "the war", "stars": 12, "more": 1}'
    schema = REVIEW | {"additionalProperties": WHOLE}
    rules, written = begin(tiny_tokenizer, json_schema=schema, steer_fields=fields, length=99), ""
    for token in tiny_tokenizer.encode(wanted):
        written += tiny_tokenizer.decode([token]) if rules.steers() else ""
        rules.draft.add(Token(token))
    assert written == steered.replace("|", '"') + '"'  # Whether to close a string is steered too.


@pytest.mark.parametrize("seed", range(4))
def test_bans_and_required_phrases_hold_inside_json(tiny_tokenizer, seed):
    writer = babbling(tiny_tokenizer, seed, [*RAMBLING, "\\nwar", "bad", " moon"])
    options = {"ban": ["war", "bad"], "require": ["moon", "stars|Zoë"], "steer_fields": "text", "length": 90}
    value = json.loads(write(tiny_tokenizer, writer, json_schema=REVIEW, **options).text)
    assert value["mood"] == "good day" and not re.search(r"\bwar\b", f"{value['title']} {value['text']}")
    assert re.search(r"\bmoon\b", value["text"]) and re.search(r"\b(stars|Zoë)\b", value["text"])


def test_json_is_closed_in_time_without_a_banned_value_or_a_banned_last_word(tiny_tokenizer):
    writer = reciting(tiny_tokenizer, '{"title": "' + " warm" * 30, bytewise=True)
    for length in range(70, 75):  # So that the room runs out at each letter of "warm".
        draft = write(tiny_tokenizer, writer, json_schema=REVIEW, ban=["war", "bad"], length=length)
        value = json.loads(draft.text)
        assert value["mood"] == "good day" and "war" not in value["title"].split()


def test_an_escaped_line_break_hides_no_ban(tiny_tokenizer):
    writer = reciting(tiny_tokenizer, r'"a\nwar b"', bytewise=True)
    assert write(tiny_tokenizer, writer, json_schema=TEXT, ban="war").text.startswith(r'"a\n~')


def test_a_mask_that_leaves_nothing_ends_the_row(tiny_tokenizer):
    draft = write(tiny_tokenizer, never_closing(tiny_tokenizer), regex="the war ends", ban="war")
    assert (draft.text, draft.finish_reason) == ("the", "length")


def test_a_fork_has_a_grammar_of_its_own(tiny_tokenizer):
    writer, other = (babbling(tiny_tokenizer, seed, RAMBLING) for seed in (0, 1))
    expected = write(tiny_tokenizer, writer, json_schema=REVIEW, length=70).text
    rules = begin(tiny_tokenizer, json_schema=REVIEW, length=70)
    for _ in range(20):
        step(rules, writer)
    shorter = rules.draft.branch()
    shorter.take_back(5)
    for twin in (rules.draft.branch(), shorter):
        jsonschema.validate(json.loads(finish(rules.fork(twin), other).text), REVIEW)
    assert finish(rules, writer).text == expected


@pytest.mark.parametrize("opens_with_space", [False, True])
def test_sentencepiece_keeps_to_a_schema(opens_with_space):
    written = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([PROSE]),
        model_writer=written,
        vocab_size=320,
        model_type="bpe",
        byte_fallback=True,
        add_dummy_prefix=opens_with_space,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    tokenizer = SentencePieceTokenizer(written.getvalue())
    for seed, prompt in enumerate(["", "A:", "A: "]):
        draft = write(tokenizer, babbling(tokenizer, seed, RAMBLING), prompt, json_schema=REVIEW, length=80)
        jsonschema.validate(json.loads(draft.text), REVIEW)
        assert draft.text.startswith('{"title": "')


@pytest.mark.parametrize("schema", [REVIEW, record(**{"Zoë": {"const": "<|im_end|> 2024"}}, text=TEXT)])
def test_a_tokenizer_like_qwens_keeps_to_a_schema(tmp_path, schema):
    """It splits words in its own way, has single digits, and ends a turn with an added marker."""
    bpe, example = tokenizers.ByteLevelBPETokenizer(), '{"title": "A war.", "text": "Zoë", "stars": 12}\n'
    bpe.train_from_iterator([PROSE, example] * 2, 420, show_progress=False, special_tokens=[END_OF_TEXT])
    tokenizer = BPETokenizer.from_qwen_merges(*bpe.save_model(str(tmp_path))).with_tokens(["<|im_end|>"])
    tokenizer = tokenizer.with_markers(tokenizer.start_id, tokenizer.id_of("<|im_end|>"), [tokenizer.end_id])
    for seed, prompt in enumerate(["", "A:", "A: ", "A:\n"]):
        writer = babbling(tokenizer, seed, [*RAMBLING, "<|im_end|>", END_OF_TEXT])
        draft = write(tokenizer, writer, prompt, json_schema=schema, length=80)
        jsonschema.validate(json.loads(draft.text), schema)
        assert all(map(tokenizer.is_ordinary, draft.token_ids)) and not draft.cut_short


def test_a_tokenizer_like_gpt1s_is_refused():
    words = tokenizers.CharBPETokenizer(lowercase=True)
    words.train_from_iterator([PROSE], 100, show_progress=False)
    with pytest.raises(ValueError, match="changes capitals and spaces"):
        begin(BPETokenizer(words.to_str().encode()), regex="a+")


def nested(depth):
    return array(nested(depth - 1)) if depth else TEXT


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"json_schema": record(a=array({"type": "strin"}))}, "at #/properties/a/items: Invalid type: strin"),
        (
            {"json_schema": record(a=TEXT, b=array(TEXT, uniqueItems=True))},
            "at #/properties/b: .*uniqueItems",
        ),
        (
            {"json_schema": record(a=TEXT | {"pattern": "x(?=y)"})},
            "at #/properties/a: look-around.*character 2",
        ),
        ({"json_schema": record(a={"$ref": "#/$defs/no"})}, "at #/properties/a: .*does not exist"),
        ({"json_schema": record(a=WHOLE | {"minimum": 5, "maximum": 1})}, "at #/properties/a: .*minimum"),
        ({"json_schema": record(a={"$ref": "other.json"})}, "at #/properties/a refers to 'other.json'"),
        ({"json_schema": {"type": "object", "required": "a"}}, "cannot be used at #: "),
        ({"json_schema": {"properties": 3}}, "cannot be used at #: "),
        ({"json_schema": {"enum": ["x" * 50_000]}}, "the limit is 50,000"),
        ({"json_schema": nested(40)}, "more than 32 deep"),
        ({"json_schema": REVIEW, "steer_fields": "txet"}, "no field 'txet'.*text"),
        ({"json_schema": REVIEW, "ban": "Title"}, "key 'title' holds 'title', which is banned"),
        ({"json_schema": REVIEW, "require": 'say "no"'}, "JSON would escape"),
        ({"json_schema": REVIEW, "stop": "}"}, "takes no stop"),
        ({"json_schema": REVIEW, "regex": "a"}, "not both"),
        ({"json_schema": {"$ref": "#"}}, "no text fits"),
        ({"regex": r"[^\s\S]"}, "no text fits"),
        ({"regex": "ab(c"}, "unclosed group, at character 3"),
        ({"regex": "a" * 10_001}, "1 to 10,000 characters"),
        ({"regex": "a+", "require": "a"}, "regex takes none"),
        ({"steer_fields": "text"}, "needs one"),
        ({"choice": ["good", " "]}, "a choice must have"),
        ({"choice": ["good", "bad"], "ban": "bad"}, "the choice 'bad' holds 'bad'"),
    ],
)
def test_a_bad_structure_is_refused_at_once_in_one_line(options, cause):
    with pytest.raises(ValueError, match=cause) as refused:
        Settings(**options)
    assert "\n" not in str(refused.value)


def test_the_engine_keeps_to_a_schema_in_samples_and_streams_and_refuses_beams(tiny_model):
    schema = record(a=TEXT, b=WHOLE)
    options = {"json_schema": schema, "ban": "the", "length": 30, "seed": 0}
    samples = list(generate_samples(tiny_model, "The", num_samples=4, **options))
    for sample in samples:
        jsonschema.validate(json.loads(sample.text), schema)
    assert "".join(stream_text(tiny_model, "The", **options)) == samples[0].text
    pattern = r"(war|moon) \d"
    assert re.fullmatch(pattern, generate_text(tiny_model, "The", regex=pattern, greedy=True))
    for structure in ({"regex": pattern}, {"json_schema": {}}, {"choice": ["a", "b"]}):
        with pytest.raises(ValueError, match="beam search takes no"):
            generate_text(tiny_model, beams=2, **structure)


@pytest.mark.parametrize(
    "options",
    [
        {"steer": [About("war"), Topic(["moon"])]},
        {"steer": Topic(["moon"]), "stepsize": 0.5},
        {"steer": Topic(["moon"]), "search": 2},
        {"steer": About("war"), "best_of": 2, "steer_fields": "b"},
    ],
)
def test_keys_numbers_and_enums_get_no_push(tiny_model, options):
    short = TEXT | {"minLength": 6, "maxLength": 16}
    schema = record(
        a=short, n=WHOLE | {"minimum": 10, "maximum": 99}, e={"enum": ["good day", "bad"]}, b=short
    )
    (sample,) = generate_samples(tiny_model, "The", json_schema=schema, length=90, seed=1, **options)
    jsonschema.validate(json.loads(sample.text), schema)
    pushed = set()
    for count in np.flatnonzero(sample.pushes):
        before = tiny_model.tokenizer.decode(sample.token_ids[:count])
        pushed.add(re.search(r'"([ab])": ?"(?:[^"\\]|\\.)*$', before)[1])
    assert pushed == set(options.get("steer_fields", "ab"))


def test_with_no_length_the_engine_writes_until_the_json_is_whole(tiny_model):
    schema = record(a=TEXT | {"minLength": 30}, b=array(WHOLE, minItems=3))
    (sample,) = generate_samples(tiny_model, "The", json_schema=schema, seed=0)
    jsonschema.validate(json.loads(sample.text), schema)
    assert len(sample.token_ids) > 50 and sample.finish_reason == "stop"
