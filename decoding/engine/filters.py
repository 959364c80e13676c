"""From logits to a token: temperature, top-k, top-p and min-p, then the draw. For arrays or tensors."""

import math
from typing import Any, NamedTuple

import numpy as np

from decoding.settings import Settings
from gpt_keras import randomness
from gpt_keras.arrays import functions_for, softmax


class Sampling(NamedTuple):
    """Numbers or, in an export, tensors."""

    temperature: Any  # 0 is greedy.
    top_k: Any  # 0 keeps every token.
    top_p: Any
    min_p: Any

    @classmethod
    def of(cls, settings: Settings) -> "Sampling":
        top_k, top_p = settings.filters
        temperature = 0 if settings.greedy else settings.temperature
        return cls(
            np.float32(temperature), np.int32(top_k), np.float32(top_p), np.float32(settings.min_p or 0)
        )


def row_key(seed: Any, sample: Any, prompt_ids: Any) -> Any:
    """Randomness depends on the seed, the prompt and the sample's number, and never on the batch."""
    xp = functions_for(prompt_ids)
    size = xp.sum(0 * prompt_ids + 1)
    mixed = randomness.fold_in(xp.cast(prompt_ids, "uint32"), xp.arange(size))
    prompt_hash = xp.sum(xp.cast(mixed, "int64")) % 2**32
    return randomness.fold_in(randomness.fold_in(xp.cast(seed, "uint32"), prompt_hash), sample)


def keep_top_k(logits_BV: Any, k: Any) -> Any:
    """Keep the k likeliest tokens, plus ties."""
    xp = functions_for(logits_BV)
    return xp.where(logits_BV >= xp.kth_largest(logits_BV, k), logits_BV, -math.inf)


def best_in_nucleus(probs_BV: Any, scores_BV: Any, p: Any) -> Any:
    """The best-scoring token among the likeliest ones up to mass p, plus ties (Holtzman et al., 2020).

    Exact, and without a sort: a winner from outside rules out itself and every less likely token, so a
    few rounds are enough.
    """
    xp = functions_for(probs_BV)

    def judged(scores_BV: Any) -> tuple[Any, Any]:
        """The scores, and the probability of each row's winner if that lies outside the nucleus."""
        is_best_BV = scores_BV == xp.max(scores_BV, -1, keepdims=True)
        level_B1 = xp.max(xp.where(is_best_BV, probs_BV, 0.0), -1, keepdims=True)
        likelier_B1 = xp.sum(probs_BV * xp.cast(probs_BV > level_B1, "float32"), -1, keepdims=True)
        # Rounding must not let in one more token when the mass is exactly p.
        return scores_BV, xp.where((likelier_B1 > p * (1 - 1e-6)) & (p < 1), level_B1, -1.0)

    scores_BV, _ = xp.while_loop(
        lambda _, floor_B1: xp.any(floor_B1 >= 0),
        lambda scores_BV, floor_B1: judged(xp.where(probs_BV > floor_B1, scores_BV, -math.inf)),
        judged(scores_BV),
    )
    return xp.cast(xp.argmax(scores_BV, -1), "int32")


def draw(logits_BV: Any, key_B: Any, count_B: Any, sampling: Sampling) -> Any:
    """Each row's token after `count` new ones, by the Gumbel-max trick.

    Each token has noise of its own, so rounding that differs between batch shapes changes a draw only on
    a near tie.
    """
    xp, size = functions_for(logits_BV), logits_BV.shape[-1]

    def sample() -> Any:
        warm_BV = (logits_BV - xp.max(logits_BV, -1, keepdims=True)) / xp.maximum(sampling.temperature, 1e-30)
        k = xp.minimum(sampling.top_k, size)
        top_BV = xp.cond(k > 0, lambda: keep_top_k(warm_BV, k), lambda: warm_BV)
        probs_BV = softmax(top_BV)
        # Min-p (Nguyen et al., 2024) drops a token that is less than min_p times as likely as the best. And
        # tokens under this share of what the nucleus leaves out lie outside it, so they need no noise.
        is_left_BV = (top_BV >= xp.log(sampling.min_p)) & (probs_BV > (1 - sampling.top_p) / (2 * size))
        ids_N = xp.flatnonzero(xp.any(is_left_BV, 0))
        top_BN, probs_BN, is_left_BN = (xp.columns(x_BV, ids_N) for x_BV in (top_BV, probs_BV, is_left_BV))
        uniform_BN = randomness.uniform(randomness.fold_in(key_B, count_B)[:, None], ids_N)
        scores_BN = xp.where(is_left_BN, top_BN - xp.log(-xp.log(uniform_BN)), -math.inf)
        return xp.cast(xp.take(ids_N, best_in_nucleus(probs_BN, scores_BN, sampling.top_p)), "int32")

    with np.errstate(divide="ignore", over="ignore"):
        return xp.cond(sampling.temperature > 0, sample, lambda: xp.cast(xp.argmax(logits_BV, -1), "int32"))
