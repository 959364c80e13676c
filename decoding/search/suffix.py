"""A passage that text follows: a search by sentences, which ends where that text can go on from it."""

import math
from collections.abc import Sequence

import numpy as np
import regex

from decoding.engine import penalties
from decoding.engine.reading import Reading
from decoding.engine.row import Row
from decoding.guarantees.sentences import CONTEXT, ends_a_sentence
from decoding.search.search import Waits
from decoding.search.sentences import Sentences

_SCORED_TOKENS = 12  # Of the suffix.
_LEAD_IN = 1.0  # The worth of the suffix's mean log-probability after a candidate.
_COPIED_WORDS = 4  # A candidate that has so many words in a row from either side is not kept.
_CUTS = 2  # A candidate is tried at this many of its likeliest last places.
_ROOM = 12  # With fewer tokens left than this, no further sentence is begun.

_WORD = regex.compile(r"\w+")
_OPENS_A_SENTENCE = regex.compile(r"""\s*\n|\s*["“‘'(\[*_]*[\p{Lu}\p{Lo}\d]""")
_MARK = regex.compile(r"[.,;:!?…)\]”’—-]|'s\b")


class TowardSuffix(Sentences):
    """The passage ends as the suffix needs: with a sentence if that begins one, and otherwise with a word."""

    def begin(self) -> Row:
        root, suffix, tokenizer = super().begin(), self.job.settings.suffix, self.job.model.tokenizer
        self._opens_a_sentence = bool(_OPENS_A_SENTENCE.match(suffix)) and not regex.match(r"\s*I\b", suffix)
        self._opens_a_sentence |= not suffix.strip() or (
            bool(_OPENS_A_SENTENCE.match(suffix)) and ends_a_sentence(self.opening.prompt)
        )
        # The passage brings the space that a suffix which begins with a word lacks.
        self._gap = (
            "" if suffix[0].isspace() or _MARK.match(suffix) or regex.match(r"\p{Han}", suffix) else " "
        )
        most = min(_SCORED_TOKENS, self.job.window // 4)
        self._suffix_ids = tokenizer.encode_within(self._gap + suffix[: 16 * _SCORED_TOKENS])[:most]
        self._chances: dict[tuple[int, ...], float] = {}  # The suffix's first token's, after these new ids.
        return root

    def keep(self, candidates: list[Row]) -> Waits[list[Row]]:
        """Go on with the best sentence if there is room for another. Otherwise end with the best lead-in."""
        settings = self.kept[0].draft.settings
        fresh = [row for row in candidates if not self._copies(row)] or candidates
        going_on = [
            row
            for row in fresh
            if not row.draft.finish_reason
            and (settings.length - len(row.draft) >= _ROOM or len(row.draft) < row.rules.fewest_tokens())
            and not self.is_unfinished(row)
        ]
        endings = [ending for row in fresh for ending in self._endings(row)]
        is_last = len(going_on) * 2 < len(fresh) or (not self._opens_a_sentence and self._is_inside())
        if not (is_last and endings):
            if len(self.kept[0].draft) and not going_on and (ending := self._ending(self.kept[0], None)):
                return [self._closed(ending)]
            (best,) = yield from super().keep(going_on or fresh)
            return [self._closed(best) if best.draft.finish_reason else best]

        scores = yield from self.score(endings)
        leads = [self._lead_in(row) for row in endings]
        yield leads
        scores += _LEAD_IN * np.array([lead.log_prob / max(1, lead.scored) for lead in leads])
        best, *others = [endings[number] for number in np.argsort(-scores, kind="stable")]
        return [self._closed(self.kept_of(best, others))]

    def is_unfinished(self, row: Row) -> bool:
        is_an_ending = row.draft.finish_reason == "sentence"
        return not is_an_ending and super().is_unfinished(row)

    def _invite(self, row: Row, logits_V: np.ndarray) -> np.ndarray:
        if self._suffix_ids and not self._opens_a_sentence:
            chance = float(penalties.log_softmax(logits_V)[self._suffix_ids[0]])
            self._chances[tuple(row.draft.token_ids)] = chance
        logits_V = super()._invite(row, logits_V).copy()
        logits_V[list(row.draft.tokenizer.end_ids)] -= 100  # More text is known to follow.
        return logits_V

    def _is_inside(self) -> bool:
        """Whether the gap lies inside one sentence, so that the passage should not end that sentence."""
        return not len(self.kept[0].draft) and not ends_a_sentence(self.opening.prompt or ".")

    def _endings(self, row: Row) -> list[Row]:
        counts: Sequence[int] = range(len(self.kept[0].draft) + 1, len(row.draft.text_tokens) + 1)
        if self._opens_a_sentence:
            counts = counts[::-1]
        else:
            ids = row.draft.token_ids
            counts = sorted(counts, key=lambda count: -self._chances.get(tuple(ids[:count]), -math.inf))
        found = (ending for count in counts if (ending := self._ending(row, count)))
        return [
            ending for ending, _ in zip(found, range(1 if self._opens_a_sentence else _CUTS), strict=False)
        ]

    def _ending(self, row: Row, count: int | None) -> Row | None:
        """The row cut to so many tokens, if the suffix can follow them and every guarantee holds."""
        draft = row.draft
        count = len(draft.text_tokens) if count is None else count
        size = draft.size_after(count)
        text, following = draft.before(size, CONTEXT), draft.text[size:]
        if self._opens_a_sentence:
            joins = ends_a_sentence(text) and not text[-1].isspace() and following[:1] not in ('"', "”")
        else:
            takes_a_comma = not _MARK.match(self.job.settings.suffix.lstrip())
            joins = (text[-1:].isalnum() and not regex.match(r"[\w'’]", following)) or (
                takes_a_comma and text[-1:] == ","
            )
            joins &= (
                _WORD.findall(text.lower())[-1:]
                != _WORD.findall(self.job.settings.suffix[:CONTEXT].lower())[:1]
            )
        if not joins or count < row.rules.fewest_tokens() or not row.rules.fits(count, []):
            return None
        ending = row.fork(keep=count)
        ending.draft.finish_reason = "sentence"
        return ending

    def _lead_in(self, row: Row) -> Reading:
        ids = row.in_view()
        fits = len(ids) + len(self._suffix_ids) <= self.job.model.config.context
        ids = ids if fits else ids[:1] + ids[1 + len(self._suffix_ids) :]
        lead = Reading(ids + self._suffix_ids, row.memories[0] if fits else None, len(self._suffix_ids))
        lead.is_kept = False
        return lead

    def _copies(self, row: Row) -> bool:
        def runs(text: str) -> set[tuple[str, ...]]:
            words = _WORD.findall(text.lower())
            return set(zip(*(words[skip:] for skip in range(_COPIED_WORDS)), strict=False))

        sides = runs(self.opening.prompt[-2000:]) | runs(self.job.settings.suffix[:2000])
        return bool(runs(row.draft.text[len(self.kept[0].draft.text) :]) & sides)

    def _closed(self, row: Row) -> Row:
        if not row.draft.text[-1:].isspace():
            row.draft.text += self._gap
        return row
