"""Rejoin hard-wrapped lines, and cut text into paragraphs."""

import itertools
import re
from collections.abc import Iterator

_BLOCK = re.compile(r"^[^\S\n]*\S.*(?:\n[^\S\n]*\S.*)*", re.MULTILINE)
_CONTINUED_LINE = re.compile(r"^(.*\S)[^\S\n]*\n(?=[^\S\n]*\S)", re.MULTILINE)
_LINE = re.compile(r"([^\n]+)(\n*)")
_PARAGRAPH = re.compile(r"([^\n]+(?:\n[^\n]+)*)(\n*)")

_MARGINS = range(45, 101)  # columns at which people wrap prose
_SAMPLED_LINES = 20_000
_LONGEST_BLOCK = 4_000  # characters; past this, text without blank lines has a paragraph on each line


def unwrap(text: str) -> str:
    """Put each hard-wrapped paragraph on one line. Verse keeps its lines; unwrapped text is untouched."""
    margin = _margin(text)
    if margin is None:
        return text
    return "\n\n".join(_rejoin(block[0], margin) for block in _BLOCK.finditer(text))


def split_paragraphs(text: str) -> Iterator[tuple[str, int]]:
    """Each paragraph, with the number of line breaks that follow it."""
    for block in _PARAGRAPH.finditer(text):
        for piece in _LINE.finditer(block[0]) if len(block[1]) > _LONGEST_BLOCK else [block]:
            yield piece[1], len(piece[2])


def _margin(text: str) -> int | None:
    """The column at which the text was wrapped, if it was: most continued lines then end close to it."""
    lines = [line[1] for line in itertools.islice(_CONTINUED_LINE.finditer(text), _SAMPLED_LINES)]
    if not lines:
        return None
    lengths = sorted(map(len, lines))
    median, margin = lengths[len(lengths) // 2], lengths[len(lengths) * 9 // 10]
    # A sentence on each line can be as regular as wrapping, but wrapping seldom falls on a full stop.
    sentences = sum(line.endswith((".", "!", "?")) for line in lines)
    return margin if margin in _MARGINS and median >= 0.85 * margin and sentences <= len(lines) / 2 else None


def _rejoin(block: str, margin: int) -> str:
    lines = block.split("\n")
    pieces = [" ".join(lines[0].split())]
    for above, line in itertools.pairwise(lines):
        words = line.split()
        had_room = len(above.rstrip()) + 1 + len(words[0]) < 0.8 * margin
        if had_room and not words[0][0].islower():
            pieces.append("\n")
        elif not re.search(r"(?:\w-|\S--|\S—)\Z", above.rstrip()[-3:]):
            pieces.append(" ")
        pieces.append(" ".join(words))
    return "".join(pieces)
