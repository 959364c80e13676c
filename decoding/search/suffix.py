"""A passage that text follows: a search by sentences, which also weighs how well each leads into that text.

`guarantees/suffix.py` makes every candidate join cleanly, so this only has to choose.
"""

import numpy as np

from decoding.engine.row import Row
from decoding.guarantees.joins import gap, opens_a_sentence
from decoding.guarantees.suffix import suffix_ids
from decoding.search.search import Waits
from decoding.search.sentences import Sentences

_SCORED_TOKENS = 12  # Of the suffix.
_LEAD_IN = 1.0  # The worth of the suffix's mean log-probability after a candidate.


class TowardSuffix(Sentences):
    def score(self, candidates: list[Row]) -> Waits[np.ndarray]:
        """Those that the suffix could follow are compared with each other. The rest gain or lose nothing."""
        scores_N = yield from super().score(candidates)
        ids = suffix_ids(candidates[0].draft, min(_SCORED_TOKENS, self.job.window // 4))
        is_after_any = opens_a_sentence(self.job.settings.suffix)
        numbers = [n for n, row in enumerate(candidates) if is_after_any or row.draft.finish_reason]
        if ids and len(numbers) > 1:
            readings = [_without_end_token(candidates[number]).scoring(ids) for number in numbers]
            yield readings
            lead_ins = np.array([reading.log_prob / len(ids) for reading in readings])
            scores_N[numbers] += _LEAD_IN * (lead_ins - lead_ins.mean())
        return scores_N

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        """A finished passage ends with the space that the suffix lacks, and with no other."""
        (best,) = yield from super().keep(candidates)
        draft = best.draft
        if draft.finish_reason:
            size = max(len(draft.text.rstrip()), draft.size_after(best.rules.kept_tokens()))
            draft.text = draft.text[:size] + gap(draft.text[:size], self.job.settings.suffix)
        return [best]


def _without_end_token(row: Row) -> Row:
    return row.fork(keep=len(row.draft.text_tokens))
