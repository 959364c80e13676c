"""Finding words and phrases in text."""

import bisect
import functools
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

import regex

from gpt_keras_common.text import UNSPACED

# What a word is made of. Accents and vowel signs are marks: they belong to the letter before them.
# In a script without spaces, each character counts as a word. U+02BC is an apostrophe, filed as a letter.
_LETTER = rf"[[\p{{L}}\p{{Nd}}]--[{UNSPACED}\p{{Hangul}}\u02bc]]"
_MARK = rf"[[\p{{Mn}}\p{{Mc}}]--[{UNSPACED}\p{{Variation_Selector}}]]"
_LETTER_OR_MARK = f"[{_LETTER}{_MARK}]"
_NOT_INSIDE_A_WORD = f"(?!(?<={_LETTER}{_MARK}*){_LETTER_OR_MARK})"
# Korean has spaces, but its endings are written onto the word. So a word may end anywhere in a run of Hangul.
_NOT_INSIDE_HANGUL = r"(?!(?<=\p{Hangul})\p{Hangul})"
_PART = rf"(?P<word>{_LETTER}{_LETTER_OR_MARK}*)|\p{{Hangul}}+|\S"  # A word, or any other sign.
_PARTS = regex.compile(_PART, regex.V1)
_PARTS_BACKWARD = regex.compile(_PART, regex.V1 | regex.REVERSE)
_ENDS_IN_HANGUL = regex.compile(r"\p{Hangul}\Z")
_LAST_STAR = regex.compile(rf"(?<=[\w{UNSPACED}])\*\Z")
_PLAIN = str.maketrans({"‘": "'", "’": "'", "ʼ": "'", "“": '"', "”": '"', "‐": "-", "ı": "i"})


def whole_words(phrases: Iterable[str], flags: int = 0) -> regex.Pattern[str]:
    """Finds the phrases where they are not part of a longer word, the longest first."""
    choices = "|".join(map(regex.escape, sorted(phrases, key=len, reverse=True)))
    pattern = f"{_NOT_INSIDE_A_WORD}{_NOT_INSIDE_HANGUL}(?:{choices})"
    return regex.compile(pattern + _NOT_INSIDE_A_WORD, regex.V1 | flags)


def folded(text: str) -> str:
    """One spelling for every letter case, kind of quote and spacing: "don ' t go" for "Don’t  GO"."""
    return " ".join(_folded_part(part[0]) for part in _PARTS.finditer(text))


@functools.lru_cache(maxsize=4096)
def _folded_part(part: str) -> str:
    """Text is split before it is folded, or the "™" after a name would become two more of its letters."""
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", part).casefold())
    plain = plain.translate(_PLAIN).replace("i\u0307", "i")  # Turkish has an i with a dot, and one without.
    return " ".join(piece[0] for piece in _PARTS.finditer(plain)) or part


class PhraseSet:
    """Finds phrases at the end of a growing text, in a time that does not depend on how many there are.

    They match as whole words, however they are `folded`. A last star stands for the rest of a word.
    """

    def __init__(self, phrases: Iterable[str]) -> None:
        self._whole: set[str] = set()
        self._stems: set[str] = set()
        for phrase in map(str.strip, phrases):
            if phrase.endswith("\\*"):
                self._whole.add(folded(phrase[:-2] + "*"))
            elif _LAST_STAR.search(phrase) or _ENDS_IN_HANGUL.search(phrase):
                self._stems.add(folded(phrase.removesuffix("*")))
            else:
                self._whole.add(folded(phrase))
        self._sorted = sorted(self._whole | self._stems)
        self._stem_sizes = {len(stem) for stem in self._stems}
        self._most_parts = max((phrase.count(" ") + 1 for phrase in self._sorted), default=1)

    def find(self, text: str, since: int = 0, may_grow: bool = False) -> tuple[int, int] | None:
        """The span of the first phrase that ends at `since` or later.

        If the text `may_grow`, a word at its very end does not count yet: "war" may become "warm".
        """
        parts = self._last_parts(text, since)
        for count, last in enumerate(parts, start=1):
            if last.end() < since:
                continue
            is_open = may_grow and last["word"] and last.end() == len(text)
            for start, phrase in self._tails(parts[:count]):
                if (phrase in self._whole and not is_open) or self._has_stem(phrase):
                    return start, last.end()
        return None

    def find_begun(self, text: str) -> int:
        """Where the earliest phrase starts that the end of the text may be on its way to, or `len(text)`."""
        starts = [
            start for start, tail in self._tails(self._last_parts(text, len(text))) if self._begins(tail)
        ]
        return min(starts, default=len(text))

    def _last_parts(self, text: str, since: int) -> list[regex.Match[str]]:
        """The parts that end at `since` or later, and as many before them as a phrase can have."""
        parts, earlier = [], 0
        for part in _PARTS_BACKWARD.finditer(text):
            parts.append(part)
            earlier += part.start() < since
            if earlier == self._most_parts:
                break
        return parts[::-1]

    def _tails(self, parts: Sequence[regex.Match[str]]) -> Iterator[tuple[int, str]]:
        """The last part, the last two and so on: where they start, and their folded text."""
        tail = ""
        for part in reversed(parts[-self._most_parts :]):
            tail = f"{_folded_part(part[0])} {tail}".rstrip()
            yield part.start(), tail

    def _has_stem(self, phrase: str) -> bool:
        last_word = phrase.rfind(" ") + 1
        return any(phrase[:size] in self._stems for size in self._stem_sizes if size > last_word)

    def _begins(self, tail: str) -> bool:
        place = bisect.bisect_left(self._sorted, tail)
        return place < len(self._sorted) and self._sorted[place].startswith(tail)
