"""Pure functions of logits: logits in, logits out, and the draw.

`tokens_BS` holds each row's text, the start token first and the newest token at `last_B`. A setting such as
`k` or `p` is one number for all rows, or one for each.
"""

import math
from typing import Any

import tensorflow as tf

from decoding.engine.row_settings import RowSettings
from decoding.settings import MAX_NGRAM
from gpt_keras import ops, randomness
from gpt_keras.shapes import sizes


def keep_top_k(logits_BV: tf.Tensor, k: Any) -> tf.Tensor:
    """Keep the k likeliest tokens, plus ties, without a sort.

    A non-negative float orders as its bits do, so the k-th distance from the best is found a bit at a time.
    """
    distance_BV = tf.bitcast(tf.abs(tf.reduce_max(logits_BV, -1, keepdims=True) - logits_BV), tf.int32)
    k_B1 = tf.cast(_column(k), tf.float32)

    def settle(bit: tf.Tensor, limit_B1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nearer_B1 = tf.reduce_sum(tf.cast(distance_BV < limit_B1 + bit, tf.float32), -1, keepdims=True)
        return bit // 2, tf.where(nearer_B1 < k_B1, limit_B1 + bit, limit_B1)

    _, limit_B1 = tf.while_loop(lambda bit, _: bit > 0, settle, (2**30, tf.zeros_like(distance_BV[:, :1])))
    return tf.where(distance_BV <= limit_B1, logits_BV, -math.inf)


def best_in_nucleus(logits_BV: tf.Tensor, scores_BV: tf.Tensor, p: Any) -> tf.Tensor:
    """The best-scoring token among the likeliest ones up to mass p, plus ties (Holtzman et al., 2020).

    Exact, and without a sort: a winner from outside rules out itself and every less likely token, so a
    few rounds are enough.
    """
    probs_BV, rows = tf.nn.softmax(logits_BV), sizes(logits_BV)[0]

    def attempt(again: tf.Tensor, floor_B: tf.Tensor, token_B: tf.Tensor) -> tuple[tf.Tensor, ...]:
        token_B = _argmax(tf.where(logits_BV > floor_B[:, None], scores_BV, -math.inf))
        level_B = tf.gather(logits_BV, token_B, batch_dims=1)
        likelier_B = tf.reduce_sum(tf.where(logits_BV > level_B[:, None], probs_BV, 0.0), -1)
        # Rounding must not let in one more token when the mass is exactly p.
        outside_B = (likelier_B > p * (1 - 1e-6)) & (p < 1)
        return tf.reduce_any(outside_B), tf.where(outside_B, level_B, floor_B), token_B

    start = (True, tf.fill([rows], -math.inf), tf.zeros([rows], tf.int32))
    _, _, token_B = tf.while_loop(lambda again, *_: again, attempt, start)
    return token_B


@ops.fused
def repeats(tokens_BS: tf.Tensor, last_B: tf.Tensor, n: Any, vocab_size: int) -> tf.Tensor:
    """Which next tokens would complete an n-gram that the text already has: [B, V]."""
    slot_S, back_N, n_B1 = tf.range(tf.shape(tokens_BS)[1]), tf.range(MAX_NGRAM - 1), _column(n)
    newest_BN = tf.gather(tokens_BS, tf.maximum(last_B[:, None] - back_N, 0), batch_dims=1)
    before_BSN = tf.gather(tokens_BS, tf.maximum(slot_S[:, None] - 1 - back_N, 0), axis=1)
    # A slot's token would repeat an n-gram if the n - 1 tokens before that slot are the newest n - 1.
    too_far_back_BN = back_N >= n_B1 - 1
    follows_BS = tf.reduce_all((before_BSN == newest_BN[:, None]) | too_far_back_BN[:, None], -1)
    follows_BS &= (slot_S >= n_B1) & (slot_S <= last_B[:, None])
    return tokens_among(tokens_BS, follows_BS, vocab_size)


@ops.fused
def tokens_among(tokens_BS: tf.Tensor, chosen_BS: tf.Tensor, vocab_size: int) -> tf.Tensor:
    """Which tokens stand in any of each row's chosen slots: [B, V]."""
    rows = sizes(tokens_BS)[0]
    index_BS = tokens_BS + vocab_size * tf.range(rows)[:, None]
    counts = tf.math.unsorted_segment_sum(tf.cast(chosen_BS, tf.int32), index_BS, rows * vocab_size)
    return tf.reshape(counts, [rows, vocab_size]) > 0


def penalise(logits_BV: tf.Tensor, used_BV: tf.Tensor, penalty: Any) -> tf.Tensor:
    """CTRL's repetition penalty (Keskar et al., 2019), which multiplies a negative logit to lower it."""
    penalty_B1 = _column(penalty)
    lowered_BV = tf.where(logits_BV > 0, logits_BV / penalty_B1, logits_BV * penalty_B1)
    return tf.where(used_BV, lowered_BV, logits_BV)


def restrict(
    logits_BV: tf.Tensor,
    allowed_BV: tf.Tensor,
    tokens_BS: tf.Tensor,
    last_B: tf.Tensor,
    settings: RowSettings,
) -> tf.Tensor:
    """Keep the allowed tokens and discourage repeats. Where every allowed token repeats, they all stay."""
    vocab_size, penalty_B, n_B = logits_BV.shape[-1], settings.repetition_penalty, settings.no_repeat_ngram
    logits_BV = tf.where(allowed_BV, logits_BV, -math.inf)

    def discourage_repeats() -> tf.Tensor:
        penalised_BV = penalise(logits_BV, repeats(tokens_BS, last_B, 1, vocab_size), penalty_B)
        repeating_BV = repeats(tokens_BS, last_B, n_B, vocab_size) & (n_B > 0)[:, None]
        has_choice_B1 = tf.reduce_any(allowed_BV & ~repeating_BV, -1, keepdims=True)
        return tf.where(repeating_BV & has_choice_B1, -math.inf, penalised_BV)

    return tf.cond(tf.reduce_any((penalty_B != 1) | (n_B > 0)), discourage_repeats, lambda: logits_BV)


@ops.fused
def draw(logits_BV: tf.Tensor, key_B: tf.Tensor, settings: RowSettings) -> tf.Tensor:
    """One token a row: temperature, top-k, top-p and min-p, then the Gumbel-max trick.

    Each token has noise of its own, so rounding that differs between batch shapes changes a draw only on
    a near tie.
    """
    vocab_size, samples_B = logits_BV.shape[-1], settings.temperature > 0

    def sample() -> tf.Tensor:
        centred_BV = logits_BV - tf.reduce_max(logits_BV, -1, keepdims=True)
        warm_BV = centred_BV / tf.maximum(settings.temperature, 1e-30)[:, None]
        # A greedy row in this batch has the same noise at every token, and so takes its likeliest.
        uniform_BV = tf.where(
            samples_B[:, None], randomness.uniform(key_B[:, None], tf.range(vocab_size)), 0.5
        )

        def choose(top_BV: tf.Tensor) -> tf.Tensor:
            # Inside the branch: fused with the noise's hash, XLA would not vectorise these logarithms.
            noisy_BV = top_BV - tf.math.log(-tf.math.log(uniform_BV))
            # Min-p (Nguyen et al., 2024) drops a token that is less than min_p times as likely as the best.
            scores_BV = tf.where(top_BV >= tf.math.log(settings.min_p)[:, None], noisy_BV, -math.inf)
            return best_in_nucleus(top_BV, scores_BV, settings.top_p)

        k_B = tf.where(settings.top_k > 0, tf.minimum(settings.top_k, vocab_size), vocab_size)
        any_top_k = tf.reduce_any(settings.top_k > 0)
        return tf.cond(any_top_k, lambda: choose(keep_top_k(warm_BV, k_B)), lambda: choose(warm_BV))

    return tf.cond(tf.reduce_any(samples_B), sample, lambda: _argmax(logits_BV))


@ops.fused
def log_prob(logits_BV: tf.Tensor, token_B: tf.Tensor) -> tf.Tensor:
    return tf.gather(logits_BV, token_B, batch_dims=1) - tf.reduce_logsumexp(logits_BV, -1)


def _argmax(x_BV: tf.Tensor) -> tf.Tensor:
    """From two float reductions, which XLA vectorises; its own argmax it does not."""
    index_V = tf.range(x_BV.shape[-1], dtype=tf.float32)
    best_BV = x_BV == tf.reduce_max(x_BV, -1, keepdims=True)
    return tf.cast(tf.reduce_min(tf.where(best_BV, index_V, index_V[-1]), -1), tf.int32)


def _column(setting: Any) -> tf.Tensor:
    return tf.reshape(setting, [-1, 1])
