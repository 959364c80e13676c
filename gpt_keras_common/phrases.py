"""Finding words and phrases in text."""

import re
import unicodedata
from collections.abc import Iterable

from gpt_keras_common.text import UNSPACED

# A letter or digit of a script that has spaces between its words.
_SPACED_LETTER = rf"[^\W_{UNSPACED}]"
# Korean has spaces, but its endings are written onto the word.
_HANGUL = "[\uac00-\ud7af]"
_NOT_INSIDE_A_WORD = rf"(?!(?<={_SPACED_LETTER}){_SPACED_LETTER})"
_PLAIN_MARKS = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"'})


def whole_words(phrases: Iterable[str], flags: int = 0) -> re.Pattern[str]:
    """Finds the phrases where they are not part of a longer word, the longest first."""
    choices = "|".join(map(re.escape, sorted(phrases, key=len, reverse=True)))
    return re.compile(rf"{_NOT_INSIDE_A_WORD}(?:{choices})(?:{_NOT_INSIDE_A_WORD}|(?<={_HANGUL}))", flags)


def folded(text: str) -> str:
    """One spelling for every letter case, kind of quote and run of white space."""
    plain = unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN_MARKS)
    spaced_once = re.sub(r"\s+", " ", plain)
    return re.sub(r" ?(['-]) ?", r"\1", spaced_once)  # GPT-1 writes "don ' t" and "well - known".
