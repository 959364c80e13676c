"""Beam search: the continuations with the highest mean log-probability a token."""

from collections.abc import Iterator

import numpy as np

from decoding.engine import penalties, step
from decoding.engine.draft import Token
from decoding.engine.row import Row
from decoding.search.search import Search, Waits

_SPARE_CANDIDATES = 256  # For each beam, where guarantees may rule out its best next tokens.
_BAN_CONTEXT = 200  # Characters.


class Beams(Search):
    def begin(self) -> Row:
        root = super().begin()
        root.draws = False
        self._totals = {root: 0.0}  # Summed log-probabilities, after the penalties.
        self._finished: list[Row] = []
        return root

    def propose(self, rows: list[Row]) -> Waits[list[Row]]:
        """The best that go on, as many as there are beams, and those among the best that have finished."""
        yield rows
        width, found = self.job.settings.beams, []
        is_last_step = len(rows[0].draft) + 1 == rows[0].draft.settings.length
        rank = live = in_doubt = 0
        for child in self._children(rows):
            if not child.draft.finish_reason and child.rules.is_banned(child.draft.text[-_BAN_CONTEXT:]):
                # It ends in a banned word, and will most likely die. Such beams must not crowd out the rest.
                in_doubt += 1
                if in_doubt > width // 2:
                    continue
            if not child.draft.finish_reason or rank < width:
                found.append(child)
            rank, live = rank + 1, live + (not child.draft.finish_reason)
            if live == width or (is_last_step and rank == width):
                break
        return found

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        yield ()
        width = self.job.settings.beams
        live = [row for row in candidates if not row.draft.finish_reason]
        ended = [row for row in candidates if row.draft.finish_reason]
        self._finished = sorted(self._finished + ended, key=lambda row: -self._mean(row))[:width]
        self._totals = {row: self._totals[row] for row in live + self._finished}
        if live and (len(self._finished) < width or self._mean(self._finished[-1]) < self._mean(live[0])):
            return live
        if not self._finished:
            raise ValueError("no beam could keep to the guarantees; try more beams, or sample")
        finished, self._finished, self._totals = self._finished, [], {}  # Or their pages would stay taken.
        return finished

    def firm_tokens(self) -> int:
        return 0

    def _children(self, rows: list[Row]) -> Iterator[Row]:
        """Each row with each of its likeliest next tokens that no rule objects to, the best first."""
        count = 2 * self.job.settings.beams + _SPARE_CANDIDATES
        steps = []
        for row in rows:
            assert row.logits_V is not None
            log_probs_V = penalties.log_softmax(row.logits_V)
            scores_V = step.restricted(row, log_probs_V)
            for token in np.sort(np.argpartition(-scores_V, min(count, len(scores_V) - 1))[:count]).tolist():
                steps.append((self._totals[row] + float(scores_V[token]), row, token, log_probs_V[token]))
        for total, row, token, log_prob in sorted(steps, key=lambda each: -each[0]):
            if total == -np.inf:
                return
            child = row.fork()
            child.add(Token(token, float(log_prob)))
            if not child.rules.objects():
                self._totals[child] = total
                yield child

    def _mean(self, row: Row) -> float:
        return self._totals[row] / len(row.draft)
