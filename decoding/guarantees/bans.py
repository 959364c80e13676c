"""Words and phrases that never appear.

A text that ends in "war" may be on its way to "warm", so that token is only in doubt. If what follows ends
the word, both are taken back. So longer words keep the chance that the model gives them.
"""

import functools
import re

import numpy as np

from decoding.engine.draft import Draft
from decoding.guarantees.checks import MAX_PHRASE_CHARACTERS
from decoding.guarantees.healing import spellings
from decoding.guarantees.rule import Redo, Rule
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.phrases import folded, whole_words

_CONTEXT = 2 * MAX_PHRASE_CHARACTERS  # How far back a phrase may have begun, with room for runs of spaces.
_PART = re.compile(r"[a-z0-9]+|.", re.DOTALL)


class Bans(Rule):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._pattern, self._longest = _pattern(draft.settings.bans)

    def objection(self) -> Redo | None:
        draft = self.draft
        if draft.finish_reason == "stop":
            # The cut may leave a longer word's banned beginning. Only what came before it was ever in doubt.
            uncut = draft.branch()
            uncut.take_back(len(draft) - 1)
            clear = Bans(uncut).firm_tokens()
            start = min(draft.size_after(clear), max(0, len(draft.text) - 1))
        else:
            clear = self._tokens_before_doubt(len(draft) - 1)
            start = draft.size_after(clear)
        following = self._characters_after_bans(start, len(draft.text))
        if any(following) or (following and draft.finish_reason):
            return Redo(keep=clear, avoid=True)
        return None

    def alarms(self) -> np.ndarray | None:
        draft = self.draft
        if draft.settings.stops or self.firm_tokens() < len(draft):
            return None
        return _may_end_a_ban(draft.tokenizer, draft.settings.bans)

    def firm_tokens(self) -> int:
        return self._tokens_before_doubt(len(self.draft))

    def _tokens_before_doubt(self, count: int) -> int:
        """`count`, or fewer if the text of that many tokens ends in a banned word."""
        while count > 0 and self._ends_in_a_ban(self.draft.size_after(count)):
            count -= 1
        return count

    def _ends_in_a_ban(self, position: int) -> bool:
        return 0 in self._characters_after_bans(max(0, position - 1), position)

    def _characters_after_bans(self, start: int, stop: int) -> list[int]:
        """For each banned phrase that ends within `text[start:stop]`, how many characters follow it there."""
        text = self.draft.text
        # A phrase may begin in the prompt. And the text must be clean when it is read without the prompt too.
        contexts = {self.draft.before(start, _CONTEXT), text[max(0, start - _CONTEXT) : start]}
        following = []
        for context in contexts:
            whole, old_size = folded(context + text[start:stop]), len(folded(context).rstrip())
            matches = self._pattern.finditer(whole, max(0, old_size - self._longest))
            ends = [match.end(1) for match in matches]
            following += [len(whole) - end for end in ends if end > old_size]
        return following


@functools.lru_cache(maxsize=8)
def _pattern(bans: tuple[str, ...]) -> tuple[re.Pattern[str], int]:
    """What finds the bans in folded text, and the longest one's size. A look-ahead finds overlapping ones."""
    phrases = [folded(phrase) for phrase in bans]
    return re.compile(f"(?=({whole_words(phrases).pattern}))"), max(map(len, phrases))


@functools.lru_cache(maxsize=8)
def _may_end_a_ban(tokenizer: Tokenizer, bans: tuple[str, ...]) -> np.ndarray:
    """A mask with every token in which a ban can end, and some more. Only speed depends on it."""
    last_parts = {_PART.findall(folded(phrase))[-1] for phrase in bans}
    endings = {part[start:] for part in last_parts for start in range(len(part))}

    def may_end(spelled: bytes) -> bool:
        if not spelled.isascii():
            return True
        parts = _PART.findall(spelled.decode().lower())
        goes_on_a_word = spelled[:1].isalnum()
        return not last_parts.isdisjoint(parts) or (goes_on_a_word and parts[0] in endings)

    return np.array([may_end(spelled) for spelled in spellings(tokenizer)])
