"""Word lists: the shipped ones by name, and users' files."""

import os
import re
import statistics
import unicodedata
import warnings
from collections.abc import Iterable
from pathlib import Path

from gpt_keras_common.lists import MAX_PHRASE_FILE_BYTES, read_phrases, without_bullet
from gpt_keras_common.phrases import whole_words
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS
from gpt_keras_common.text import UNSPACED, decode_text, first_few, kind_of, read_bytes

MAX_ENTRIES = 5000
MAX_ENTRY_CHARACTERS = 60
_FOLDER = Path(__file__).parent / "assets" / "words"

_LINKING_WORDS = {"a", "an", "the", "of", "and", "in", "on", "to", "for", "at", "with", "is"}
_NAMES_A_LIST = re.compile(r"\b(?:words|keywords|names|terms|phrases|list)\b", re.IGNORECASE)
_WEIGHT = re.compile(r"(?:: ?| )\d*\.?\d+\Z")


def shipped() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.txt"))


def read_bag(name_or_path: str | os.PathLike[str]) -> list[str]:
    """The entries of a shipped bag, or of a file in any form that `read_phrases` takes."""
    name = os.fspath(name_or_path)
    if os.path.isfile(os.path.expanduser(name)):
        path = Path(name)
    elif name.lower() in shipped():
        path = _FOLDER / f"{name.lower()}.txt"
    else:
        raise ValueError(f"unknown bag {name!r}: not a file, nor one of {', '.join(shipped())}")
    what = f"the bag {name}"
    entries = _without_heading(_without_weights(read_phrases(path), what), path, what)
    return clean_bag(_split_at_spaces(_without_sentence(entries), what), what)


def clean_bag(entries: Iterable[str], what: str) -> list[str]:
    """Distinct entries, a capitalised one joined by its lower-case form. Junk is named and skipped."""
    words: list[str] = []
    junk: list[str] = []
    for raw in entries:
        entry = _tidy(raw)
        if _is_word_or_phrase(entry):
            words += [entry, entry.lower()]
        elif entry:
            junk.append(repr(entry[:30]))
    if not words:
        raise ValueError(f"{what} is empty: it needs words or phrases, one a line")
    count = len({word.lower() for word in words})
    if count > MAX_ENTRIES:
        raise ValueError(f"{what} has {count:,} entries; the limit is {MAX_ENTRIES:,}")
    if junk:
        message = f"{what}: skipped {len(junk)} that are not words or short phrases: {first_few(junk)}"
        warnings.warn(message, stacklevel=1)
    return list(dict.fromkeys(words))


def spellings(entry: str) -> list[str]:
    """How an entry stands in running text: after a space or, in a script without spaces, after none."""
    return [entry, f" {entry}"] if re.match(f"[{UNSPACED}]", entry) else [f" {entry}"]


def bag_pattern(words: Iterable[str]) -> re.Pattern[str]:
    """Finds a bag's entries in any letter case: as whole words, or anywhere in a script without spaces."""
    return whole_words(words, re.IGNORECASE)


def _tidy(entry: str) -> str:
    """Without a list's own signs, and without what copying from a page or a PDF leaves unseen in a word."""
    entry = re.sub(r"[\u200b\u2060\xad]", "", unicodedata.normalize("NFC", entry))
    return without_bullet(" ".join(entry.split())).strip('"“”*[]。 ')


def _is_word_or_phrase(entry: str) -> bool:
    is_heading = entry.endswith((":", "："))
    return any(map(str.isalpha, entry)) and len(entry) <= MAX_ENTRY_CHARACTERS and not is_heading


def _without_weights(entries: list[str], what: str) -> list[str]:
    """Lists made by a program often have a weight after each word, as in "planet: 0.8"."""
    words = [_WEIGHT.sub("", entry) for entry in entries]
    # In "Apollo 11" and "Apollo 13" the numbers are what tells the entries apart.
    if len(entries) < 2 or len(set(words)) < len(words) or not all(map(_WEIGHT.search, entries)):
        return entries
    warnings.warn(f"{what}: the number after each entry is ignored", stacklevel=1)
    return words


def _without_heading(entries: list[str], path: Path, what: str) -> list[str]:
    """A line of entries may open with one, like "Space words: planet, orbit". A title keeps its colon."""
    heading, _, first = entries[0].partition(": ")
    if not first:
        return entries
    is_heading = bool(_NAMES_A_LIST.search(heading))
    if not is_heading and _share_a_line(entries[:2], path) and ": " not in "\n".join(entries[1:]):
        is_heading = (
            first[0].islower() or entries[-1].endswith(".") or entries[-1].startswith(("and ", "or "))
        )
        if not is_heading:
            message = f"{what}: {entries[0][:MAX_ENTRY_CHARACTERS]!r} is read as one entry"
            warnings.warn(f"{message}; if it opens with a heading, take that out", stacklevel=1)
    return [first, *entries[1:]] if is_heading else entries


def _share_a_line(entries: list[str], path: Path) -> bool:
    """Whether they stand side by side in the file, and not in quotes."""
    if len(entries) < 2 or kind_of(str(path)) in SPREADSHEET_KINDS:
        return False
    lines = decode_text(read_bytes(path, MAX_PHRASE_FILE_BYTES), str(path)).splitlines()
    side_by_side = re.compile(" ?[,;，；、]? ?".join(map(re.escape, entries)))
    return any(side_by_side.search(" ".join(line.split())) for line in lines)


def _without_sentence(entries: list[str]) -> list[str]:
    """A list may end as a sentence does, like "planet, orbit, and comet."."""
    *others, last = entries
    last = re.sub(r"\A(?:and|or) ", "", last) if others else last
    is_abbreviation = last.count(".") > 1 or any(entry.endswith(".") for entry in others)
    return [*others, last if is_abbreviation else last.removesuffix(".")]


def _split_at_spaces(entries: list[str], what: str) -> list[str]:
    """Part words that were typed with only spaces between them. Where they may be phrases, say so instead."""
    words = [word for entry in entries for word in entry.split()]
    usual_length = statistics.median(len(entry.split()) for entry in entries)
    if usual_length > 1 and all(re.fullmatch(f"[{UNSPACED}]+", word) for word in words):
        return words
    if usual_length >= 4 and not _LINKING_WORDS & {word.lower() for word in words}:
        warnings.warn(f"{what} has only spaces between its words, so each is an entry", stacklevel=1)
        return words
    if usual_length >= 3:
        message = f"{what}: {entries[0][:MAX_ENTRY_CHARACTERS]!r} is read as one phrase"
        warnings.warn(f"{message}; to part words, put commas or line breaks between them", stacklevel=1)
    return entries
