"""Cut CSV and its kin into rows: find the separator, and let no stray quote swallow the rows below it."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpt_keras_common.tables.rows import Row, Shape, has_usual_name, usual_width
from gpt_keras_common.text import first_few

_SEPARATORS = "\t;,|"
_NO_SEPARATOR = "\x1f"  # For a table of one column. No text holds this character.
_EXCEL_HINT = re.compile(r"\Asep=.\n", re.IGNORECASE)
_FASTTEXT_LABEL = re.compile(r"^__label__(\S+) +", re.MULTILINE)
_MARKDOWN_RULE = re.compile(r"^\|?(?: *:?-{3,}:? *\|)+(?: *:?-{3,}:?)? *$", re.MULTILINE)
_TRIED_LINES = 2_000
_LONGEST_CELL = 2**31 - 1


class _Parsed(NamedTuple):
    """What the rules of CSV make of the lines from `start` up to `end`. No cells if they break the rules."""

    start: int
    end: int
    cells: list[str] | None


def delimited_rows(text: str, source: str) -> list[Row]:
    """The rows of `text`, empty ones aside; `source` names it in errors and notices."""
    lines = _plain_table(text).split("\n")
    csv.field_size_limit(_LONGEST_CELL)
    separator = _find_separator(lines[:_TRIED_LINES])
    sound_rows = _sound_rows(lines, separator)
    shape = Shape.of(sound_rows, usual_width(sound_rows))

    rows, unclosed = [], []
    position = 0
    while position < len(lines):
        _, end, cells = _parse(lines, position, separator)
        if cells is None or _swallows_rows(lines[position:end], cells, separator, shape):
            cells, end = _read_alone(lines[position], separator, shape.width), position + 1
            if cells is None:
                raise ValueError(
                    f"{source}, line {position + 1}: a quote does not end with its cell;"
                    ' put the whole text in quotes, and write each quote inside it as ""'
                )
            if lines[position].count('"') % 2:
                unclosed.append(position + 1)
        if any(map(str.strip, cells)):
            rows.append(Row(position + 1, cells))
        position = end
    if unclosed:
        message = f"{source}, line {first_few(unclosed)}: a quote is never closed, and was read as text"
        warnings.warn(message, stacklevel=1)
    return rows


def _plain_table(text: str) -> str:
    """Without what some programs add to a table. Every line keeps its number."""
    text = _EXCEL_HINT.sub("\n", text)
    if text.startswith("```"):  # It was copied from a Markdown page, fences and all.
        text = re.sub(r"\A```.*|^```\s*\Z", "", text, flags=re.MULTILINE)
    if "|" in text[:1000]:
        text = _MARKDOWN_RULE.sub("", text, count=1)
    if text.startswith("__label__"):
        text = _FASTTEXT_LABEL.sub(r"\1\t", text)
    return text


def _parse(lines: Sequence[str], start: int, separator: str, **dialect: Any) -> _Parsed:
    """The one row that begins on line `start`. It takes more lines if a quoted cell holds line breaks."""
    if '"' not in lines[start]:  # Most lines, and far quicker than starting a reader.
        return _Parsed(start, start + 1, [cell.lstrip(" ") for cell in lines[start].split(separator)])
    remaining = (lines[index] + "\n" for index in range(start, len(lines)))
    reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True, strict=True, **dialect)
    try:
        cells = next(reader)
    except csv.Error:
        return _Parsed(start, start + 1, None)
    return _Parsed(start, start + reader.line_num, cells)


def _parse_all(lines: Sequence[str], separator: str) -> Iterator[_Parsed]:
    position = 0
    while position < len(lines):
        parsed = _parse(lines, position, separator)
        yield parsed
        position = parsed.end


def _sound_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """A first reading, to learn the table's shape from. A line that breaks the rules is simply split."""
    rows = []
    for start, _, cells in _parse_all(lines, separator):
        cells = lines[start].split(separator) if cells is None else cells
        if any(map(str.strip, cells)):
            rows.append(Row(start + 1, cells))
    return rows


def _find_separator(lines: Sequence[str]) -> str:
    """The separator that gives a header, or else the most regular table."""
    readings = {separator: _sound_rows(lines, separator) for separator in _SEPARATORS}
    for separator, rows in readings.items():
        if any(len(row.cells) > 1 and has_usual_name(row.cells) for row in rows[:1]):
            return separator

    separator = max(readings, key=lambda separator: _regularity(readings[separator]))
    rows = readings[separator]
    if any(len(row.cells) > 1 and has_usual_name(row.cells) for row in rows[:3]):
        return separator
    if _regularity(rows) <= 0:
        return _NO_SEPARATOR
    has_numbers_or_labels = Shape.of(rows, usual_width(rows)).is_telling
    is_prose = _reads_as_prose(lines, separator)
    if has_usual_name(rows[0].cells):  # It may head one column, or be the title of several.
        return separator if has_numbers_or_labels and not is_prose else _NO_SEPARATOR
    return separator if has_numbers_or_labels or not is_prose else _NO_SEPARATOR


def _reads_as_prose(lines: Sequence[str], separator: str) -> bool:
    """In prose a space follows each comma or semicolon, except inside a number."""
    tight_separator = re.compile(rf"{re.escape(separator)}(?!\d{{3}}|[\"”’']?(?:\s|$))")
    return separator in ",;" and not any(map(tight_separator.search, lines))


def _regularity(rows: Sequence[Row]) -> int:
    """The rows that have the usual number of cells, less those that do not."""
    width = usual_width(rows)
    regular = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    return regular - (len(rows) - regular)


def _swallows_rows(lines: Sequence[str], cells: list[str], separator: str, shape: Shape) -> bool:
    """Whether these lines, which CSV reads as one row, are several rows between two stray quotes."""
    if len(lines) == 1:
        return False
    if len(cells) > shape.width:
        return True
    if not shape.is_telling:
        are_rows = all(_read_alone(line, separator, shape.width) for line in lines)
        return shape.width > 1 and len(lines) > 2 and are_rows and not _reads_as_prose(lines[1:], separator)
    first, last = (_read_alone(line, separator, shape.width) or [] for line in (lines[0], lines[-1]))
    return shape.fits(first) and (shape.fits(last) or len(cells) != shape.width)


def _read_alone(line: str, separator: str, width: int) -> list[str] | None:
    """The cells of a line whose quotes break the rules, if another reading gives `width` of them."""
    unpadded = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)
    readings = (
        _parse([unpadded], 0, separator).cells,
        _parse([unpadded], 0, separator, escapechar="\\").cells,
        line.split(separator),
    )
    return next((cells for cells in readings if cells and len(cells) == width), None)
