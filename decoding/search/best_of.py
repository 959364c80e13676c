"""Drawing several whole texts, and keeping the best."""

import statistics
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from decoding.engine.reading import Reading
from decoding.engine.row import Row
from decoding.search.search import Search, Waits
from decoding.steering.scorer import Scorer
from gpt_keras.quantized_model import Model

_DIVERSITY_FLOOR = 0.75
_STRETCH = 50  # Dist-n falls with length by itself, so it is taken over stretches of this many tokens.


class Finished(NamedTuple):
    """A candidate, as a goal scores it."""

    model: Model
    text: str
    ids: list[int]  # Those in view, and the final hidden state at each.
    hidden_SD: np.ndarray
    new: int  # How many of them are the candidate's own.


class BestOf(Search):
    def begin(self) -> Row:
        return Row(self.job, self.opening, self.index * self.job.settings.best_of)

    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        """A few at a time. Each is scored as soon as it is finished, and then lets go of its memories."""
        settings, first = self.job.settings, rows[0].draft.number
        self._attribute: dict[Row, float] = {}
        for start in range(0, settings.best_of, self.width):
            numbers = range(first + start, first + min(settings.best_of, start + self.width))
            candidates = [Row(self.job, self.opening, number) for number in numbers]
            yield candidates
            wholes = [self._whole(row) for row in candidates]
            yield wholes if self.job.takes_gradients else ()
            for row, whole in zip(candidates, wholes, strict=True):
                self._attribute[row] = self._attribute_score(row, whole)
                row.readings = []
        return list(self._attribute)

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        yield ()
        for scorer in self.job.scorers:
            found = scorer._scores(self.opening.prompt, [row.draft.text for row in candidates])
            for row, score in zip(candidates, found, strict=True):
                self._attribute[row] += score
        weight = statistics.fmean([goal._fluency_weight for goal in self.job.goals] or [1.0])
        scores = [_scores(row, self._attribute[row], weight) for row in candidates]
        best = choose(scores, [len(row.draft.text_tokens) for row in candidates])
        self.scores = scores[best]
        return [candidates[best]]

    def firm_tokens(self) -> int:
        return 0

    def _whole(self, row: Row) -> Reading:
        ids = row.in_view()[: -1 if row.draft.finish_reason == "end" else None][
            : self.job.model.config.context
        ]
        whole = Reading(ids, row.memories[0].first(len(ids)))
        whole.is_kept = False
        return whole

    def _attribute_score(self, row: Row, whole: Reading) -> float:
        job, tokens = self.job, row.draft.text_tokens
        finished = Finished(
            job.model, row.draft.text, whole.ids, self.batch.pool.hidden(whole.memory), len(tokens)
        )
        # A token that the text already has is no further evidence, or a loop would win.
        is_new = [token.id not in row.ids[: len(self.opening.ids) + n] for n, token in enumerate(tokens)]
        total = 0.0
        for goal in job.goals:
            evidence = []
            if goal in job.guided:
                number = job.guided.index(goal)
                evidence = [
                    t.evidence[number] * new for t, new in zip(tokens, is_new, strict=True) if t.evidence
                ]
            total += 0.0 if isinstance(goal, Scorer) else goal._score(finished, evidence)
        return total


def choose(scores: Sequence[dict[str, float]], sizes: Sequence[int]) -> int:
    """The number of the highest total among those that neither loop nor end long before the others."""
    varied = [number for number, own in enumerate(scores) if own["diversity"] >= _DIVERSITY_FLOOR]
    if not varied:
        warnings.warn(
            f"all {len(scores)} candidates repeat themselves, so the least repetitive is given; "
            "try a lower strength, a higher temperature or a repetition penalty",
            stacklevel=1,
        )
        return max(range(len(scores)), key=lambda number: scores[number]["diversity"])
    longest = max(sizes[number] for number in varied)
    long_enough = [number for number in varied if sizes[number] >= longest / 3]
    return max(long_enough, key=lambda number: scores[number]["total"])


def distinct(texts: Iterable[Sequence[Hashable]], n: int) -> float:
    """Dist-n (Li et al., 2016): the share of n-grams that are distinct, pooled over the texts."""
    grams = [tuple(text[at : at + n]) for text in texts for at in range(len(text) - n + 1)]
    return len(set(grams)) / len(grams) if grams else 1.0


def diversity(ids: Sequence[int]) -> float:
    """The mean of Dist-1, -2 and -3 in the most repetitive stretch."""
    last = max(0, len(ids) - _STRETCH)
    stretches = [ids[at : at + _STRETCH] for at in (*range(0, last, _STRETCH // 2), last)]
    return min(sum(distinct([stretch], n) for n in (1, 2, 3)) / 3 for stretch in stretches)


def _scores(row: Row, attribute: float, fluency_weight: float) -> dict[str, float]:
    fluency = statistics.fmean([token.log_prob for token in row.draft.text_tokens] or [0.0])
    total, varied = attribute + fluency_weight * fluency, diversity(row.draft.token_ids)
    return {"total": total, "attribute": attribute, "fluency": fluency, "diversity": varied}
