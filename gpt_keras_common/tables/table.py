"""A table from any kind of file, with its header found and the titles above it left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gpt_keras_common.json_lines import json_records, looks_like_json, plain_value
from gpt_keras_common.tables.delimited import delimited_rows
from gpt_keras_common.tables.rows import Row, Shape, has_usual_name, is_number, sample, usual_width
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS, spreadsheet_rows
from gpt_keras_common.text import class_name, decode_text, kind_of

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
    if kind_of(source) in SPREADSHEET_KINDS:
        return table_in_rows(spreadsheet_rows(raw, source), source, known_names)
    return table_in_text(decode_text(raw, source), source, known_names)


def table_in_text(text: str, source: str, known_names: Sequence[str | None] = ()) -> Table:
    if kind_of(source) in JSON_KINDS or looks_like_json(text):
        return _from_json(text, source)
    return table_in_rows(delimited_rows(text, source), source, known_names)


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


def table_in_rows(rows: list[Row], source: str, known_names: Sequence[str | None] = ()) -> Table:
    if not rows:
        return Table(source, [], [])
    known = {class_name(name) for name in known_names if name and not name.isdecimal()}
    header, body = _split_header(rows, known)
    width = len(header) if header else usual_width(body)

    whole, ragged = [], []
    for number, cells in body:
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
    rows = rows[_count_titles(rows) :]
    width = usual_width(rows)
    for index, (_, cells) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if not (has_usual_name(cells) or known & set(map(class_name, cells))):
            continue
        # A text or a label may be the word "review" too. Then the row is like the others.
        shape = Shape.of([row for row in rows if row.cells != cells] or rows, width)
        is_alone_in_row = _filled(cells) == 1 and not shape.is_telling
        if index and is_alone_in_row and not ({"text", "prompt"} | known) & set(map(class_name, cells)):
            continue
        if not (len(cells) == width and any(shape.matches(cells))):
            # R leaves the column of row numbers out of the header.
            is_numbered = len(cells) == width - 1 and 0 in shape.numbers
            return ["", *cells] if is_numbered else cells, rows[index + 1 :]
    first, below = rows[0], rows[1:]
    if len(first.cells) == width and _is_unlike(first.cells, below):
        return first.cells, below
    return [], rows


def _count_titles(rows: list[Row]) -> int:
    """Titles stand above a table of several columns, and fill one cell."""
    has_columns = sum(_filled(row.cells) > 1 for row in sample(rows)) > len(sample(rows)) / 3
    return next(index for index, row in enumerate(rows) if _filled(row.cells) > 1) if has_columns else 0


def _is_unlike(cells: list[str], below: list[Row]) -> bool:
    """Whether a first row with no usual name in it is a header all the same."""
    shape = Shape.of([row for row in below if row.cells != cells], len(cells))
    if matches := shape.matches(cells):
        return not any(matches) and not any(map(is_number, cells))
    # Above free text alone, a header shows by being single words where the rows are sentences.
    lengths = [max(len(cell.split()) for cell in row.cells) for row in sample(below)]
    is_names = all(cell.strip().isidentifier() for cell in cells if cell)
    return is_names and len(lengths) > 1 and sum(length > 2 for length in lengths) > 0.8 * len(lengths)


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
