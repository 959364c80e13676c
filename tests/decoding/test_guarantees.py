"""Bans, required phrases and endings: first against a scripted writer, then through the engine."""

import gc
import re
import unicodedata

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from decoding import Topic, generate_samples, generate_text, stream_text
from decoding.guarantees import bans
from decoding.guarantees.sentences import ends_a_sentence, starts_a_sentence
from gpt_keras.tokenizers import BPETokenizer
from tests.decoding.writers import babbling, begin, finish, reciting, step, write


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
        ("--", "But we--\nAnd you", False),
        ("rockin'", "rockin' all night", False),
        ("U.S.", "the u . s . army", False),
        ("pokemon", "I play Pokemon™ now", False),
        ("war", "I ❤️war so", False),
        ("izmir", "in İzmir now", False),
        ("राम", "यह रामायण है", True),
        ("राम", "यह राम है", False),
        ("바다", "그 바다에서", False),
        ("iphone", "그 iPhone을", False),
        ("iPhone*", "two iPhones, then", False),
        ("Samsung*", "at www.samsungsys.com", False),
        ("phone*", "an iPhone, a phony", True),
        ("old m*", "an old mansion", False),
        ("A\\*", "An A then", True),
        ("A\\*", "An A* then", False),
        ("**", "so * then", True),
        ("**", "so ** then", False),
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


@pytest.mark.parametrize("bytewise", [False, True])
@pytest.mark.parametrize(("ban", "word"), [("don't", "don't"), ("warlock", "warlock"), ("東京", "東京")])
def test_a_ban_leaves_no_stump(tiny_tokenizer, ban, word, bytewise):
    writer = reciting(tiny_tokenizer, f"I {word} go", bytewise)
    assert re.match("I ?~", write(tiny_tokenizer, writer, ban=ban).text)


def test_a_ban_leaves_a_required_phrase_that_begins_it(tiny_tokenizer):
    writer = reciting(tiny_tokenizer, "I don't go", bytewise=True)
    assert write(tiny_tokenizer, writer, ban="don't", require="don").text.startswith("I don~")


def test_a_list_of_bans_is_prepared_once_and_lives_as_long_as_its_rows(tiny_tokenizer, monkeypatch):
    made, prepare = [], bans.PhraseSet
    monkeypatch.setattr(bans, "PhraseSet", lambda phrases: made.append(phrases) or prepare(phrases))
    rows = [begin(tiny_tokenizer, ban=f"zebra{request}") for _ in range(3) for request in range(12)]
    rows += [row.fork(row.draft.branch()) for row in rows]
    assert len(made) == 12
    rows.clear()
    gc.collect()
    assert not set(made) & set(bans._in_use)


WORDS = ["war", "warm", "old man", "don't", "rockin'", "--", "C++", "#tag", "U.S.", "1,000", "Zoë", "Straße"]
WORDS += ["izmir", "Ωμέγα", "мир", "राम", "रामायण", "سلام", "東京", "바다", "🐈"]
BESIDE = [" ", " ", ".", ". The", ",", "\n", "-", "'", "’", "™", "²", "_", "s", "“", "❤️", "ा", " İzmir"]


def holds(text, phrase, any_case=False):
    """The judge of the test below. It compares characters, and shares nothing with the product."""

    def plain(text):
        return " ".join(text.replace("İ", "i").replace("’", "'").casefold().split()) if any_case else text

    def is_in_a_spaced_word(text, place):
        """A mark goes with what it stands on."""
        while 0 <= place < len(text) and unicodedata.category(text[place]) in ("Mn", "Mc"):
            place -= 1
        if not 0 <= place < len(text) or unicodedata.name(text[place], "").startswith(("CJK", "HANGUL")):
            return False
        return text[place].isalpha() or text[place].isdecimal()

    def is_an_edge(text, place):
        is_joined = is_in_a_spaced_word(text, place - 1) and is_in_a_spaced_word(text, place)
        return not is_joined or text[place] == "\ufe0f"

    text, phrase = plain(text), plain(phrase)
    starts = [start for start in range(len(text)) if text.startswith(phrase, start)]
    return any(is_an_edge(text, start) and is_an_edge(text, start + len(phrase)) for start in starts)


