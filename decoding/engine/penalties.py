"""What the text so far does to the next logits: pure functions of one row's token ids."""

import math
from collections.abc import Sequence

import numpy as np

from decoding.settings import Settings

NOT_FINITE = "the model's logits are not finite; its weights or an attribute's loss are broken"
_DRY_BASE = 1.75  # The penalty grows by this for each further token of a repeat (arXiv 2608.22761),
_DRY_ALLOWED = 2  # from a repeat of this many tokens on.
_DRY_LONGEST = 32


def log_softmax(logits: np.ndarray) -> np.ndarray:
    centred = logits - logits.max(-1, keepdims=True)
    return centred - np.log(np.exp(centred).sum(-1, keepdims=True))


def log_total(logits_V: np.ndarray) -> float:
    """What to take from a logit for its log-probability."""
    if not math.isfinite(best := float(logits_V.max())):
        raise ValueError(NOT_FINITE)
    gaps_V = logits_V - best
    return best + math.log(np.exp(gaps_V, out=gaps_V).sum())


def penalised(
    logits_V: np.ndarray, ids: Sequence[int], new_ids: Sequence[int], breaks_V: np.ndarray, settings: Settings
) -> np.ndarray:
    """`ids` are those in view, without the start token. A repeat for DRY stops at the tokens `breaks`."""
    if settings.repetition_penalty != 1:
        # CTRL's penalty (Keskar et al., 2019), on log-probabilities: the level of raw logits is arbitrary.
        logits_V = log_softmax(logits_V)
        logits_V[np.unique(np.array(ids, int))] *= settings.repetition_penalty
    else:
        logits_V = logits_V.copy()
    if settings.logit_bias:
        logits_V[list(settings.logit_bias)] += list(settings.logit_bias.values())
    if settings.counts_tokens:
        tokens, counts = np.unique(np.array(new_ids, int), return_counts=True)
        logits_V[tokens] -= settings.presence_penalty + settings.frequency_penalty * counts
    if settings.dry:
        sizes_V = repeat_sizes(ids, len(logits_V), _DRY_LONGEST, breaks_V)
        repeating = np.flatnonzero(sizes_V >= _DRY_ALLOWED)
        logits_V[repeating] -= settings.dry * _DRY_BASE ** (sizes_V[repeating] - _DRY_ALLOWED)
    return logits_V


def without_repeats(allowed_V: np.ndarray, ids: Sequence[int], n: int) -> np.ndarray:
    """The allowed tokens that complete no n-gram which the text has. If they all do, they all stay."""
    fresh_V = allowed_V & (repeat_sizes(ids, len(allowed_V), n - 1) < n - 1)
    return fresh_V if fresh_V.any() else allowed_V


def repeat_sizes(
    ids: Sequence[int], vocab_size: int, longest: int, breaks_V: np.ndarray | None = None
) -> np.ndarray:
    """[V]: the most of the text's last tokens, up to `longest`, that each token has followed before.

    It is -1 for a token that the text does not have.
    """
    text, sizes_V = np.array(ids, int), np.full(vocab_size, -1)
    places = np.arange(len(text))
    for size in range(longest + 1):
        sizes_V[text[places]] = size
        if size >= len(text) or (breaks_V is not None and breaks_V[text[-1 - size]]):
            break
        places = places[places > size]
        places = places[text[places - 1 - size] == text[-1 - size]]
    return sizes_V
