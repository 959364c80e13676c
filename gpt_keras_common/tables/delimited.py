"""Cut CSV and its kin into rows with the `csv` module, and let no stray quote swallow the rows below it."""

import csv
import re
import warnings
from collections.abc import Iterator, Sequence

from gpt_keras_common.tables.rows import Row, has_few_values, has_usual_name, holds_numbers, usual_width
from gpt_keras_common.text import first_few

_FRAME = re.compile(r"\A(?:sep=.|```.*)\Z", re.IGNORECASE)  # Excel's hint, or a Markdown block's fence.
_MARKDOWN_RULE = re.compile(r"[ :|-]*---[ :|-]*")
_FASTTEXT_LABEL = re.compile(r"^__label__(\S+) +", re.MULTILINE)
_ONE_COLUMN = "\x1f"  # A separator that no text holds.
_TRIED_LINES = 2_000


def delimited_rows(text: str, source: str, separators: str = "\t;,|") -> list[Row]:
    """The rows of `text`, empty ones aside; `source` names it in errors and notices."""
    if text.startswith("__label__"):
        text = _FASTTEXT_LABEL.sub(r"\1\t", text)
    lines = text.rstrip("\n").split("\n")
    for index in (0, -1) if text.startswith("```") else (0,):
        lines[index] = _FRAME.sub("", lines[index])
    csv.field_size_limit(2**31 - 1)
    rows = list(_rows(lines, _separator(lines[:_TRIED_LINES], separators)))

    width = usual_width(rows)
    unclosed = [row for row in rows if row.has_stray_quote and lines[row.number - 1].count('"') % 2]
    if broken := [row.number for row in rows if row.has_stray_quote and len(row.cells) != width]:
        raise ValueError(
            f"{source}, line {broken[0]}: a quote does not end with its cell;"
            ' put the whole text in quotes, and write each quote inside it as ""'
        )
    if unclosed:
        numbers = first_few([row.number for row in unclosed])
        warnings.warn(
            f"{source}, line {numbers}: a quote is never closed, and was read as text", stacklevel=1
        )
    return rows


def parts_cells(line: str, separators: str) -> bool:
    """Whether a separator stands as none does in prose, where commas have a space or a thousand behind."""
    marks = re.finditer(rf"([{separators}])(\d{{3}}|[\"”’']?(?:\s|$))?", line)
    return any(mark[1] not in ",;" or mark[2] is None for mark in marks)


def _separator(lines: Sequence[str], separators: str) -> str:
    """The one that gives a header, or else the most rows of one width.

    No library serves: clevercsv cuts a single column of sentences at its commas, and `csv.Sniffer` often
    misses the separator of a table of prose.
    """
    readings = {separator: [*_rows(lines, separator)] for separator in separators}
    for separator, rows in readings.items():
        if any(len(row.cells) > 1 and has_usual_name(row.cells) for row in rows[:3]):
            return separator
    whole = {separator: _whole_rows(rows) for separator, rows in readings.items()}
    best = max(separators, key=lambda separator: len(whole[separator]) / max(1, len(readings[separator])))
    if len(whole[best]) <= len(readings[best]) / 2:
        return _ONE_COLUMN
    columns = zip(*whole[best], strict=True)
    signs = (
        any(holds_numbers(column) or has_few_values(column) for column in columns),
        any(parts_cells(line, best) for line in lines),
    )
    is_headed_as_one_column = has_usual_name(readings[best][0].cells)
    return best if (all(signs) if is_headed_as_one_column else any(signs)) else _ONE_COLUMN


def _whole_rows(rows: Sequence[Row]) -> list[list[str]]:
    width = usual_width(rows)
    return [row.cells for row in rows if len(row.cells) == width > 1]


def _rows(lines: Sequence[str], separator: str) -> Iterator[Row]:
    start = 0
    while start < len(lines):
        line = lines[start]
        cells, count = _parse(lines, start, separator)
        if cells is None or _are_rows(lines[start : start + count], separator):
            # Some programs put a space after a closing quote, or a backslash before a quote in a text.
            mended = re.sub(rf'" +(?=[{separator}]|$)', '"', line).replace('\\"', '""')
            cells, count = _parse([mended], 0, separator)
        row = Row(start + 1, cells or line.split(separator), has_stray_quote=cells is None)
        if row.filled and not (separator == "|" and _MARKDOWN_RULE.fullmatch(line)):
            yield row
        start += count


def _parse(lines: Sequence[str], start: int, separator: str) -> tuple[list[str] | None, int]:
    """The cells of the row that begins at `start`, or None if it is not CSV, and how many lines it takes."""
    remaining = (lines[index] + "\n" for index in range(start, len(lines)))
    reader = csv.reader(remaining, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return None, 1


def _are_rows(lines: Sequence[str], separator: str) -> bool:
    """Whether these lines, which CSV reads as one row, are several rows between two stray quotes."""
    is_even = len(lines) > 2 and len({line.count(separator) for line in lines}) == 1
    return is_even and all(parts_cells(line, separator) for line in lines[1:-1])
