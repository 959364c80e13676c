"""Words and phrases that never appear.

A text that ends in "war" may be on its way to "warm", so that token is only in doubt. If what follows ends
the word, the whole word is taken back. So longer words keep the chance that the model gives them, and a ban
on "don't" leaves no "don".
"""

import weakref
from typing import TYPE_CHECKING

from decoding.guarantees.checks import MAX_PHRASE_CHARACTERS
from decoding.guarantees.rule import Redo, Rule
from decoding.guarantees.suffix import copies
from gpt_keras_common.phrases import PhraseSet

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

_CONTEXT = 4 * MAX_PHRASE_CHARACTERS  # How far back a phrase may have begun, with room for runs of spaces.
# A list is prepared once, and kept for as long as any row uses it.
_in_use: "weakref.WeakValueDictionary[tuple[str, ...], PhraseSet]" = weakref.WeakValueDictionary()


class Bans(Rule):
    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        bans = self.draft.settings.ban + copies(self.draft)
        self.phrases = _in_use.get(bans) or _in_use.setdefault(bans, PhraseSet(bans))

    def objection(self) -> Redo | None:
        draft = self.draft
        since = max(1, draft.size_after(len(draft) - 1))
        for text, offset in self._readings(since, len(draft.text)):
            if span := self.phrases.find(text, since - offset, may_grow=not draft.finish_reason):
                start, end = span
                word = draft.tokens_before(offset + max(start, _last_word(text, end)))
                # A stop string can cut "warm" to "war". Then it is the stop string that cannot stand.
                is_cut = draft.finish_reason == "stop"
                latest = len(draft) - 1 if is_cut else draft.tokens_before(offset + end - 1)
                return Redo(keep=min(max(word, self.rules.kept_tokens()), latest), avoid=True)
        return None

    def firm_tokens(self, count: int) -> int:
        size = self.draft.size_after(count)
        doubts = [
            offset + max(self.phrases.find_begun(text), _last_word(text, len(text)))
            for text, offset in self._readings(size, size)
        ]
        return min(count, self.draft.tokens_before(min(doubts)))

    def _readings(self, since: int, end: int) -> list[tuple[str, int]]:
        """The text that leads up to `end`, and the position of its first character.

        A phrase may begin in the prompt. But where a word runs on from the prompt, as in "pre" and "war",
        the text must be clean when it is read without the prompt too.
        """
        text = self.draft.before(end, end - since + _CONTEXT)
        offset = end - len(text)
        if offset < 0 and " " not in text[-offset - 1 : -offset + 1]:
            return [(text, offset), (text[-offset:], 0)]
        return [(text, offset)]


def _last_word(text: str, end: int) -> int:
    """The position after the last white space before `end`."""
    return end if not end or text[end - 1].isspace() else end - len(text[:end].rsplit(maxsplit=1)[-1])
