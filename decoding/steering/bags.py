"""Word lists: the shipped ones by name, and users' files."""

import os
import re
import warnings
from collections.abc import Iterable
from pathlib import Path

from gpt_keras_common.text import read_text

MAX_ENTRIES = 5000
MAX_ENTRY_CHARACTERS = 60
_MAX_BYTES = 2**20
_FOLDER = Path(__file__).parent / "assets" / "words"


def shipped() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.txt"))


def read_bag(name_or_path: str | os.PathLike[str]) -> list[str]:
    """Entries stand one a line, or between commas, semicolons or tabs. # opens a comment line."""
    name = os.fspath(name_or_path)
    if Path(name).is_file():
        path = Path(name)
    elif name.lower() in shipped():
        path = _FOLDER / f"{name.lower()}.txt"
    else:
        raise ValueError(f"unknown bag {name!r}: not a file, nor one of {', '.join(shipped())}")
    lines = [line for line in read_text(path, _MAX_BYTES).split("\n") if not line.lstrip().startswith("#")]
    return clean_bag((cell for line in lines for cell in re.split(r"[,;\t]", line)), f"the bag {name}")


def clean_bag(entries: Iterable[str], what: str) -> list[str]:
    """Distinct entries, a capitalised one joined by its lower-case form. Junk is named and skipped."""
    words: dict[str, None] = {}
    junk = []
    for raw in entries:
        entry = re.sub(r"^([-*•]|\d+[.)]) ", "", " ".join(raw.split())).strip('"“” ')
        if any(map(str.isalpha, entry)) and len(entry) <= MAX_ENTRY_CHARACTERS and not entry.endswith(":"):
            words |= dict.fromkeys([entry, entry.lower()])
        elif entry:
            junk.append(entry)
    if not words:
        raise ValueError(f"{what} is empty: it needs words or phrases, one a line")
    if (count := len(set(map(str.lower, words)))) > MAX_ENTRIES:
        raise ValueError(f"{what} has {count:,} entries; the limit is {MAX_ENTRIES:,}")
    if junk:
        named = ", ".join(repr(entry[:30]) for entry in junk[:5]) + ", ..." * (len(junk) > 5)
        warnings.warn(
            f"{what}: skipped {len(junk)} that are not words or short phrases: {named}", stacklevel=1
        )
    return list(words)


def bag_pattern(words: Iterable[str]) -> re.Pattern[str]:
    """Finds a bag's entries in text, as whole words in any letter case."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?:{choices})(?!\w)", re.IGNORECASE)
