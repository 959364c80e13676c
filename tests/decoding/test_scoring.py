import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import decoding
from decoding import scoring

TEXTS = ["The potato and the army went to war.", "A", "She said that he is good. " * 2, "Zoë 🐉"]


def by_hand(model, given, scored):
    ids = [model.tokenizer.start_id, *given, *scored]
    log_probs_TV = tf.nn.log_softmax(model(np.array([ids[:-1]]))[0]).numpy()
    return log_probs_TV[np.arange(len(given), len(ids) - 1), scored]


@pytest.mark.parametrize("family", ["tiny_model", "tiny_llama"])
def test_scores_are_those_of_each_text_alone(family, request, monkeypatch):
    model = request.getfixturevalue(family)
    monkeypatch.setattr(scoring, "_READ_AT_ONCE", 7)
    for text, score in zip(TEXTS, decoding.score_texts(model, np.array(TEXTS), batch_size=3), strict=True):
        expected = by_hand(model, [], model.tokenizer.encode(text))
        assert score.token_ids == model.tokenizer.encode(text)
        assert_allclose(score.log_probs, expected, atol=1e-4)
        assert score.perplexity == pytest.approx(math.exp(-expected.mean()), rel=1e-4)


def test_a_prompt_is_read_but_not_scored_and_its_last_space_joins_the_word(tiny_model):
    encode = tiny_model.tokenizer.encode
    expected = by_hand(tiny_model, encode("A soldier saw the"), encode(" moon"))
    scores = decoding.score_texts(tiny_model, [" moon", "moon"], ["A soldier saw the", "A soldier saw the "])
    for score in [*scores, *decoding.score_texts(tiny_model, " moon", "A soldier saw the")]:
        assert score.token_ids == encode(" moon")
        assert_allclose(score.log_probs, expected, atol=1e-4)


@pytest.mark.parametrize("words", [0, 70])
def test_past_the_context_each_token_sees_what_generation_would(tiny_model, words):
    prompt, text = " the" * words, " potato, moon and star" * 17
    (score,) = decoding.score_texts(tiny_model, text, prompt)
    in_view, expected = tf.constant([tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode(prompt)]), []
    forward = tf.function(tiny_model, input_signature=[tf.TensorSpec([1, None], tf.int32)], autograph=False)
    for token in score.token_ids:
        in_view = in_view if len(in_view) <= 64 else tf.concat([in_view[:1], in_view[-48:]], 0)
        expected.append(tf.nn.log_softmax(forward(in_view[None])[0, -1])[token])
        in_view = tf.concat([in_view, [token]], 0)
    assert len(expected) > 64 + 16
    assert_allclose(score.log_probs, expected, atol=1e-4)


def test_an_empty_text_has_no_tokens_and_no_perplexity(tiny_model):
    empty, other = decoding.score_texts(tiny_model, ["", "war"], "The ")
    assert (empty.token_ids, empty.log_probs) == ([], []) and math.isnan(empty.perplexity)
    assert other.token_ids == tiny_model.tokenizer.encode(" war")
    assert decoding.score_texts(tiny_model, []) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a", None],), r"texts\[1\] must be a string, got None"),
        ((3,), "texts must be a string or a list of strings, got 3"),
        ((["a\ud800"],), r"texts\[0\] is not valid Unicode"),
        ((["a", "b"], ["c"]), "one for each of the 2 texts, got 1"),
        ((["a"], None, 0), "batch_size must be a whole number, at least 1, got 0"),
    ],
)
def test_bad_input_is_named(tiny_model, arguments, message):
    with pytest.raises(ValueError, match=message):
        decoding.score_texts(tiny_model, *arguments)
