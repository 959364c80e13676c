"""Choosing the best of several candidates."""

import statistics
import warnings
from collections.abc import Hashable, Iterable, Sequence

from decoding.engine.draft import Draft
from decoding.engine.job import Ranked

_DIVERSITY_FLOOR = 0.75
_STRETCH = 50  # Dist-n falls with length by itself, so it is taken over stretches of this many tokens.


def distinct(texts: Iterable[Sequence[Hashable]], n: int) -> float:
    """Dist-n (Li et al., 2016): the share of n-grams that are distinct, pooled over the texts."""
    grams = [tuple(text[at : at + n]) for text in texts for at in range(len(text) - n + 1)]
    return len(set(grams)) / len(grams) if grams else 1.0


def diversity(ids: Sequence[int]) -> float:
    """The mean of Dist-1, -2 and -3 in the most repetitive stretch."""
    last = max(0, len(ids) - _STRETCH)
    stretches = [ids[at : at + _STRETCH] for at in (*range(0, last, _STRETCH // 2), last)]
    return min(sum(distinct([stretch], n) for n in (1, 2, 3)) / 3 for stretch in stretches)


def score(draft: Draft, goals: Sequence[Ranked]) -> dict[str, float]:
    attribute = 0.0
    for number, goal in enumerate(goals):
        assert draft.final_losses is not None
        losses = [token.losses[number] for token in draft.tokens]
        attribute += goal.weight * goal._score(draft.text, losses, draft.final_losses[number])
    fluency = statistics.fmean([token.log_prob for token in draft.text_tokens] or [0.0])
    fluency_weight = statistics.fmean([goal._fluency_weight for goal in goals] or [1.0])
    return {
        "total": attribute + fluency_weight * fluency,
        "attribute": attribute,
        "fluency": fluency,
        "diversity": diversity(draft.token_ids),
    }


def choose(drafts: Sequence[Draft], goals: Sequence[Ranked]) -> tuple[Draft, dict[str, float]]:
    """The highest total among those that neither loop nor end long before the others."""
    scores = {draft: score(draft, goals) for draft in drafts}
    varied = [draft for draft in drafts if scores[draft]["diversity"] >= _DIVERSITY_FLOOR]
    if varied:
        longest = max(len(draft.text_tokens) for draft in varied)
        long_enough = [draft for draft in varied if len(draft.text_tokens) >= longest / 3]
        best = max(long_enough, key=lambda draft: scores[draft]["total"])
    else:
        warnings.warn(
            f"all {len(drafts)} candidates repeat themselves, so the least repetitive is given; "
            "try a lower strength, a higher temperature or a repetition penalty",
            stacklevel=1,
        )
        best = max(drafts, key=lambda draft: scores[draft]["diversity"])
    return best, scores[best]
