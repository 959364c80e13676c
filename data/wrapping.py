"""Rejoin the lines of prose that was wrapped at a margin. Verse, lists, headlines and code keep theirs.

A block is a run of lines between blank ones, and a break is the place between two lines of a block.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from gpt_keras_common.text import UNSPACED

_BLOCK = re.compile(r"^[^\S\n]*+\S.*(?:\n[^\S\n]*+\S.*)*+", re.MULTILINE)
_FENCED_CODE = re.compile(r"(^ *(?:```|~~~).*?(?:^ *(?:```|~~~)|\Z))", re.MULTILINE | re.DOTALL)
# What opens a list item, a heading, a quotation or a comment, and what marks a table, a rule or code.
_NOT_PROSE = re.compile(r"\A\s*(?:[-*+•] |\d{1,3}[.)] |[#>|]|//|\.\. |[-=~^]{4})|\S\t| \| |[{}=]|\w\(|\\\Z")
_SENTENCE_END = re.compile(r"""[.!?…]["'”’»)\]_*]*(?=\s|\Z)""")
_PARAGRAPH_END = re.compile(r"""(?:[.!?…:—]|--)["'”’»)\]_*]*\s*\Z""")
_PAUSE = re.compile(r"""[,;:.!?—]["'”’»)]*\s*\Z""")
_BROKEN_WORD = re.compile(r"(?:\w-|\S--|\S—)\Z")
_UNSPACED_LETTER = re.compile(rf"[{UNSPACED}\u3001-\u303f\uff01-\uff1f]")

_MARGINS = range(45, 101)  # columns at which people wrap prose
_SAMPLED_BREAKS = 20_000
_FULL_LINE = 0.8  # Wrapping by hand is uneven, so a line counts as full from this share of the margin on.

Break = tuple[str, str]  # The line above and the line below.


def unwrap(texts: Sequence[str], mode: str = "auto", is_gutenberg: bool = False) -> list[str]:
    """The texts of one file, with each wrapped paragraph on one line. `mode` is auto, always or never."""
    if mode == "never":
        return list(texts)
    if mode == "always":
        return _unwrap_everything(texts)
    return _unwrap_gutenberg(texts) if is_gutenberg else _unwrap_prose(texts)


def blocks(text: str) -> Iterator[str]:
    return (block[0] for block in _BLOCK.finditer(text))


def sample_breaks(blocks: Iterable[str]) -> list[Break]:
    """The first breaks in `blocks`, as many as it takes to judge them."""
    breaks = (pair for block in blocks for pair in itertools.pairwise(block.split("\n")))
    return [(above.rstrip(), below) for above, below in itertools.islice(breaks, _SAMPLED_BREAKS)]


