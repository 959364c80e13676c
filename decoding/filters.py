"""Pure functions of logits: logits in, logits out, and the draw.

`tokens_BS` holds each row's text, the start token first and the newest token at `last_B`.
"""

import math

import tensorflow as tf

from decoding.arguments import Numbers
from decoding.settings import MAX_NGRAM
from gpt_keras import ops

_SHORTLIST = 64


def keep_top_k(logits_BV: tf.Tensor, k: tf.Tensor | int) -> tf.Tensor:
    """Keep the k likeliest tokens, plus ties."""
    size = min(_SHORTLIST, logits_BV.shape[-1])

    def from_shortlist() -> tf.Tensor:
        floor_B = tf.gather(tf.math.top_k(logits_BV, size).values, tf.clip_by_value(k, 1, size) - 1, axis=1)
        return tf.where(logits_BV >= floor_B[:, None], logits_BV, -math.inf)

    return tf.cond(
        tf.convert_to_tensor(k) <= size,
        from_shortlist,
        lambda: _keep_until(logits_BV, tf.ones_like(logits_BV), tf.cast(k, tf.float32)),
    )


def keep_nucleus(logits_BV: tf.Tensor, p: tf.Tensor | float) -> tf.Tensor:
    """Keep the likeliest tokens until their mass reaches p, plus ties (Holtzman et al., 2020)."""
    # Rounding must not let in one more token when the mass is exactly p.
    return _keep_until(logits_BV, tf.nn.softmax(logits_BV), p * (1 - 1e-6))


def _keep_until(logits_BV: tf.Tensor, weights_BV: tf.Tensor, target: tf.Tensor | float) -> tf.Tensor:
    """Keep the best tokens until their weights add up to `target`: exact, and without a sort.

    A non-negative float orders as its bits do, so the last kept token's distance from the best one is
    found a digit at a time, each from a histogram of the weights (a radix select).
    """
    distance_BV = tf.bitcast(tf.abs(tf.reduce_max(logits_BV, -1, keepdims=True) - logits_BV), tf.int32)
    rows, bins = logits_BV.shape[0], 256
    limit_B1, needed_B1 = tf.zeros([rows, 1], tf.int32), tf.fill([rows, 1], tf.cast(target, tf.float32))
    for shift in (24, 16, 8, 0):
        digit_BV = tf.clip_by_value(tf.bitwise.right_shift(distance_BV - limit_B1, shift), -1, bins) + 1
        index_BV = digit_BV + (bins + 2) * tf.range(rows)[:, None]
        histogram = tf.math.unsorted_segment_sum(weights_BV, index_BV, rows * (bins + 2))
        reached = tf.cumsum(tf.reshape(histogram, [rows, bins + 2]), -1)[:, 1:-2] >= needed_B1
        digit_B1 = tf.reduce_sum(tf.cast(~reached, tf.int32), -1, keepdims=True)
        limit_B1 += tf.bitwise.left_shift(tf.minimum(digit_B1, 127) if shift == 24 else digit_B1, shift)
    return tf.where(distance_BV <= limit_B1, logits_BV, -math.inf)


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
    """CTRL's repetition penalty (Keskar et al., 2019). Dividing would raise a negative logit, so it is multiplied."""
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


def draw(logits_BV: tf.Tensor, key_B: tf.Tensor, numbers: Numbers) -> tf.Tensor:
    """One token a row: temperature, top-k, top-p, then the Gumbel-max trick.

    Each token has noise of its own, so rounding that differs between batch shapes changes a draw only on a near tie.
    """

    def perturbed() -> tf.Tensor:
        warm_BV = (logits_BV - tf.reduce_max(logits_BV, -1, keepdims=True)) / tf.maximum(
            numbers.temperature, 1e-30
        )
        top_BV = tf.cond(numbers.top_k > 0, lambda: keep_top_k(warm_BV, numbers.top_k), lambda: warm_BV)
        kept_BV = tf.cond(numbers.top_p < 1, lambda: keep_nucleus(top_BV, numbers.top_p), lambda: top_BV)
        return kept_BV - tf.math.log(-tf.math.log(ops.uniform(key_B[:, None], tf.range(logits_BV.shape[-1]))))

    return tf.math.top_k(tf.cond(numbers.temperature > 0, perturbed, lambda: logits_BV), 1).indices[:, 0]
