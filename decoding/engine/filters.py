"""From logits to a token: temperature, top-k, top-p and min-p, then the draw. For arrays or tensors."""

import math
from typing import Any, NamedTuple

import numpy as np

from decoding.settings import Settings
from gpt_keras import randomness
from gpt_keras.arrays import functions_for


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


def _shortlist(warm_BV: Any, sampling: Sampling) -> tuple[Any, Any, Any]:
    """The ids that some row may draw, with their logits and probabilities. Each row's best logit is 0.

    Only these few need noise. A token that a row's own filters drop has minus infinity there.
    """
    xp, size = functions_for(warm_BV), warm_BV.shape[-1]
    k, weights_BV = xp.minimum(sampling.top_k, size), xp.exp(warm_BV)

    def top_k() -> Any:
        """The k likeliest tokens keep their weights, and so do ties."""
        return weights_BV * xp.cast(warm_BV >= xp.kth_largest(warm_BV, k), "float32")

    weights_BV = xp.cond(k > 0, top_k, lambda: weights_BV)
    total_B1 = xp.sum(weights_BV, -1, keepdims=True)
    # Tokens under this share of what the nucleus leaves out lie outside it, even if all of them are that low.
    floor_B1 = total_B1 * (1 - sampling.top_p) / (2 * size)
    # Mostly, those that are far likelier fill the nucleus by themselves.
    high_B1 = xp.sum(weights_BV * xp.cast(weights_BV > 100 * floor_B1, "float32"), -1, keepdims=True)
    floor_B1 = xp.where(high_B1 >= sampling.top_p * total_B1, 100 * floor_B1, floor_B1)
    # Min-p (Nguyen et al., 2024) drops a token that is less than min_p times as likely as the best.
    is_left_BV = weights_BV > xp.maximum(floor_B1, sampling.min_p * (1 - 1e-6))
    ids_N = xp.flatnonzero(xp.any(is_left_BV, 0))
    warm_BN, weights_BN, is_left_BN = (xp.columns(x_BV, ids_N) for x_BV in (warm_BV, weights_BV, is_left_BV))
    return ids_N, xp.where(is_left_BN, warm_BN, -math.inf), weights_BN / total_B1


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
    xp = functions_for(logits_BV)

    def sample() -> Any:
        warm_BV = (logits_BV - xp.max(logits_BV, -1, keepdims=True)) / xp.maximum(sampling.temperature, 1e-30)
        ids_N, warm_BN, probs_BN = _shortlist(warm_BV, sampling)
        uniform_BN = randomness.uniform(randomness.fold_in(key_B, count_B)[:, None], ids_N)
        scores_BN = warm_BN - xp.log(-xp.log(uniform_BN))
        return xp.cast(xp.take(ids_N, best_in_nucleus(probs_BN, scores_BN, sampling.top_p)), "int32")

    with np.errstate(divide="ignore", over="ignore"):
        return xp.cond(sampling.temperature > 0, sample, lambda: xp.cast(xp.argmax(logits_BV, -1), "int32"))
