"""From logits to a token: temperature, top-k, top-p and min-p, and then the draw. These are pure functions."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.settings import Settings
from gpt_keras import randomness
from gpt_keras.shapes import sizes


class Sampling(NamedTuple):
    """The settings as tensors. They are arguments of the compiled draw, so changing one compiles nothing."""

    temperature: tf.Tensor  # 0 is greedy.
    top_k: tf.Tensor  # 0 keeps every token.
    top_p: tf.Tensor
    min_p: tf.Tensor

    @classmethod
    def of(cls, settings: Settings) -> "Sampling":
        top_k, top_p = settings.filters
        return cls(
            temperature=tf.constant(0 if settings.greedy else settings.temperature, tf.float32),
            top_k=tf.constant(top_k, tf.int32),
            top_p=tf.constant(top_p, tf.float32),
            min_p=tf.constant(settings.min_p or 0, tf.float32),
        )


def row_key(seed: tf.Tensor | int, sample: tf.Tensor | int, prompt_ids: tf.Tensor) -> tf.Tensor:
    """Randomness depends on the seed, the prompt and the sample's number, and never on the batch."""
    mixed = randomness.fold_in(tf.cast(prompt_ids, tf.uint32), tf.range(tf.size(prompt_ids)))
    prompt_hash = tf.reduce_sum(tf.cast(mixed, tf.int64)) % 2**32
    return randomness.fold_in(randomness.fold_in(tf.cast(seed, tf.uint32), prompt_hash), sample)


def keep_top_k(logits_BV: tf.Tensor, k: Any) -> tf.Tensor:
    """Keep the k likeliest tokens, plus ties, without a sort.

    A non-negative float orders as its bits do, so the k-th distance from the best is found a bit at a time.
    """
    distance_BV = tf.bitcast(tf.abs(tf.reduce_max(logits_BV, -1, keepdims=True) - logits_BV), tf.int32)
    k = tf.cast(k, tf.float32)

    def settle(bit: tf.Tensor, limit_B1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        nearer_B1 = tf.reduce_sum(tf.cast(distance_BV < limit_B1 + bit, tf.float32), -1, keepdims=True)
        return bit // 2, tf.where(nearer_B1 < k, limit_B1 + bit, limit_B1)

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


def draw(logits_BV: tf.Tensor, key_B: tf.Tensor, count_B: tf.Tensor, sampling: Sampling) -> tf.Tensor:
    """Each row's token after `count` new ones, by the Gumbel-max trick.

    Each token has noise of its own, so rounding that differs between batch shapes changes a draw only on
    a near tie.
    """
    vocab_size = logits_BV.shape[-1]

    def sample() -> tf.Tensor:
        centred_BV = logits_BV - tf.reduce_max(logits_BV, -1, keepdims=True)
        warm_BV = centred_BV / tf.maximum(sampling.temperature, 1e-30)
        uniform_BV = randomness.uniform(randomness.fold_in(key_B, count_B)[:, None], tf.range(vocab_size))

        def choose(top_BV: tf.Tensor) -> tf.Tensor:
            # Inside the branch: fused with the noise's hash, XLA would not vectorise these logarithms.
            noisy_BV = top_BV - tf.math.log(-tf.math.log(uniform_BV))
            # Min-p (Nguyen et al., 2024) drops a token that is less than min_p times as likely as the best.
            scores_BV = tf.where(top_BV >= tf.math.log(sampling.min_p), noisy_BV, -math.inf)
            return best_in_nucleus(top_BV, scores_BV, sampling.top_p)

        k = tf.minimum(sampling.top_k, vocab_size)
        return tf.cond(k > 0, lambda: choose(keep_top_k(warm_BV, k)), lambda: choose(warm_BV))

    return tf.cond(sampling.temperature > 0, sample, lambda: _argmax(logits_BV))


def _argmax(x_BV: tf.Tensor) -> tf.Tensor:
    """From two float reductions, which XLA vectorises; its own argmax it does not."""
    index_V = tf.range(x_BV.shape[-1], dtype=tf.float32)
    best_BV = x_BV == tf.reduce_max(x_BV, -1, keepdims=True)
    return tf.cast(tf.reduce_min(tf.where(best_BV, index_V, index_V[-1]), -1), tf.int32)
