"""The default method's arithmetic: the price of a push, its guards against loops, and whole entries."""

import math

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding.steering import entries, kinship, tilting
from decoding.steering.entries import Entries, Progress

TUNINGS = pytest.mark.parametrize("tuning", [tilting.WORDS, tilting.OTHERS])
LATE = tf.constant([100])


def raised(evidence, tuning, log_p=-3.0, used=False):
    evidence_BV = tf.constant([evidence], tf.float32)
    return tilting.raised(evidence_BV, tf.constant(log_p), tf.constant(used), tuning).numpy()[0]


def pace(force, shown, tuning, count=LATE):
    return float(tilting.pace(tf.constant([float(force)]), tf.constant([float(shown)]), count, tuning)[0])


@TUNINGS
def test_a_push_ignores_noise_follows_the_price_and_has_a_ceiling(tuning):
    nats = raised([-9, tuning.noise, tuning.noise + 0.1, 5, 1e6], tuning)
    assert nats[0] == nats[1] == 0 and nats[2] == pytest.approx(0.1 * tuning.price, rel=0.01)
    assert nats[2] < nats[3] < nats[4] == pytest.approx(tuning.price * tuning.cap)


@TUNINGS
def test_a_used_or_implausible_token_gains_nothing(tuning):
    nats = raised([9, 9, 9], tuning, log_p=[-3.0, -3.0, -12.0], used=[False, True, False])
    assert nats[0] > 0.8 * tuning.price * tuning.cap and nats[1] == nats[2] == 0


@TUNINGS
def test_the_push_builds_up_rests_and_grows_with_the_root_of_its_force(tuning):
    assert [pace(force, 0, tuning) for force in (0, 1, 4)] == [0, 1, 2] and pace(0, 3, tuning) == 0
    assert pace(1, 0, tuning, tf.constant([0])) == pytest.approx(1 / tuning.rise_tokens)
    assert pace(1, tuning.enough, tuning) == pytest.approx(0.5) and pace(1, 10 * tuning.enough, tuning) < 0.01


def test_a_push_leaves_the_mean_log_probability_as_it_was():
    log_p_BV = tf.nn.log_softmax(np.linspace(0, -8, 50, dtype="float32")[None])
    for_rare_BV = 0.01 * tf.cast(log_p_BV < -6, tf.float32)

    def change(gain_BV):
        return float(tf.reduce_sum((tf.nn.softmax(log_p_BV + gain_BV) - tf.exp(log_p_BV)) * log_p_BV))

    assert abs(change(tilting.without_heat(for_rare_BV, log_p_BV))) < -0.02 * change(for_rare_BV)


def test_kinship_sees_meaning_and_not_frequency(make_model):
    model = make_model(layers=1)
    rows_VD = np.random.default_rng(0).normal(size=model.output_matrix.shape).astype("float32")
    rows_VD[:, 0] *= 20  # The axis of frequency.
    rows_VD[[1, 2, 3], 0] = 60, -60, 90
    rows_VD[2, 1:] = rows_VD[1, 1:]
    model.output_matrix.assign(rows_VD)
    akin_V = kinship.to_tokens(model, kinship.Commonplace.of(model), [[1, 3]], np.array([[True, False]]))[0]
    assert set(np.argsort(akin_V)[-2:]) == {1, 2} and akin_V[2] > 3 > akin_V[3]


class Text:
    """One row's progress through a table of entries, over a vocabulary of ten equally likely tokens."""

    def __init__(self, *pieces):
        padded = [[[*entry, -1, -1][:3] for entry in pieces]]
        offers = 4 * tf.cast(tf.constant(padded) >= 0, tf.float32)
        self.entries = Entries(tf.constant(padded), offers, joining=tf.range(10)[None] == 9)
        self.progress, self.used = Progress.none(self.entries), np.zeros((1, 10), bool)

    def write(self, token, raised=0.0):
        self.progress, _ = entries.advanced(self.entries, self.progress, tf.constant([token]), [raised])
        self.used[0, token] = True
        return self

    def offered(self):
        return np.flatnonzero(entries.offered(self.entries, self.progress, tf.constant(self.used))).tolist()

    def chances(self):
        return tf.nn.softmax(entries.finishing(self.entries, self.progress, tf.zeros([1, 10]))).numpy()[0]


def test_an_entry_is_offered_piece_by_piece_until_it_is_written():
    text = Text([1, 2], [1, 3], [4], [5])
    text.used[0, 5] = True
    assert text.offered() == [1, 4] and text.write(1).offered() == [2, 3, 4]
    assert text.write(2).offered() == [1, 4] and text.write(1).offered() == [3, 4]
    assert text.write(3).write(4).offered() == []


def test_an_entry_is_finished_as_surely_as_steering_began_it():
    np.testing.assert_allclose(Text([1, 2, 3]).write(1).chances(), 0.1)
    text = Text([1, 2, 3]).write(1, raised=5.0)
    assert 1 - text.chances()[2] == pytest.approx(math.exp(-5), rel=0.15)
    assert text.write(2).chances()[3] > 0.99
    assert text.write(3).chances()[9] < 0.001  # It would make a longer word of the entry.
    np.testing.assert_allclose(text.write(0).chances(), 0.1)


def test_nothing_is_owed_after_a_whole_entry_or_a_broken_one():
    np.testing.assert_allclose(Text([1], [1, 2]).write(1, raised=5.0).chances(), 0.1)
    np.testing.assert_allclose(Text([1, 2], [3, 4]).write(1, raised=5.0).write(3).chances(), 0.1)


def test_kinship_does_not_make_later_reads_copy_the_output_matrix():
    model = gpt_keras.Transformer(gpt_keras.Config(vocab_size=50, context=8, width=16, layers=1, heads=2))
    kinship.to_tokens(model, kinship.Commonplace.of(model), tf.constant([[3]]), tf.constant([[True]]))
    reads = [np.asarray(memoryview(tf.convert_to_tensor(model.output_matrix))) for _ in range(2)]
    assert np.shares_memory(*reads)
