import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from decoding.engine import filters
from decoding.engine.row_settings import RowSettings, stack_rows
from decoding.settings import Settings
from gpt_keras import randomness


def kept(logits):
    return np.flatnonzero(np.isfinite(logits[0])).tolist()


def nucleus(logits, p):
    """Row n favours token n, which therefore wins if it is inside."""
    size = logits.shape[1]
    scores = np.eye(size, dtype="f") * 1000 + logits
    return np.flatnonzero(
        filters.best_in_nucleus(tf.tile(logits, [size, 1]), scores, p) == np.arange(size)
    ).tolist()


def random_logits(seed, spread):
    return (np.random.default_rng(seed).normal(size=(1, 300)) * spread - 100).astype("f")


@pytest.mark.parametrize(("p", "tokens"), [(0.75, [0, 1]), (0.5, [0]), (1e-9, [0]), (0.76, [0, 1, 2, 3])])
def test_nucleus_keeps_the_token_that_reaches_p_and_ties(p, tokens):
    assert nucleus(tf.math.log([[0.5, 0.25, 0.125, 0.125]]), p) == tokens


@given(st.integers(0, 999), st.floats(0.1, 10), st.floats(0.01, 0.999))
def test_nucleus_is_the_smallest_set_of_best_tokens_with_mass_p(seed, spread, p):
    logits = random_logits(seed, spread)
    probs = tf.nn.softmax(logits.astype("d")).numpy()[0]
    inside = probs[nucleus(logits, p)]
    assert len(inside) == (probs >= inside.min()).sum()
    assert inside[inside > inside.min()].sum() - 1e-5 < p < inside.sum() + 1e-5


@given(st.integers(0, 999), st.integers(1, 400))
def test_top_k_equals_a_sort(seed, k):
    logits = random_logits(seed, 3)
    assert (
        kept(filters.keep_top_k(logits, k)) == np.flatnonzero(logits >= np.sort(logits[0])[-k:][0]).tolist()
    )


def test_a_penalty_lowers_negative_logits_too():
    assert filters.penalise(tf.constant([[4.0, -4, -4]]), [[True, True, False]], 2.0).numpy().tolist() == [
        [2, -8, -4]
    ]


@given(st.lists(st.integers(0, 2), max_size=12), st.integers(1, 4))
def test_repeats_equals_a_search(text, n):
    grams = {tuple(text[at : at + n]) for at in range(len(text) - n + 1)}
    expected = [(*text[max(0, len(text) - n + 1) :], token) in grams for token in range(4)]
    found = filters.repeats(tf.constant([[3, *text, 1, 2]]), tf.constant([len(text)]), n, 4)
    assert found[0].numpy().tolist() == expected


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({"top_p": 1}, [4, 3, 2, 1]),
        ({"top_p": 1, "temperature": 0.5}, [16, 9, 4, 1]),
        ({"top_p": 0.8, "temperature": 0.5}, [16, 9, 0, 0]),
        ({"top_k": 3, "top_p": 0.75}, [4, 3, 0, 0]),
        ({"min_p": 0.45}, [4, 3, 2, 0]),
        ({"min_p": 0.45, "temperature": 0.5}, [16, 9, 0, 0]),
        ({"min_p": 1}, [1, 0, 0, 0]),
        ({"greedy": True}, [1, 0, 0, 0]),
    ],
)
def test_draws_follow_the_filtered_distribution(options, odds):
    keys = randomness.fold_in(tf.constant(1, tf.uint32), tf.range(8000))
    settings = tf.nest.map_structure(
        lambda x: tf.repeat(x, 8000), stack_rows([RowSettings.of(Settings(**options))])
    )
    tokens = filters.draw(tf.math.log([[0.4, 0.3, 0.2, 0.1]] * 8000), keys, settings)
    np.testing.assert_allclose(np.bincount(tokens, minlength=4) / 8000, np.divide(odds, sum(odds)), atol=0.02)
