"""Samples as a person reads them."""

import os
import sys
from collections.abc import Sequence

import regex
from tqdm import tqdm

# A model can write any byte, and a terminal would obey some.
_CONTROL = regex.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")


def printable(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def highlight(text: str, patterns: "Sequence[regex.Pattern[str]]") -> str:
    """Colour whatever the bags' patterns find."""
    if not patterns:
        return text
    either = "|".join(pattern.pattern for pattern in patterns)
    return regex.sub(either, "\x1b[1;31m\\g<0>\x1b[0m", text, flags=patterns[0].flags)


def show(text: str) -> None:
    """Print a line at once, above any progress bar."""
    tqdm.write(text, file=sys.stdout)
    sys.stdout.flush()
