"""A passage between a prompt and a suffix: first against scripted writers, then through the engine."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decoding import Topic, generate_samples, generate_text, score_texts, stream_text
from decoding.guarantees.joins import gap
from decoding.search import suffix as toward
from tests.decoding.test_guarantees import has
from tests.decoding.writers import babbling, in_words, reciting, write

PROMPTS = [
    "It was a good day in the war.",
    "She saw the",
    "She saw the ",
    "So,",
    'He said "',
    "A day.\n\n",
    "",
]
OPEN_A_SENTENCE = [
    " The army went to war.",
    "Then it fell.",
    '"Go," she said.',
    ' "Go."',
    "\nnight",
    "\n\nA",
    " ",
]
GO_ON = [" and the moon fell down.", "and so", ", she said.", ". Then it fell.", '" she said.', "'s end", "?"]
GO_ON += [' "good" day', " 3 days"]
PIECES = [" the", " moon", " war", " and", " She", "s", ".", ".", ",", '"', "?", "\n", " ", "-", "'", " Zoë"]
PIECES += [" a good day in the", " army went to war", " and the moon fell"]


def words_of(text):
    return re.findall(r"\w+", text.lower())


def check(prompt, passage, suffix):
    """The judge. It reads the joined text, and shares nothing with the product."""
    left, right = prompt[-1:] + passage[:2], passage[-1:] + suffix[:2]
    if prompt:
        assert not re.match(r"\w\w|[.,]\w|[.,][.,?!-]|\s |\s[.,?!]|. [\s.,?!]| \n", left), left
    assert not re.match(r"\w\w|[.,?!]\w|[.,?!][.,?!]|\s\s|\s[.,?!]|\s's|\S\"\w|\s\" ", right), right
    if suffix in OPEN_A_SENTENCE:
        assert re.search(r"""[.?!]["')\]*_]* ?\Z""", passage)
    else:
        assert re.search(r"[^\W_],? ?\Z", passage) and words_of(passage)[-1:] != words_of(suffix)[:1]
    for side in (prompt, suffix):
        for start in range(len(words := side.split()) - 3):
            assert not has(passage, " ".join(words[start : start + 4]).strip(".,"))


@settings(max_examples=120)
@given(
    seed=st.integers(0, 999),
    prompt=st.sampled_from(PROMPTS),
    suffix=st.sampled_from(OPEN_A_SENTENCE + GO_ON),
    length=st.sampled_from([2, 3, 5, 14, 30, 60]),
    ban=st.sampled_from([(), ("war", "the moon"), ("moon and",)]),
    require=st.sampled_from([(), (), ("star",), ("good night", "Zoë")]),
    min_length=st.sampled_from([0, 0, 12]),
    whole_sentences=st.booleans(),
    sentences=st.sampled_from([None, None, 1, 2]),
    stop=st.sampled_from([(), "\n"]),
)
def test_any_writer_joins_both_sides_cleanly_and_keeps_the_guarantees(
    tiny_tokenizer, seed, prompt, **options
):
    if options["length"] < 14:
        options |= {"require": (), "min_length": 0}
    draft = write(tiny_tokenizer, babbling(tiny_tokenizer, seed, PIECES), prompt, **options)
    passage, suffix = draft.text.rstrip(), options["suffix"]
    passage += gap(passage, suffix)
    check(prompt, passage, suffix)
    assert not any(has(passage, phrase) for phrase in options["ban"])
    assert not (has(passage[-5:] + suffix[:4], "moon and") and "moon and" in options["ban"])
    assert all(has(passage + suffix, phrase, 0) for phrase in options["require"])
    assert options["min_length"] <= len(draft.token_ids) <= options["length"]


def expecting(tokenizer, text, suffix_start, after):
    """A writer of `text`, who finds the suffix likeliest after the words `after`."""
    recite = reciting(tokenizer, text)

    def logits_after(draft):
        logits = recite(draft)
        logits[tokenizer.encode(suffix_start)[0]] += 9 * draft.text.endswith(after)
        return logits

    return logits_after


