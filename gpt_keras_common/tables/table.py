"""A table from any kind of file, with its header found and the titles above it left out."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpt_keras_common.json_lines import json_records, looks_like_json, plain_value
from gpt_keras_common.tables.delimited import delimited_rows
from gpt_keras_common.tables.rows import (
    PROMPT_NAMES,
    TEXT_NAMES,
    Row,
    has_few_values,
    has_usual_name,
    holds_numbers,
    is_number,
    sample,
    usual_width,
)
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS, read_sheets
from gpt_keras_common.text import class_name, decode_text, first_few, kind_of

JSON_LINES_KINDS = {".jsonl", ".ndjson"}
JSON_KINDS = {".json", *JSON_LINES_KINDS}
TABLE_KINDS = {".csv", ".tsv", *SPREADSHEET_KINDS, *JSON_KINDS}
_MOST_TITLE_ROWS = 10
_MOST_FIELDS = 500


@dataclass(frozen=True)
class Table:
    """Rows of equal width. `names` are in lower case, and empty where there is no header."""

    source: str
    names: list[str]
    rows: list[Row]
    ragged: list[int] = field(default_factory=list)  # Lines that were left out for having too many cells.

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows]

    def describe(self, index: int) -> str:
        """A column as a message names it."""
        return f"column {self.names[index]!r}" if self.names[index] else f"column {index + 1}"


def parse_table(raw: bytes, source: str, known_names: Sequence[str | None] = ()) -> Table:
    """The table in the file `source`. A row that holds one of `known_names` is taken for its header."""
    if kind_of(source) not in SPREADSHEET_KINDS:
        return table_in_text(decode_text(raw, source), source, known_names)
    sheets = {name: _from_rows(rows, source, known_names) for name, rows in read_sheets(raw, source).items()}
    return _joined(sheets, known_names) if sheets else Table(source, [], [])


def table_in_text(text: str, source: str, known_names: Sequence[str | None] = ()) -> Table:
    if kind_of(source) in JSON_KINDS or looks_like_json(text):
        return _from_json(text, source)
    return _from_rows(delimited_rows(text, source), source, known_names)


def _from_json(text: str, source: str) -> Table:
    """Each field is a column, and a bare string counts as a "text" field."""
    records = []
    for record in json_records(text, source):
        if not isinstance(record.value, dict | str):
            raise ValueError(f'{source}, {record.place}: expected a record like {{"text": "..."}}')
        records.append((record.number, record.fields or {"text": record.text()}))
    names = list(dict.fromkeys(name for _, fields in records for name in fields))
    if len(names) > _MOST_FIELDS:
        raise ValueError(f'{source} has {len(names):,} fields; expected records like {{"text": "..."}}')
    rows = [Row(number, [_as_cell(fields.get(name)) for name in names]) for number, fields in records]
    return Table(source, names, rows)


def _as_cell(value: object) -> str:
    """A value that wraps one text or label stands for it. Other nested values leave the cell empty."""
    if isinstance(value, dict):
        value = plain_value(value.get("text"))
    if isinstance(value, list) and len(value) == 1:
        value = plain_value(value[0])
    return "" if value is None or isinstance(value, list | dict) else str(value)


def _joined(sheets: dict[str, Table], known_names: Sequence[str | None]) -> Table:
    """The rows of every sheet that has the column of texts, or else the longest sheet's columns."""
    longest_first = sorted(sheets.values(), key=lambda sheet: len(sheet.rows), reverse=True)
    likely = [*map(class_name, filter(None, known_names)), *TEXT_NAMES, *PROMPT_NAMES]
    having = ((name, sheet) for name in likely for sheet in longest_first if name in sheet.names)
    column, main = next(having, (None, longest_first[0]))
    rows, left_out = [], []
    for title, sheet in sheets.items():
        if sheet.names == main.names:
            rows += sheet.rows
        elif column in sheet.names or (column is None and set(sheet.names) == set(main.names) != {""}):
            records = ((row.number, dict(zip(sheet.names, row.cells, strict=True))) for row in sheet.rows)
            rows += [Row(number, [cells.get(name, "") for name in main.names]) for number, cells in records]
        else:
            left_out.append(repr(title))
    if left_out:
        warnings.warn(
            f"{main.source}: skipped sheets with other columns: {first_few(left_out)}", stacklevel=1
        )
    return Table(main.source, main.names, rows)


def _from_rows(rows: list[Row], source: str, known_names: Sequence[str | None]) -> Table:
    if not rows:
        return Table(source, [], [])
    header, body = _split_header(rows, {class_name(name) for name in known_names if name})
    width = len(header) if header else usual_width(body)
    whole, ragged = [], []
    for number, cells, _ in body:
        if any(map(str.strip, cells[width:])):
            ragged.append(number)
        elif cells != header:  # Files that were joined end to end repeat it.
            whole.append(Row(number, cells[:width] + [""] * (width - len(cells))))
    if len(ragged) > len(rows) / 10:
        raise ValueError(
            f"{source}:{ragged[0]} has too many cells; put quotes around texts that hold the separator"
        )
    return Table(source, list(map(class_name, header)) or [""] * width, whole, ragged)


def _split_header(rows: list[Row], known: set[str]) -> tuple[list[str], list[Row]]:
    """The header's cells, if there is one, and the rows of data."""
    has_columns = sum(len(row.filled) > 1 for row in sample(rows)) > len(sample(rows)) / 3
    if has_columns:  # Then the rows at the top that fill one cell are titles.
        rows = rows[next(index for index, row in enumerate(rows) if len(row.filled) > 1) :]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        names = {class_name(cell) for cell in row.filled if not is_number(cell)}
        # Further down a single column, a word such as "review" is likelier a text than a header.
        is_named = names & {"text", "prompt", *known} or (
            has_usual_name(row.cells) and (has_columns or not index)
        )
        if is_named and not any(_likenesses(row, rows)):
            # R leaves the column of row numbers out of the header.
            is_numbered = len(row.cells) == usual_width(rows) - 1 and is_number(rows[-1].cells[0])
            return [""] * is_numbered + row.cells, rows[index + 1 :]
    return (rows[0].cells, rows[1:]) if _is_unlike(rows[0], rows[1:]) else ([], rows)


def _is_unlike(first: Row, below: list[Row]) -> bool:
    """Whether a first row with no usual name in it is a header all the same."""
    if likenesses := _likenesses(first, below):
        # A label that only this row has is unlike the others too, but it stands beside a sentence.
        is_data = any(is_number(cell) or (len(cell.split()) > 5 and "?" not in cell) for cell in first.cells)
        return not any(likenesses) and not is_data
    # Above free text alone, a header shows by being single words where the rows are sentences.
    are_sentences = [any(len(cell.split()) > 2 for cell in row.cells) for row in sample(below)]
    is_names = all(cell.strip().isidentifier() for cell in first.filled)
    return is_names and len(below) > 1 and sum(are_sentences) > 0.8 * len(are_sentences)


def _likenesses(row: Row, rows: list[Row]) -> list[bool]:
    """For each cell of `row` in a column of numbers or of labels, whether it is like the others there."""
    others = [cells for _, cells, _ in sample(rows) if cells != row.cells and len(cells) == len(row.cells)]
    return [
        is_number(cell) if holds_numbers(column) else class_name(cell) in map(class_name, column)
        for cell, *column in zip(row.cells, *others, strict=True)
        if cell and (holds_numbers(column) or has_few_values(column))
    ]
