"""The text ends at the end of a sentence.

It stops at the first one in its closing stretch. If there is none, it is cut and closed where the model most
expected a sentence to end, with the mark that it expected there.
"""

import functools
from typing import TYPE_CHECKING, NamedTuple

from decoding.guarantees.rule import LogProb, Redo, Rule
from decoding.guarantees.sentences import CONTEXT, ends_a_sentence, starts_a_sentence
from gpt_keras.tokenizers import Tokenizer

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

_CLOSING_SHARE = 0.4  # The closing stretch is this share of the length,
_LONGEST_CLOSING = 40  # or this many tokens.
_MARKS = (".", "?", "!", '."', '?"', '!"', ".”", "?”", "!”", ".)", "。", "？", "！")


class _Cut(NamedTuple):
    log_prob: float
    keep: int
    mark: int


class WholeSentences(Rule):
    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        self._closing_start = closing_start(self.draft.settings.length)
        self._cuts: tuple[_Cut, ...] = ()  # Each is better than the one before it.
        self._is_closing = False

    def objection(self) -> Redo | None:
        draft = self.draft
        if draft.finish_reason == "end" and not ends_a_sentence(self._text_up_to(len(draft))):
            return Redo(keep=len(draft) - 1, avoid=True)
        return None

    def proposal(self, log_prob: LogProb) -> Redo | None:
        draft, before = self.draft, len(self.draft) - 1
        if self._is_closing:
            return Redo(keep=len(draft), finish_reason="length", cut_short=True)
        if draft.finish_reason in ("end", "stop") or before < self._closing_start:
            return None
        earlier, newest = self._text_up_to(before), draft.text[draft.size_after(before) :]
        if before >= max(1, self.rules.fewest_tokens()) and starts_a_sentence(earlier, newest):
            return Redo(keep=before, finish_reason="sentence", cut_short=True)
        if before >= self.rules.fewest_tokens(to_add=1):
            self._note_cut(before, log_prob)
        if draft.finish_reason != "length":
            return None
        if ends_a_sentence(earlier + newest) and len(draft) >= self.rules.fewest_tokens():
            return Redo(keep=len(draft), finish_reason="sentence", cut_short=True)
        if not self._cuts:
            return Redo(keep=before - 1, avoid=True)
        self._is_closing = True
        return Redo(keep=self._cuts[-1].keep, dictate=[self._cuts[-1].mark])

    def firm_tokens(self, count: int) -> int:
        if self._cuts:
            return min(count, self._cuts[-1].keep)
        # One token stays in reach, in case no mark can follow it.
        return count if len(self.draft) < self._closing_start else min(count, max(0, len(self.draft) - 1))

    def forget(self, keep: int) -> None:
        self._cuts = tuple(cut for cut in self._cuts if self.rules.kept_tokens() <= cut.keep <= keep)
        self._is_closing = False

    def _note_cut(self, keep: int, log_prob: LogProb) -> None:
        """Remember the likeliest mark that can stand after `keep` tokens, if no earlier cut is better."""
        marks = _marks(self.draft.tokenizer)
        for mark in sorted(marks, key=log_prob, reverse=True):
            if self._cuts and log_prob(mark) <= self._cuts[-1].log_prob:
                return
            if ends_a_sentence(self._text_up_to(keep) + marks[mark]) and self.rules.fits(keep, [mark]):
                self._cuts += (_Cut(log_prob(mark), keep, mark),)
                return

    def _text_up_to(self, count: int) -> str:
        return self.draft.before(self.draft.size_after(count), CONTEXT)


def closing_start(length: int) -> int:
    """How many tokens come before the closing stretch."""
    return length - max(1, min(_LONGEST_CLOSING, round(_CLOSING_SHARE * length)))


@functools.lru_cache(maxsize=4)
def _marks(tokenizer: Tokenizer) -> dict[int, str]:
    """Those that are one token, by their ids."""
    encoded = {mark: tokenizer.encode_within(mark) for mark in _MARKS}
    return {ids[0]: mark for mark, ids in encoded.items() if tokenizer.decode(ids[:1]) == mark}