@settings(max_examples=80)
@given(
    seed=st.integers(0, 999),
    words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=4, unique=True),
    banned=st.integers(0, 4),
    beside=st.lists(st.sampled_from(BESIDE), min_size=2, max_size=5),
    prompt=st.sampled_from(["It was", "It was ", "pre", ""]),
    length=st.integers(70, 90),
    min_length=st.sampled_from([0, 10, 40]),
    whole_sentences=st.booleans(),
    sentences=st.sampled_from([None, None, 2]),
    stop=st.sampled_from([(), "\n", "m."]),
)
def test_all_guarantees_hold_together(tiny_tokenizer, seed, words, banned, beside, prompt, **options):
    ban, require = words[:banned], words[banned:]
    assume(not any(holds(phrase, word, any_case=True) for phrase in require for word in ban))
    pieces = [form for word in words for form in (word, f" {word}", f" {word.upper()}")]
    writer = babbling(tiny_tokenizer, seed, [*pieces, *beside, "."])
    draft = write(tiny_tokenizer, writer, prompt, ban=ban, require=require, **options)
    assert not any(holds(draft.text, phrase, any_case=True) for phrase in ban)
    assert all(holds(draft.text, phrase) for phrase in require)
    assert options["min_length"] <= len(draft.token_ids) <= options["length"]
    if options["whole_sentences"] and draft.finish_reason != "stop":
        assert draft.text.rstrip().rstrip("\"'’_*)]").endswith((".", "?", "!"))


@pytest.mark.parametrize(
    "options", [{"require": ["good day", "army|Zoë"]}, {"sentences": 4, "require": "Zoë"}]
)
def test_a_fork_goes_on_as_its_original_would_and_leaves_it_alone(tiny_tokenizer, options):
    options = options | {"ban": "war", "whole_sentences": True, "length": 30, "min_length": 8}
    writer, other = (
        babbling(tiny_tokenizer, seed, [" war", " the", " moon", "m", ". The"]) for seed in (0, 1)
    )
    expected = write(tiny_tokenizer, writer, **options).text
    rules = begin(tiny_tokenizer, **options)
    while not rules.draft.finish_reason:
        finish(rules.fork(rules.draft.branch()), other)
        assert finish(rules.fork(rules.draft.branch()), writer).text == expected
        for _ in range(7):
            if not rules.draft.finish_reason:
                step(rules, writer)
    assert rules.draft.text == expected


@pytest.mark.parametrize("phrase", ["light,\n", "a  b", "one\ttwo", "iPhone*"])
def test_a_required_phrase_is_kept_as_typed(tiny_tokenizer, phrase):
    assert phrase in write(tiny_tokenizer, reciting(tiny_tokenizer, " day" * 99), require=phrase).text


def test_a_phrase_that_the_tokenizer_would_change_is_refused(tiny_tokenizer):
    lacking = BPETokenizer(tiny_tokenizer.serialized.replace("Ą".encode(), b"<unused>"))  # The byte 4.
    with pytest.raises(ValueError, match="comes out as 'ab'"):
        begin(lacking, require="a\x04b")


def test_any_one_alternative_will_do_and_the_likeliest_is_written(tiny_tokenizer):
    (army,), (moon,), (day,) = map(tiny_tokenizer.encode, (" army", " moon", " day"))
    rules = begin(tiny_tokenizer, require=["army | moon", r"a\|b"], length=30)
    assert rules.missing_phrases() == [[[army], [moon]], [tiny_tokenizer.encode(" a|b")]]

    def logits_after(draft):
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[[day, moon, army]] = 20, 10, 5
        return logits

    assert sorted(set(finish(rules, logits_after).text.split())) == ["a|b", "day", "moon"]
    assert rules.missing_phrases() == []
    wanted = "The army went to war in the night"
    assert write(tiny_tokenizer, reciting(tiny_tokenizer, wanted), require="moon|army").text == wanted
    both = write(tiny_tokenizer, reciting(tiny_tokenizer, wanted), require=["moon|army", "moon"])
    assert has(both.text, "moon")


def test_a_required_phrase_goes_where_the_model_expects_it(tiny_tokenizer):
    (the,), (moon,), (day,) = map(tiny_tokenizer.encode, (" the", " moon", " day"))

    def logits_after(draft):
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[the if len(draft) == 7 else day] = 20
        logits[moon] = 15 if draft.token_ids[-1:] == [the] else 0
        return logits

    assert write(tiny_tokenizer, logits_after, require="moon", length=40).token_ids[7:9] == [the, moon]


