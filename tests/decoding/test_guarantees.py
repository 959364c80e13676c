"""Bans, required phrases and endings: first against a scripted writer, then through the engine."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from decoding import Topic, generate_samples, generate_text, stream_text
from decoding.engine.draft import Draft, Token
from decoding.engine.job import Job
from decoding.engine.method import Plan
from decoding.engine.row import Row
from decoding.guarantees.endings import ends_a_sentence
from decoding.guarantees.healing import open_prompt
from decoding.settings import Settings


def write(tokenizer, logits_after, prompt="", **options):
    """Decode greedily from `logits_after(draft)`, and check that the events spell the same text."""
    settings = Settings(**options)
    draft = Draft(tokenizer, settings, open_prompt(tokenizer, prompt))
    row, streamed = Row(Job(settings, Plan()), draft), ""
    while row.steps_left:
        logits = logits_after(draft)
        token = int(np.argmax(np.where(row.referee.allowed(np.ones(len(logits), bool)), logits, -np.inf)))
        row.take(Token(token, logits[token] - np.logaddexp.reduce(logits)), logits)
        streamed += "".join(event.text for event in row.events(0))
    assert streamed == draft.text
    return draft


def reciting(tokenizer, text, bytewise=False):
    """A writer who wants `text` and then the end, and writes "~" where that is refused."""
    single = {tokenizer.spell(token, None): token for token in range(tokenizer.vocab_size)}
    ids = [single[bytes([byte])] for byte in text.encode()] if bytewise else tokenizer.encode(text)

    def logits_after(draft):
        logits = np.zeros(tokenizer.vocab_size)
        logits[single[b"~"]] = 15
        logits[[*ids, tokenizer.end_id][min(len(draft), len(ids))]] = 20
        return logits

    return logits_after


def babbling(tokenizer, seed):
    """A writer of few tokens, in an order that depends on its text."""
    pieces = [" war", " the", " moon", " WAR", "w", "ar", "m", " ", ".", "\n", " A"]
    ids = [tokenizer.end_id, *(token for piece in pieces for token in tokenizer.encode(piece))]

    def logits_after(draft):
        logits = np.random.default_rng([seed, *draft.token_ids]).gumbel(size=tokenizer.vocab_size)
        logits[ids] += 8
        return logits

    return logits_after


def has(text, phrase, flags=re.IGNORECASE):
    words = r"\s+".join(phrase.split())
    return re.search(rf"(?<![^\W_]){words}(?![^\W_])", text, flags)


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize(
    ("ban", "wanted", "is_kept"),
    [
        ("war", "a warm prewar reward", True),
        ("war", "a WaR, then", False),
        ("war", "the _war_ began", False),
        ("war", "the war’s end", False),
        ("war", "it ends in war", False),
        ("caf", "a café", True),
        ("Straße", "die STRASSE da", False),
        ("old man", "an old\n  man went", False),
        ("old man", "an old mansion", True),
        ("don't", "I don’t go", False),
        ("—", "so—then", False),
        ("東京", "私は東京へ", False),
    ],
)
def test_a_ban_goes_by_whole_words_in_any_case_and_tokenization(
    tiny_tokenizer, ban, wanted, is_kept, bytewise
):
    text = write(tiny_tokenizer, reciting(tiny_tokenizer, wanted, bytewise), ban=ban).text
    assert (text == wanted) == is_kept and ("~" in text) != is_kept


def test_a_ban_counts_the_prompts_end_but_not_the_prompt(tiny_tokenizer):
    def after(prompt, wanted, **options):
        return write(tiny_tokenizer, reciting(tiny_tokenizer, wanted), prompt, **options).text

    assert after("The old", " war goes", ban="old war") == "~ goes"
    assert after("The war", " is good", ban="war") == " is good"
    assert not has(after("The", " warm day", ban="war", stop="m d"), "war")


@given(
    seed=st.integers(0, 999),
    ban=st.lists(st.sampled_from(["war", "the moon", "m", "a", "warm"]), max_size=3),
    require=st.lists(st.sampled_from(["good day", "Zoë", "the army", "warlock"]), max_size=3),
    length=st.integers(24, 60),
    min_length=st.sampled_from([0, 10, 24]),
    whole_sentences=st.booleans(),
    stop=st.sampled_from([(), "\n", "n t"]),
)
def test_all_guarantees_hold_together(
    tiny_tokenizer, seed, ban, require, length, min_length, whole_sentences, stop
):
    options = dict(ban=ban, require=require, length=length, min_length=min_length, stop=stop)
    options["whole_sentences"] = whole_sentences
    draft = write(tiny_tokenizer, babbling(tiny_tokenizer, seed), "It was", **options)
    assert not any(has(draft.text, phrase) for phrase in options["ban"])
    assert all(has(draft.text, phrase, 0) for phrase in options["require"])
    assert options["min_length"] <= len(draft.token_ids) <= options["length"]
    assert not options["whole_sentences"] or draft.finish_reason == "stop" or ends_a_sentence(draft.text)


def test_a_required_phrase_goes_where_the_model_expects_it(tiny_tokenizer):
    (the,), (moon,), (day,) = map(tiny_tokenizer.encode, (" the", " moon", " day"))

    def logits_after(draft):
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[the if len(draft) == 7 else day] = 20
        logits[moon] = 15 if draft.token_ids[-1:] == [the] else 0
        return logits

    assert write(tiny_tokenizer, logits_after, require="moon", length=40).token_ids[7:9] == [the, moon]


def test_required_phrases_are_spread_out_and_fill_a_length_that_just_holds_them(tiny_tokenizer):
    phrases, writer = ["army", "soldier", "planet"], reciting(tiny_tokenizer, " day" * 99)
    ids = write(tiny_tokenizer, writer, require=phrases, length=60).token_ids
    places = sorted(ids.index(tiny_tokenizer.encode(f" {phrase}")[0]) for phrase in phrases)
    assert min(np.diff(places)) > 4 and places[0] < 30
    assert sorted(write(tiny_tokenizer, writer, require=phrases, length=3).text.split()) == sorted(phrases)


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        ("It was a good day in the village. She said that he is bad", "It was a good day in the village."),
        ('It was a good day in the war." She said that he is bad', 'It was a good day in the war."'),
        (
            "It was a good day in the Mr. A. Moon 3.5 war! The end",
            "It was a good day in the Mr. A. Moon 3.5 war!",
        ),
    ],
)
def test_whole_sentences_stop_at_a_true_end(tiny_tokenizer, wanted, text):
    length = len(tiny_tokenizer.encode(text)) + 3
    draft = write(tiny_tokenizer, reciting(tiny_tokenizer, wanted), whole_sentences=True, length=length)
    assert (draft.text, draft.finish_reason) == (text, "sentence")


def test_a_sentence_that_runs_on_ends_where_a_full_stop_was_likeliest(tiny_tokenizer):
    def logits_after(draft):
        logits = reciting(tiny_tokenizer, " day" * 99)(draft)
        logits[tiny_tokenizer.encode(".")] = 10 * (len(draft) == 15)
        return logits

    assert write(tiny_tokenizer, logits_after, whole_sentences=True, length=20).text == " day" * 15 + "."


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": "the War", "ban": "war"}, "'the War' holds 'war', which is banned"),
        ({"require": "a, b", "stop": ","}, "holds the stop string"),
        ({"require": ["a b", "c d"], "length": 3}, "4 words"),
        ({"require": "xylophone", "length": 3}, "take 10 tokens"),
        ({"require": "<|endoftext|>"}, "cannot write"),
        ({"whole_sentences": True, "ban": "."}, "full stop"),
        ({"min_length": 51}, "more than length"),
        ({"ban": " "}, "1 to 100 characters"),
        ({"ban": [f"w{n}" for n in range(5001)]}, "limit is 5,000"),
        ({"require": "a", "beams": 2}, "beam search takes neither"),
    ],
)
def test_what_cannot_be_met_is_refused_before_writing(tiny_model, options, cause):
    with pytest.raises(ValueError, match=cause):
        stream_text(tiny_model, **options)


@pytest.mark.parametrize("options", [{}, {"steer": Topic(["war", "army"])}, {"quantize": "int8"}])
def test_taking_back_leaves_a_rows_memory_true_to_its_text(tiny_model, options):
    rules = {"ban": ["war", "army", "the", "a"], "require": ["good day", "Zoë"], "whole_sentences": True}
    options = options | rules | {"seed": 0, "length": 40}
    samples = list(generate_samples(tiny_model, "The", num_samples=4, **options))
    prompt = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The")]
    for sample in samples:
        assert not any(has(sample.text, word) for word in rules["ban"])
        assert all(has(sample.text, phrase, 0) for phrase in rules["require"]) and ends_a_sentence(
            sample.text
        )
        logits = tiny_model(np.array([prompt + sample.token_ids])).numpy()[0, len(prompt) - 1 : -1]
        exact = logits[range(len(logits)), sample.token_ids] - np.logaddexp.reduce(logits, -1)
        np.testing.assert_allclose(sample.log_probs, exact, atol=0.3 if "quantize" in options else 1e-3)
    if "quantize" not in options:
        assert "".join(stream_text(tiny_model, "The", **options)) == samples[0].text


def test_guarantees_hold_across_the_sliding_window_and_an_idle_ban_changes_nothing(tiny_model):
    options = {"seed": 1, "length": 100, "min_length": 100}
    free = generate_text(tiny_model, " war" * 55, **options)
    assert generate_text(tiny_model, " war" * 55, ban="zebra", **options) == free
    words = re.findall(r" ([a-z]+)(?= )", free)
    text = generate_text(tiny_model, " war" * 55, ban=words, require=["Zoë", "X1"], top_k=1, **options)
    assert words and not any(has(text, word) for word in words) and has(text, "Zoë") and has(text, "X1")


def test_beams_keep_to_a_ban(tiny_model):
    options = {"beams": 3, "length": 12, "num_samples": 3}
    words = {w for s in generate_samples(tiny_model, "The", **options) for w in re.findall(r"\w+", s.text)}
    samples = list(generate_samples(tiny_model, "The", ban=words, **options))
    assert words and len(samples) == 3 and not any(has(s.text, word) for s in samples for word in words)


def test_a_ban_ends_a_call_only_at_its_alarms_and_the_text_does_not_depend_on_them(tiny_model, monkeypatch):
    from decoding.engine import host_loop
    from decoding.guarantees import bans

    calls, accept = [], host_loop.Batch.accept
    monkeypatch.setattr(host_loop.Batch, "accept", lambda *args: calls.append(1) or accept(*args))

    def write():
        calls.clear()
        samples = generate_samples(
            tiny_model, "The war", ban=["the", "a", "moon"], length=40, seed=0, num_samples=2
        )
        return [sample.token_ids for sample in samples], len(calls)

    with_alarms, few_calls = write()
    monkeypatch.setattr(bans, "_may_end_a_ban", lambda tokenizer, _: np.zeros(tokenizer.vocab_size, bool))
    never_alarmed, _ = write()
    monkeypatch.delattr(bans.Bans, "alarms")
    step_by_step, many_calls = write()
    assert with_alarms == never_alarmed == step_by_step
    assert few_calls < many_calls and many_calls > 40  # So some tokens were taken back.
