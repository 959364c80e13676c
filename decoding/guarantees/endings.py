"""Where a text may end: not before `min_length`, and with `whole_sentences` only at the end of a sentence."""

import re
from collections.abc import Callable

import numpy as np

from decoding.engine.draft import Draft
from decoding.guarantees.rule import Fits, Redo, Rule

# The text ends at the first full sentence in its closing stretch: this share of the length,
_CLOSING_SHARE = 0.4
_LONGEST_CLOSING = 40  # or this many tokens.
_CONTEXT = 24  # Characters that decide whether a full stop ends a sentence.

_SENTENCE_END = re.compile(r"""[.!?…。！？]["'”’»)\]」]*\s*\Z""")
_UNSPACED_END = re.compile(r"[。！？」]\Z")
_ABBREVIATION = re.compile(
    r"(?:\b(?:mrs?|ms|dr|st|mt|prof|gen|col|lt|sgt|capt|rev|sen|rep|gov|jr|sr|vs|inc|(?-i:No|[A-HJ-Z]))"
    r"|\b[a-z] ?\. ?[a-z]|\n\d+) ?\.\s*\Z",
    re.IGNORECASE,
)


def ends_a_sentence(text: str) -> bool:
    return bool(_SENTENCE_END.search(text)) and not _ABBREVIATION.search(text)


class MinLength(Rule):
    """Neither the end token nor a stop string may end the text before it has `min_length` tokens."""

    def is_watching(self) -> bool:
        return len(self.draft) < self.draft.settings.min_length

    def objection(self) -> Redo | None:
        draft = self.draft
        if draft.finish_reason and len(draft.text_tokens) < draft.settings.min_length:
            return Redo(keep=len(draft) - 1, avoid=True)
        return None


class WholeSentences(Rule):
    """If no sentence ends in the closing stretch, a full stop goes where the model most expected one."""

    def __init__(self, draft: Draft, fits: Fits, tokens_needed: Callable[[], float]) -> None:
        super().__init__(draft)
        self._fits, self._tokens_needed = fits, tokens_needed
        length = draft.settings.length
        self._closing_start = length - max(1, min(_LONGEST_CLOSING, round(_CLOSING_SHARE * length)))
        self._full_stop = draft.tokenizer.encode_within(".")[-1]
        self._chances: dict[int, float] = {}  # A full stop's log-probability after so many tokens.
        self._dictated_at: int | None = None

    def objection(self) -> Redo | None:
        draft = self.draft
        if draft.finish_reason == "end" and not self._sentence_ends_after(len(draft)):
            return Redo(keep=len(draft) - 1, avoid=True)
        return None

    def proposal(self, log_probs_V: np.ndarray) -> Redo | None:
        draft, before = self.draft, len(self.draft) - 1
        if self._dictated_at == before:
            return Redo(keep=len(draft), finish_reason="sentence")
        if draft.finish_reason in ("end", "stop") or before < self._closing_start:
            return None
        if before >= max(1, draft.settings.min_length, self._tokens_needed()) and self._new_sentence_at(
            before
        ):
            return Redo(keep=before, finish_reason="sentence")

        if before >= max(draft.settings.min_length - 1, self._tokens_needed()):
            self._note_chance(before, float(log_probs_V[self._full_stop]))
        if draft.finish_reason != "length":
            return None
        if self._sentence_ends_after(len(draft)):
            return Redo(keep=len(draft), finish_reason="sentence")
        if not self._chances:
            return Redo(keep=before - 1, avoid=True)
        self._dictated_at = self._best_place()
        return Redo(keep=self._dictated_at, dictate=[self._full_stop])

    def firm_tokens(self) -> int:
        count = len(self.draft)
        if self._chances:
            return self._best_place()
        return count if count < self._closing_start else max(0, count - 1)

    def forget(self, keep: int) -> None:
        self._chances = {count: chance for count, chance in self._chances.items() if count <= keep}
        self._dictated_at = None

    def _note_chance(self, count: int, log_prob: float) -> None:
        with_full_stop = self.draft.before(self.draft.size_after(count), _CONTEXT) + "."
        if ends_a_sentence(with_full_stop) and self._fits(count, [self._full_stop]):
            self._chances[count] = log_prob

    def _best_place(self) -> int:
        return max(self._chances, key=self._chances.__getitem__)

    def _sentence_ends_after(self, count: int) -> bool:
        return ends_a_sentence(self.draft.before(self.draft.size_after(count), _CONTEXT))

    def _new_sentence_at(self, count: int) -> bool:
        """Only the next token tells: it might be a closing quote, the 5 of 3.5, or a word in lower case."""
        draft, position = self.draft, self.draft.size_after(count)
        earlier, following = draft.before(position, _CONTEXT), draft.text[position:]
        if not following or not ends_a_sentence(earlier):
            return False
        if _UNSPACED_END.search(earlier):
            return following[0].isalnum() or following[0].isspace()
        has_capitals = draft.text != draft.text.lower()  # GPT-1 has none.
        goes_on = has_capitals and following.lstrip(" ")[:1].islower()
        return following[0].isspace() and not goes_on
