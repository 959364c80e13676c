"""Cut text into paragraphs, and a huge paragraph into pieces that can be tokenized apart."""

import re
from collections.abc import Iterator

_LINE = re.compile(r"([^\n]+)(\n*)")
_PARAGRAPH = re.compile(r"([^\n]+(?:\n[^\n]+)*+)(\n*)")
_LONGEST_BLOCK = 4_000  # characters; past this, text without blank lines has a paragraph on each line
# Each matches up to the last such place. No token spans a single space between words. In a script without
# spaces, the place before a punctuation mark is the next best.
_PLACES_TO_CUT = (re.compile(r".*\S(?= \S)", re.DOTALL), re.compile(r".*\w(?=[^\w\s'])", re.DOTALL))


def split_paragraphs(text: str) -> Iterator[tuple[str, int]]:
    """Each paragraph, with the number of line breaks that follow it."""
    for block in _PARAGRAPH.finditer(text):
        is_many_paragraphs = block.end(1) - block.start(1) > _LONGEST_BLOCK
        for match in _LINE.finditer(text, *block.span()) if is_many_paragraphs else [block]:
            paragraph, breaks = match.groups()
            yield paragraph, len(breaks)


def split_pieces(paragraph: str, longest: int) -> Iterator[str]:
    """The paragraph in pieces of at most `longest` characters, which join up to it again."""
    start = 0
    while len(paragraph) - start > longest:
        places = (pattern.match(paragraph, start, start + longest) for pattern in _PLACES_TO_CUT)
        end = next((place.end() for place in places if place), start + longest)
        yield paragraph[start:end]
        start = end
    yield paragraph[start:]
