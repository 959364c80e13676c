"""Choosing the best of several candidates."""

import statistics
import warnings
from collections.abc import Hashable, Iterable, Sequence

from decoding.samples import Draft
from decoding.steering.attribute import Attribute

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


def score(draft: Draft, attributes: Sequence[Attribute]) -> dict[str, float]:
    columns = zip(attributes, zip(*draft.losses, strict=True), strict=True)
    attribute = sum((item.weight * item._score(draft.text, losses) for item, losses in columns), 0.0)
    fluency = sum(draft.log_probs) / max(1, len(draft.log_probs))
    weight = statistics.fmean([item._fluency_weight for item in attributes] or [1.0])
    return {
        "total": attribute + weight * fluency,
        "attribute": attribute,
        "fluency": fluency,
        "diversity": diversity(draft.token_ids),
    }


def choose(drafts: Sequence[Draft], attributes: Sequence[Attribute]) -> tuple[Draft, dict[str, float]]:
    """The highest total among those that do not loop. A text that ended at once is a last resort too."""
    scored = [(draft, score(draft, attributes)) for draft in drafts]
    varied = [entry for entry in scored if entry[1]["diversity"] >= _DIVERSITY_FLOOR]
    if not varied:
        warnings.warn(
            f"all {len(drafts)} candidates repeat themselves, so the least repetitive is given; "
            "try a lower strength, a higher temperature or a repetition penalty",
            stacklevel=1,
        )
        return max(scored, key=lambda entry: entry[1]["diversity"])
    longest = max(len(draft.token_ids) for draft, _ in varied)
    return max(varied, key=lambda entry: (len(entry[0].token_ids) >= longest / 3, entry[1]["total"]))