def regular_margin(breaks: Sequence[Break]) -> int | None:
    """The column close to which most of these lines end, if it is one at which people wrap."""
    if not breaks:
        return None
    lengths = sorted(len(above) for above, _ in breaks)
    median, margin = lengths[len(lengths) // 2], _margin(breaks)
    # A sentence on each line can be as regular as wrapping, but wrapping seldom falls on a full stop.
    at_full_stops = _share(above.endswith((".", "!", "?")) for above, _ in breaks)
    return margin if margin in _MARGINS and median >= 0.85 * margin and at_full_stops <= 0.5 else None


def rejoin(block: str, margin: int) -> str:
    """A block on one line, but for breaks that were meant: after a short line, before a capital."""
    lines = block.split("\n")
    pieces = [_tidy(lines[0])]
    for above, below in itertools.pairwise(lines):
        above, below = above.rstrip(), _tidy(below)
        if _has_room(above, below, _FULL_LINE * margin) and not below[0].islower():
            pieces.append("\n")
        elif _UNSPACED_LETTER.match(above[-1]) and _UNSPACED_LETTER.match(below[0]):
            pass
        elif not _BROKEN_WORD.search(above[-3:]):
            pieces.append(" ")
        pieces.append(below)
    return "".join(pieces)


def _unwrap_everything(texts: Sequence[str]) -> list[str]:
    breaks = sample_breaks(block for text in texts for block in blocks(text))
    if not breaks:
        return list(texts)
    margin = _margin(breaks)
    return [_BLOCK.sub(lambda block: rejoin(block[0], margin), text) for text in texts]


def _unwrap_gutenberg(texts: Sequence[str]) -> list[str]:
    """Project Gutenberg wraps all its prose, so only verse has to be told apart."""
    breaks = sample_breaks(block for text in texts for block in blocks(text))
    margin = regular_margin(breaks)
    if margin is None or _share(_opens_with_capital(below) for _, below in breaks) > 0.6:
        return list(texts)

    def clean(block: str) -> str:
        if _is_stanza(block.split("\n")):
            return "\n".join(map(_tidy, block.split("\n")))
        return rejoin(block, margin)

    return ["\n\n".join(map(clean, blocks(text))) for text in texts]


def _unwrap_prose(texts: Sequence[str]) -> list[str]:
    """In any other file, a block is rejoined only if both it and the file as a whole show wrapping."""
    # Splitting keeps the fenced code, at the odd places.
    parts_of_texts = [_FENCED_CODE.split(text) for text in texts]
    margin = _prose_margin(
        [block for parts in parts_of_texts for part in parts[::2] for block in blocks(part)]
    )
    if margin is None:
        return list(texts)

    def clean(block: re.Match[str]) -> str:
        lines = block[0].split("\n")
        is_wrapped = _could_be_prose(block[0]) and _are_full(lines, margin)
        return rejoin(block[0], margin) if is_wrapped else block[0]

    for parts in parts_of_texts:
        parts[::2] = [_BLOCK.sub(clean, part) for part in parts[::2]]
    return ["".join(parts) for parts in parts_of_texts]


def _prose_margin(all_blocks: Sequence[str]) -> int | None:
    """The margin of a file that is mostly wrapped prose. A program with some prose in it has none."""
    prose = list(filter(_could_be_prose, all_blocks))
    if sum(block.count("\n") for block in prose) < sum(block.count("\n") for block in all_blocks) / 2:
        return None
    breaks = sample_breaks(prose)
    margin = regular_margin(breaks)
    return margin if margin and _were_forced(breaks, margin) else None


def _could_be_prose(block: str) -> bool:
    """Whether a block is several lines of sentences, flush left after the first."""
    lines = block.split("\n")
    if len(lines) < 2 or not _PARAGRAPH_END.search(block[-20:]):
        return False
    is_indented = _share(line[0].isspace() for line in lines[1:]) > 0.3
    has_other_lines = _share(bool(_NOT_PROSE.search(line)) for line in lines) > 0.02
    has_sentences = len(_SENTENCE_END.findall(block)) >= len(lines) // 8
    is_verse = _is_stanza(lines) or _breaks_at_clauses(lines)
    return has_sentences and not (is_indented or has_other_lines or is_verse)


def _were_forced(breaks: Sequence[Break], margin: int) -> bool:
    """A margin breaks lines wherever they are full: mostly inside a clause, and before a small letter."""
    before_small_letters = _share(below.lstrip()[0].islower() for _, below in breaks)
    at_pauses = _share(bool(_PAUSE.search(above[-5:])) for above, _ in breaks)
    inside_sentences = [pair for pair in breaks if not _PARAGRAPH_END.search(pair[0][-5:])]
    with_room = _share(_has_room(above, below, 0.9 * margin) for above, below in inside_sentences)
    return len(breaks) >= 2 and before_small_letters >= 0.5 and at_pauses < 0.5 and with_room <= 0.15


def _are_full(lines: Sequence[str], margin: int) -> bool:
    """Whether most lines reach the margin, and any shorter one closes a paragraph."""
    short = [
        above for above, below in itertools.pairwise(lines) if _has_room(above, below, _FULL_LINE * margin)
    ]
    unexplained = [line for line in short if not _PARAGRAPH_END.search(line[-5:])]
    return len(short) < len(lines) / 2 and len(unexplained) <= len(lines) // 20


def _is_stanza(lines: Sequence[str]) -> bool:
    """Verse opens each line with a capital, and closes most of them with a pause."""
    if len(lines) < 4 or not all(map(_opens_with_capital, lines)) or all(map(str.isupper, lines)):
        return False
    pauses = _share(bool(_PAUSE.search(line[-5:])) for line in lines[:-1])
    # The last line of a wrapped paragraph is as long as chance has it, while a stanza's is like the others.
    is_even = len(lines[-1].strip()) > 0.6 * min(len(line.strip()) for line in lines[:-1])
    stops_inside_lines = sum(len(_SENTENCE_END.findall(line.rstrip()[:-5])) for line in lines)
    return len(lines) >= 6 or (pauses > 0.3 and is_even and stops_inside_lines < 2)


def _breaks_at_clauses(lines: Sequence[str]) -> bool:
    """A couplet, or a stanza without capitals, shows only by the comma at each of its breaks."""
    at_commas = all(line.rstrip().endswith((",", ";")) for line in lines[:-1])
    return at_commas and (len(lines) >= 4 or all(map(_opens_with_capital, lines)))


def _opens_with_capital(line: str) -> bool:
    return line.lstrip(" \t\"'“‘_(")[:1].isupper()


def _has_room(above: str, below: str, width: float) -> bool:
    """Whether the first word of `below` would have fitted on the line above."""
    return len(above.rstrip()) + 1 + len(below.split(maxsplit=1)[0]) < width


def _margin(breaks: Sequence[Break]) -> int:
    """The length that only a tenth of the lines pass."""
    lengths = sorted(len(above) for above, _ in breaks)
    return lengths[len(lengths) * 9 // 10]


def _tidy(line: str) -> str:
    return " ".join(line.split())


def _share(facts: Iterable[bool]) -> float:
    counted = list(facts)
    return sum(counted) / len(counted) if counted else 0.0
