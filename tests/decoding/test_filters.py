import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from decoding.engine import filters, penalties
from decoding.settings import Settings
from gpt_keras import randomness


def nucleus(logits, p):
    """Row n favours token n, which therefore wins if it is inside."""
    size = logits.shape[1]
    scores = np.eye(size, dtype="f") * 1000 + logits
    probs = np.tile(tf.nn.softmax(logits), [size, 1])
    return np.flatnonzero(filters.best_in_nucleus(probs, scores, p) == np.arange(size)).tolist()


def random_logits(seed, spread):
    return (np.random.default_rng(seed).normal(size=(1, 300)) * spread - 100).astype("f")


@pytest.mark.parametrize(("p", "tokens"), [(0.75, [0, 1]), (0.5, [0]), (1e-9, [0]), (0.76, [0, 1, 2, 3])])
def test_nucleus_keeps_the_token_that_reaches_p_and_ties(p, tokens):
    assert nucleus(np.log([[0.5, 0.25, 0.125, 0.125]], dtype="f"), p) == tokens


@given(st.integers(0, 999), st.floats(0.1, 10), st.floats(0.01, 0.999))
def test_nucleus_is_the_smallest_set_of_best_tokens_with_mass_p(seed, spread, p):
    logits = random_logits(seed, spread)
    probs = tf.nn.softmax(logits.astype("d")).numpy()[0]
    inside = probs[nucleus(logits, p)]
    assert len(inside) == (probs >= inside.min()).sum()
    assert inside[inside > inside.min()].sum() - 1e-5 < p < inside.sum() + 1e-5


@given(st.integers(0, 999), st.integers(1, 300))
def test_top_k_equals_a_sort(seed, k):
    logits = random_logits(seed, 3)
    ids, _, probs = filters._shortlist(logits - logits.max(), filters.Sampling.of(Settings(top_k=k)))
    assert ids.tolist() == np.flatnonzero(logits >= np.sort(logits[0])[-k:][0]).tolist()
    assert probs.sum() == pytest.approx(1, abs=1e-5)


def penalised(logits, ids, new_ids=(), breaks=(), **options):
    logits = np.array(logits, "f")
    is_break = np.isin(np.arange(len(logits)), breaks)
    return penalties.penalised(logits, ids, new_ids, is_break, Settings(**options))


@pytest.mark.parametrize("level", [-100, 0, 30])
def test_the_repetition_penalty_acts_on_log_probabilities_whatever_the_logits_level(level):
    found = penalised(np.log([0.44, 0.36, 0.2]) + level, [0, 0], repetition_penalty=1.1)
    np.testing.assert_allclose(np.exp(found), [0.405, 0.36, 0.2], atol=1e-3)


def test_openais_penalties_count_the_new_text_alone():
    options = {"presence_penalty": 1, "frequency_penalty": 0.5, "logit_bias": {3: 4}}
    assert penalised([0] * 4, [0, 1, 1, 2], [1, 1, 2], **options).tolist() == [0, -2, -1.5, 4]


@pytest.mark.parametrize(
    ("ids", "breaks", "penalty"),
    [
        ([1, 2, 3, 4, 0, 3], [], 0),
        ([1, 2, 3, 4, 0, 2, 3], [], 0.8),
        ([1, 2, 3, 4, 0, 1, 2, 3], [], 0.8 * 1.75),
        ([1, 2, 3, 4, 0, 1, 2, 3], [1], 0.8),
        ([1, 2, 3, 4, 0, 1, 2, 3], [3], 0),
    ],
)
def test_dry_grows_with_the_repeat_that_a_token_would_prolong_and_stops_at_a_break(ids, breaks, penalty):
    np.testing.assert_allclose(penalised([0] * 6, ids, breaks=breaks, dry=0.8), [0, 0, 0, 0, -penalty, 0])


@given(st.lists(st.integers(0, 2), max_size=12), st.integers(1, 4))
def test_repeats_equals_a_search(text, n):
    grams = {tuple(text[at : at + n]) for at in range(len(text) - n + 1)}
    expected = [(*text[max(0, len(text) - n + 1) :], token) in grams for token in range(4)]
    assert (~penalties.without_repeats(np.ones(4, bool), text, n)).tolist() == expected


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({"top_p": 1}, [4, 3, 2, 1]),
        ({"top_p": 1, "temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_p": 0.8, "temperature": 0.5}, [16, 9, 0, 0]),
        ({"top_k": 400}, [4, 3, 2, 1]),
        ({"top_k": 3, "top_p": 0.75}, [4, 3, 0, 0]),
        ({"min_p": 0.45}, [4, 3, 2, 0]),
        ({"min_p": 0.45, "temperature": 0.5}, [16, 9, 0, 0]),
        ({"min_p": 1}, [1, 0, 0, 0]),
        ({"greedy": True}, [1, 0, 0, 0]),
    ],
)
def test_draws_follow_the_filtered_distribution(options, odds):
    keys, logits = (
        randomness.fold_in(np.uint32(1), np.arange(8000)),
        np.log([[0.4, 0.3, 0.2, 0.1]], dtype="f"),
    )
    tokens = filters.draw(np.tile(logits, [8000, 1]), keys, 0, filters.Sampling.of(Settings(**options)))
    np.testing.assert_allclose(np.bincount(tokens, minlength=4) / 8000, np.divide(odds, sum(odds)), atol=0.02)
