"""Labelled texts from a table (CSV, TSV, JSON Lines) or from one file a class."""

import csv
import gzip
import io
import json
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpt_keras_common.text import class_name, decode_text

MAX_BYTES = 200 * 2**20
MAX_CLASSES = 100
_LABEL_NAMES = {"label", "labels", "class", "category", "sentiment", "target"}
_JSON_RECORD = re.compile(r'^[ \t\[]*\{\s*"', re.MULTILINE)
_TITLE_CHARACTERS = 500  # The first record may stand below a title this long.
_TEXT_NAMES = {"text", "sentence", "review", "content", "headline", "body"}
Row = tuple[int, list[str]]  # A line number and the cells there.


@dataclass
class Labelled:
    texts: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # "file:line" of each row that could not be used.


def read_labelled(
    sources: Sequence[str], text_column: str | None = None, label_column: str | None = None
) -> Labelled:
    """One source is a table, or a folder of class files. Several are class files: PATH or CLASS=PATH."""
    if len(sources) == 1 and Path(sources[0]).is_dir():
        files = sorted(Path(sources[0]).iterdir())
        sources = [str(file) for file in files if file.is_file() and not file.name.startswith(".")]
    elif len(sources) == 1:
        return _read_table(Path(sources[0]), text_column, label_column)
    found = Labelled()
    for source in sources:
        name, _, path = ("", "", source) if Path(source).exists() else source.rpartition("=")
        texts = read_lines(Path(path))
        found.texts += texts
        found.labels += [class_name(name or Path(path).name.split(".")[0])] * len(texts)
    return found


def read_lines(path: Path) -> list[str]:
    """One text a line, blank lines aside."""
    texts = [line.strip() for line in _read(path).split("\n") if line.strip()]
    if not texts:
        raise ValueError(f"{path} holds no text")
    return texts


def undo_treebank(text: str) -> str:
    """Close up Treebank spacing ("It 's good ."), which GPT never writes. Ordinary text is unchanged."""
    text = re.sub(r"`` ?| ?''", '"', text)
    text = re.sub(r"(?<!\S)` (.*?) '(?!\w)", r"'\1'", text)
    text = re.sub(r" (n't|'(?:s|re|ve|ll|d|m)|[,.;:!?%)]+|(?<=s )')(?=[\s\"]|$)", r"\1", text, flags=re.I)
    return re.sub(r"(?<!\S)([($]) ", r"\1", text)


def _read(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file: {error}") from error
    if len(raw) > MAX_BYTES:
        raise ValueError(f"{path} holds more than the limit of {MAX_BYTES:,} bytes")
    return decode_text(raw, str(path))


def _read_table(path: Path, text_column: str | None, label_column: str | None) -> Labelled:
    content = _read(path)
    is_json = bool(_JSON_RECORD.search(content[:_TITLE_CHARACTERS]))
    rows = _json_rows(content, path) if is_json else _delimited_rows(content)
    width = _usual_width(rows)
    # Titles above the table fill fewer than two cells.
    while rows and (len(rows[0][1]) != width or sum(map(bool, rows[0][1])) < 2):
        rows = rows[1:]
    if len(rows) < 3:
        raise ValueError(f"{path} is not a table of texts and labels; for one file a class, give them all")
    ragged = [line for line, cells in rows if len(cells) > width]
    if len(ragged) > len(rows) / 10:
        raise ValueError(
            f"{path}:{ragged[0]} has too many cells; put quotes around texts that hold the separator"
        )

    whole = [cells for _, cells in rows if len(cells) == width]
    names, columns = [class_name(cell) for cell in whole[0]], list(zip(*whole[1:], strict=True))
    if not columns:
        raise ValueError(f"{path} has no rows below its first")
    sizes = [sum(map(len, column)) for column in columns]
    text = _named(text_column, _TEXT_NAMES, names, path)
    text = sizes.index(max(sizes)) if text is None else text
    label = _named(label_column, _LABEL_NAMES, names, path)
    if label is None:
        few = min(MAX_CLASSES, max(2, len(whole) // 2))
        choices = [
            i for i, c in enumerate(columns) if i != text and 2 <= len(set(map(class_name, c)) - {""}) <= few
        ]
        if len(choices) != 1:
            raise ValueError(f"cannot tell which column of {path} holds the labels; give --label_column")
        label = choices[0]
    has_header = is_json or names[label] not in map(class_name, columns[label])

    found = Labelled()
    for line, cells in rows[has_header:]:
        if has_header and cells == whole[0]:
            continue
        if len(cells) == width and cells[text] and cells[label]:
            found.texts.append(cells[text])
            found.labels.append(class_name(cells[label]))
        else:
            found.skipped.append(f"{path.name}:{line}")
    return found


def _named(chosen: str | None, usual: set[str], names: list[str], path: Path) -> int | None:
    """The column that the user chose, by name or number from 1, or else the one with a usual name."""
    if chosen is None:
        matches = [i for i, name in enumerate(names) if name in usual]
        return matches[0] if len(matches) == 1 else None
    if class_name(chosen) in names:
        return names.index(class_name(chosen))
    if chosen.isdecimal() and 1 <= int(chosen) <= len(names):
        return int(chosen) - 1
    raise ValueError(f"{path} has no column {chosen!r}; give a name from its header or a number from 1")


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _delimited_rows(content: str) -> list[Row]:
    """Split by whichever separator, with or without quoting, gives the most regular table."""
    content = re.sub(r"\Asep=.\n", "\n", content)
    csv.field_size_limit(MAX_BYTES)

    def split(text: str, delimiter: str, quoted: bool) -> list[Row]:
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [row for row in rows if any(row[1])]

    def regularity(dialect: tuple[str, bool]) -> int:
        rows = split(content[: 2**20], *dialect)
        width = _usual_width(rows)
        return sum(1 if len(cells) == width else -1 for _, cells in rows) if width else -len(content)

    dialects = [("\t", True), ("\t", False), (";", True), (",", True), ("|", True)]
    return split(content, *max(dialects, key=regularity))


def _json_rows(content: str, path: Path) -> list[Row]:
    records = []
    for number, line in enumerate(content.split("\n"), 1):
        try:
            if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
                records.append((number, {class_name(key): value for key, value in json.loads(line).items()}))
        except (ValueError, AttributeError) as error:
            raise ValueError(f"{path}:{number} is not a JSON object; JSON Lines holds one a line") from error
    keys = list(dict.fromkeys(key for _, record in records for key in record))
    cells = [(n, ["" if r.get(key) is None else str(r[key]).strip() for key in keys]) for n, r in records]
    return [(0, keys), *cells]
