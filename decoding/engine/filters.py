"""Pure functions of logits: logits in, logits out, and the draw.

`tokens_BS` holds each row's text, the start token first and the newest token at `last_B`.
"""

import math

import tensorflow as tf

from decoding.engine.arguments import Numbers
from decoding.settings import MAX_NGRAM
from gpt_keras import ops, randomness


def keep_top_k(logits_BV: tf.Tensor, k: tf.Tensor | int) -> tf.Tensor:
    """Keep the k likeliest tokens, plus ties, without a sort.

    A non-negative float orders as its bits do, so the k-th distance from the best is found a bit at a time.
    """
    distance_BV = tf.bitcast(tf.abs(tf.reduce_max(logits_BV, -1, keepdims=True) - logits_BV), tf.int32)

    def settle(bit: tf.Tensor, limit_B1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nearer_B1 = tf.reduce_sum(tf.cast(distance_BV < limit_B1 + bit, tf.float32), -1, keepdims=True)
        return bit // 2, tf.where(nearer_B1 < tf.cast(k, tf.float32), limit_B1 + bit, limit_B1)

    _, limit_B1 = tf.while_loop(lambda bit, _: bit > 0, settle, (2**30, tf.zeros_like(distance_BV[:, :1])))
    return tf.where(distance_BV <= limit_B1, logits_BV, -math.inf)


def best_in_nucleus(logits_BV: tf.Tensor, scores_BV: tf.Tensor, p: tf.Tensor | float) -> tf.Tensor:
    """The best-scoring token among the likeliest ones up to mass p, plus ties (Holtzman et al., 2020).

    Exact, and without a sort: a winner from outside rules out itself and every less likely token, so a
    few rounds are enough.
    """
    probs_BV = tf.nn.softmax(logits_BV)

    def attempt(_: tf.Tensor, floor_B: tf.Tensor, *__: tf.Tensor) -> tuple[tf.Tensor, ...]:
        token_B = _argmax(tf.where(logits_BV > floor_B[:, None], scores_BV, -math.inf))
        level_B = tf.gather(logits_BV, token_B, batch_dims=1)
        likelier_B = tf.reduce_sum(tf.where(logits_BV > level_B[:, None], probs_BV, 0.0), -1)
        # Rounding must not let in one more token when the mass is exactly p.
        outside_B = (likelier_B > p * (1 - 1e-6)) & (p < 1)
        return tf.reduce_any(outside_B), tf.where(outside_B, level_B, floor_B), token_B

    start = (True, tf.fill(logits_BV.shape[:1], -math.inf), tf.zeros(logits_BV.shape[:1], tf.int32))
    return tf.while_loop(lambda again, *_: again, attempt, start)[2]


def _argmax(x_BV: tf.Tensor) -> tf.Tensor:
    """From two float reductions, which XLA vectorises; its own argmax it does not."""
    index_V = tf.range(x_BV.shape[-1], dtype=tf.float32)
    best_BV = x_BV == tf.reduce_max(x_BV, -1, keepdims=True)
    return tf.cast(tf.reduce_min(tf.where(best_BV, index_V, index_V[-1]), -1), tf.int32)


@ops.fused
def repeats(tokens_BS: tf.Tensor, last_B: tf.Tensor, n: tf.Tensor | int, vocab_size: int) -> tf.Tensor:
    """Which next tokens would complete an n-gram that the text already has: [B, V]."""
    slot_S, back_N = tf.range(tf.shape(tokens_BS)[1]), tf.range(MAX_NGRAM - 1)
    newest_BN = tf.gather(tokens_BS, tf.maximum(last_B[:, None] - back_N, 0), batch_dims=1)
    before_BSN = tf.gather(tokens_BS, tf.maximum(slot_S[:, None] - 1 - back_N, 0), axis=1)
    follows_BS = tf.reduce_all((before_BSN == newest_BN[:, None]) | (back_N >= n - 1), -1)
    follows_BS &= (slot_S >= n) & (slot_S <= last_B[:, None])
    rows = tokens_BS.shape[0]
    index_BS = tokens_BS + vocab_size * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.cast(follows_BS, tf.int32), index_BS, rows * vocab_size)
    return tf.reshape(counts, [rows, vocab_size]) > 0


def penalise(logits_BV: tf.Tensor, used_BV: tf.Tensor, penalty: tf.Tensor | float) -> tf.Tensor:
    """CTRL's repetition penalty (Keskar et al., 2019), which multiplies a negative logit to lower it."""
    return tf.where(used_BV, tf.where(logits_BV > 0, logits_BV / penalty, logits_BV * penalty), logits_BV)


def discourage_repeats(
    logits_BV: tf.Tensor, tokens_BS: tf.Tensor, last_B: tf.Tensor, numbers: Numbers
) -> tf.Tensor:
    vocab_size, penalty, n = logits_BV.shape[-1], numbers.repetition_penalty, numbers.no_repeat_ngram

    def apply() -> tf.Tensor:
        penalised_BV = penalise(logits_BV, repeats(tokens_BS, last_B, 1, vocab_size), penalty)
        banned_BV = repeats(tokens_BS, last_B, n, vocab_size) & (n > 0)
        return tf.where(banned_BV & ~tf.reduce_all(banned_BV, -1, keepdims=True), -math.inf, penalised_BV)

    return tf.cond((penalty != 1) | (n > 0), apply, lambda: logits_BV)


@ops.fused
def draw(logits_BV: tf.Tensor, key_B: tf.Tensor, numbers: Numbers) -> tf.Tensor:
    """One token a row: temperature, top-k, top-p, then the Gumbel-max trick.

    Each token has noise of its own, so rounding that differs between batch shapes changes a draw only on
    a near tie.
    """

    def sample() -> tf.Tensor:
        centred_BV = logits_BV - tf.reduce_max(logits_BV, -1, keepdims=True)
        warm_BV = centred_BV / tf.maximum(numbers.temperature, 1e-30)
        uniform_BV = randomness.uniform(key_B[:, None], tf.range(logits_BV.shape[-1]))

        def choose(top_BV: tf.Tensor) -> tf.Tensor:
            # Inside the branch: fused with the noise's hash, XLA would not vectorise these logarithms.
            return best_in_nucleus(top_BV, top_BV - tf.math.log(-tf.math.log(uniform_BV)), numbers.top_p)

        return tf.cond(
            numbers.top_k > 0, lambda: choose(keep_top_k(warm_BV, numbers.top_k)), lambda: choose(warm_BV)
        )

    return tf.cond(numbers.temperature > 0, sample, lambda: _argmax(logits_BV))