@pytest.mark.parametrize(
    ("prompt", "options", "passage"),
    [
        ("A soldier saw", {}, " the moon"),
        ("A soldier saw", {"sentences": 2}, " the moon in the night. She saw the moon"),
        ("A soldier saw.", {"sentences": 1}, " the moon"),
        ("A soldier saw.", {"length": 14}, " the moon in the night. She saw the moon"),
    ],
)
def test_a_sentence_is_cut_where_the_model_expected_the_suffix(tiny_tokenizer, prompt, options, passage):
    writer = expecting(tiny_tokenizer, " the moon in the night. She saw the moon in orbit. A", " and", "moon")
    assert write(tiny_tokenizer, writer, prompt, suffix=" and a star.", **options).text == passage


def test_a_gap_inside_a_sentence_is_filled_inside_it_and_with_whole_words(tiny_tokenizer):
    writer = reciting(
        tiny_tokenizer, ". moon. She"
    )  # Refused its first full stop, it writes "~" or the like.
    assert write(tiny_tokenizer, writer, "The war", suffix=" and so").text[1:] == " moon"
    stump = reciting(tiny_tokenizer, " day xylophone")
    assert write(tiny_tokenizer, stump, "A day.", suffix=" and so", length=8).text.split() == ["day"]


def test_a_required_phrase_may_copy_a_side(tiny_tokenizer):
    phrase, writer = "the army went to war", reciting(tiny_tokenizer, " day." * 30)
    assert phrase in write(tiny_tokenizer, writer, f"So {phrase}.", suffix=" A", require=phrase).text


@pytest.mark.parametrize(
    ("before", "after", "space"),
    [
        ("東京", "へ", ""),
        ("来了。", "她", ""),
        ("(", "a", ""),
        ("$", "5", ""),
        ('"Go."', "She", " "),
        ("a", "(b)", " "),
    ],
)
def test_a_space_goes_only_where_the_script_and_the_marks_want_one(before, after, space):
    assert gap(before, after) == space


@pytest.mark.parametrize("number", range(8))
def test_the_engine_joins_cleanly_and_a_stream_is_never_taken_back(tiny_model, number):
    """Half of the cases are the bare untrained model, which writes stray bytes and ends no sentence."""
    random = np.random.default_rng(number)
    prompt, suffix = random.choice(PROMPTS), random.choice(GO_ON if number % 4 < 2 else OPEN_A_SENTENCE)
    options = {"suffix": str(suffix), "seed": number, "length": 14, "ban": "war", "search": 2}
    if number % 2:
        options |= {"logit_bias": in_words(tiny_model.tokenizer), "require": "Zoë", "steer": Topic(["moon"])}
    (sample,) = generate_samples(tiny_model, str(prompt), **options)
    check(prompt, sample.text, suffix)
    assert len(sample.token_ids) <= 14 and not has(sample.text, "war")
    assert has(sample.text, "Zoë") or not number % 2
    assert "".join(stream_text(tiny_model, str(prompt), **options)) == sample.text


@pytest.mark.parametrize("suffix", ["Then it fell.", "and so"])
def test_a_suffix_works_greedily_and_past_a_slide(tiny_model, suffix):
    prompt = " war" * 60 + "."
    for options in ({"greedy": True}, {"search": 2, "seed": 0}):
        check(prompt, generate_text(tiny_model, prompt, suffix=suffix, length=12, **options), suffix)


def test_of_the_candidates_the_one_that_leads_into_the_suffix_best_can_win(tiny_model, monkeypatch):
    def lead_in(worth):
        monkeypatch.setattr(toward, "_LEAD_IN", worth)
        options = {"suffix": suffix, "length": 6, "seed": 0, "logit_bias": in_words(tiny_model.tokenizer)}
        (sample,) = generate_samples(tiny_model, "The", **options)
        return score_texts(tiny_model, suffix, "The" + sample.text)[0].perplexity

    suffix = " and a star"
    assert lead_in(1000) < lead_in(-1000)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ban": "."}, "full stop"),
        ({"length": 1}, "2 or more"),
        ({"best_of": 2}, "no best_of"),
        ({"beams": 2}, "no suffix"),
    ],
)
def test_what_cannot_lead_into_a_suffix_is_refused(tiny_model, options, cause):
    with pytest.raises(ValueError, match=cause):
        stream_text(tiny_model, suffix=" The end.", **options)