def test_required_phrases_are_spread_out_and_fill_a_length_that_just_holds_them(tiny_tokenizer):
    phrases, (day,) = ["army", "soldier", "planet"], tiny_tokenizer.encode(" day")

    def logits_after(draft):
        """Every phrase is likeliest at each fifth token, so only the spreading keeps them apart."""
        logits = np.zeros(tiny_tokenizer.vocab_size)
        logits[day] = 20 if len(draft) % 5 else 10
        return logits

    ids = write(tiny_tokenizer, logits_after, require=phrases, length=240).token_ids
    places = [place for place, token in enumerate(ids) if token != day]
    # Each is within 15 tokens of an even share of what the one before it left.
    shares = [(240 - start) / (4 - count) for count, start in enumerate([0, *places[:2]])]
    np.testing.assert_allclose(np.diff([0, *places]), shares, atol=16)
    tight = write(tiny_tokenizer, logits_after, require=phrases, length=3)
    assert sorted(tight.text.split()) == sorted(phrases)


@pytest.mark.parametrize(
    ("before", "following", "is_a_start"),
    [
        *[
            (f"He said {end}", " Then", True)
            for end in ("to me.", "no.", "Ida.", "so did I.", '"Go!"', "so…")
        ],
        *[(f"He said {end}", " Then", False) for end in ("Mr.", "John F.", "U.S.", "e.g.", "so", ":\n1.")],
        ("It was 3.", "5", False),
        ('"Why?"', " he", False),
        ('"Go.', '"', False),
        ("It is.\n\n", "Then", True),
        ("he went .", " she", True),
        ("he met mr .", " smith", False),
        ("他来了。", "她", True),
        ("「好。", "」", False),
        ("राम आया।", " वह", True),
    ],
)
def test_where_a_sentence_starts(before, following, is_a_start):
    assert starts_a_sentence(before, following) == is_a_start


@pytest.mark.parametrize(
    ("count", "text", "reason"),
    [
        (1, ". The war went to Mr. Moon.", "sentence"),
        (2, '. The war went to Mr. Moon.\n\n"Why?" he said.', "sentence"),
        (3, '. The war went to Mr. Moon.\n\n"Why?" he said. It was', "end"),
    ],
)
def test_a_text_stops_after_so_many_sentences(tiny_tokenizer, count, text, reason):
    writer = reciting(tiny_tokenizer, '. The war went to Mr. Moon.\n\n"Why?" he said. It was')
    draft = write(tiny_tokenizer, writer, "It rained", sentences=count)
    assert (draft.text, draft.finish_reason, draft.cut_short) == (text, reason, False)


def test_a_required_phrase_goes_within_the_sentences_that_were_asked_for(tiny_tokenizer):
    writer = reciting(tiny_tokenizer, " She said that he is good." * 20)
    text = write(tiny_tokenizer, writer, sentences=1, require=["army", "moon"], length=200).text
    assert has(text, "army") and has(text, "moon") and text.index(".") == len(text) - 1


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
    assert (draft.text, draft.finish_reason, draft.cut_short) == (text, "sentence", True)


@pytest.mark.parametrize(("mark", "ban", "written"), [(".", (), "."), ("?", (), "?"), ("!", "!", ".")])
def test_a_sentence_that_runs_on_is_closed_where_and_as_the_model_expected(
    tiny_tokenizer, mark, ban, written
):
    def logits_after(draft):
        logits = reciting(tiny_tokenizer, " day" * 99)(draft)
        logits[tiny_tokenizer.encode(".")] = 5 * (len(draft) == 15)
        logits[tiny_tokenizer.encode(mark)] = 10 * (len(draft) == 15)
        return logits

    draft = write(tiny_tokenizer, logits_after, whole_sentences=True, length=20, ban=ban)
    assert (draft.text, draft.finish_reason, draft.cut_short) == (" day" * 15 + written, "length", True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"require": "the War", "ban": "war"}, "'the War' holds 'War', which is banned"),
        ({"require": "a, b", "stop": ","}, "holds the stop string"),
        ({"require": ["a b", "c d"], "length": 3}, "4 words"),
        ({"require": "xylophone", "length": 3}, "take 10 tokens"),
        ({"require": r"<\|endoftext\|>"}, "cannot write"),
        ({"whole_sentences": True, "ban": "."}, "full stop"),
        ({"min_length": 51}, "more than length"),
        ({"ban": " "}, "1 to 100 characters"),
        ({"ban": "\n"}, "white space alone.*stop string"),
        ({"require": "run||ran"}, "empty alternative"),
        ({"require": "run|iPhones", "ban": "iphone*"}, "holds 'iPhones', which is banned"),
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
