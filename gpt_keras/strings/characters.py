"""What the `tokenizers` library holds true of each character, found by asking it.

Python, TensorFlow and the library each follow another version of Unicode, and so disagree on new characters.
"""

import functools
import itertools
import sys
import unicodedata
from collections.abc import Iterable

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

_PLANE = 0x10000
_PLANES_IN_USE = (0, 1, 2, 3, 14)  # The rest are empty or private: no letter, digit, space or mark is there.
_FENCE = "0"  # No normalizer changes it, makes it or joins it to a neighbour.


@functools.cache
def regex_class(name: str) -> str:
    r"""A class such as \p{L}, as the ranges to put between the brackets of a regular expression."""
    return _as_ranges(normalizers.Replace(Regex(f"[^{name}]+"), "").normalize_str(_in_use()))


@functools.cache
def digits() -> str:
    """The ranges that the library's Digits sets apart."""
    runs = pre_tokenizers.Digits().pre_tokenize_str(_in_use())
    return _as_ranges("".join(run for run, _ in runs[1::2]))


@functools.cache
def bert_spaces_and_punctuation() -> tuple[str, str]:
    """The ranges that BERT's pre-tokenizer drops, and those that it makes words of their own."""
    # Between two letters, only punctuation ends up alone. Letters themselves need no asking.
    asked = [character for character in _in_planes((0, 1)) if not character.isalpha()]
    words = [
        word for word, _ in pre_tokenizers.BertPreTokenizer().pre_tokenize_str("a".join(["", *asked, ""]))
    ]
    spaces = set(asked).difference("".join(words))
    return _as_ranges(spaces), _as_ranges(word for word in words if len(word) == 1 and word != "a")


def changes(normalizer: normalizers.Normalizer, private_planes_too: bool = False) -> dict[str, str]:
    """What each character becomes when it stands alone, if that is anything else."""
    planes = (*_PLANES_IN_USE, 15, 16) if private_planes_too else _PLANES_IN_USE
    asked = _in_planes(planes).replace(_FENCE, "")
    answers = normalizer.normalize_str(_FENCE.join(asked)).split(_FENCE)
    return {before: after for before, after in zip(asked, answers, strict=True) if before != after}


@functools.cache
def decompositions() -> dict[str, str]:
    return changes(normalizers.NFD())


@functools.cache
def compositions() -> dict[tuple[str, str], str]:
    """The pairs that NFC joins into one character."""
    nfc = normalizers.NFC().normalize_str
    return {
        (nfc(parts[:-1]), parts[-1]): whole
        for whole, parts in decompositions().items()
        if nfc(whole) == whole
    }


@functools.cache
def combining_classes() -> dict[str, int]:
    """For each mark that NFD sorts, a number from 1 up that gives the same order."""
    nfd = normalizers.NFD().normalize_str
    highest, lowest = "\u0345", "\u0334"  # These two change places unless a starter stands between them.
    possible = (mark for mark in _in_planes((0, 1)) if unicodedata.category(mark) in ("Mn", "Mc", "Cn"))
    marks = [mark for mark in possible if nfd(mark) == mark and nfd(highest + mark + lowest)[0] != highest]
    ordered = nfd("".join(marks))
    rises = (nfd(later + earlier) != later + earlier for earlier, later in itertools.pairwise(ordered))
    return dict(zip(ordered, itertools.accumulate(rises, initial=1), strict=True))


def _in_use() -> str:
    return _in_planes(_PLANES_IN_USE)


def _in_planes(planes: Iterable[int]) -> str:
    points = np.arange(sys.maxunicode + 1, dtype="<u4")
    is_surrogate = (points >= 0xD800) & (points <= 0xDFFF)
    return points[np.isin(points // _PLANE, list(planes)) & ~is_surrogate].tobytes().decode("utf-32-le")


def _as_ranges(members: Iterable[str]) -> str:
    points = np.unique(np.frombuffer("".join(members).encode("utf-32-le"), "<u4"))
    runs = np.split(points, np.flatnonzero(np.diff(points) > 1) + 1)
    return "".join(rf"\x{{{run[0]:X}}}-\x{{{run[-1]:X}}}" for run in runs)
