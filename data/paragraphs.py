"""Cut text into paragraphs, and into pieces that can be tokenized apart."""

import re
from collections.abc import Iterator

_LINE = re.compile(r"\n*[^\n]+\n*")
_PARAGRAPH = re.compile(r"\n*([^\n]+(?:\n[^\n]+)*+)\n*")
_LONGEST_BLOCK = 4_000  # characters; past this, text without blank lines has a paragraph on each line
# Each matches up to the last such place. No token spans a single space between words. In text without
# spaces, the next best place lies between a letter and a line break or punctuation mark.
_PLACES_TO_CUT = (re.compile(r"(?s).*\S(?= \S)"), re.compile(r"(?s).*[^\W_](?=[\n.,;!?。、，；！？])"))


def split_paragraphs(text: str) -> Iterator[str]:
    """Each paragraph, with the line breaks that follow it."""
    for block in _PARAGRAPH.finditer(text):
        is_many_paragraphs = len(block[1]) > _LONGEST_BLOCK
        yield from _LINE.findall(block[0]) if is_many_paragraphs else [block[0]]


def split_pieces(text: str, longest: int) -> Iterator[str]:
    """The text in pieces of at most `longest` characters, which join up to it again."""
    start = 0
    while len(text) - start > longest:
        places = (pattern.match(text, start, start + longest) for pattern in _PLACES_TO_CUT)
        end = next((place.end() for place in places if place), start + longest)
        yield text[start:end]
        start = end
    yield text[start:]
