"""Labelled texts for a head: from a table, or from a file or a folder for each class."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from data.classes import Source, find_sources
from data.folders import files_under
from gpt_keras_common.json_lines import looks_like_json
from gpt_keras_common.tables.columns import chosen_column, find_label_column, find_text_column, named_columns
from gpt_keras_common.tables.rows import LABEL_NAMES
from gpt_keras_common.tables.table import TABLE_KINDS, Table, parse_table, table_in_text
from gpt_keras_common.text import NotTextError, class_name, kind_of, read_bytes, read_text

MAX_BYTES = 200 * 2**20

_TREEBANK_SPACING = (
    (re.compile(r"`` ?| ?''"), '"'),  # Double quotation marks
    (re.compile(r"(?<!\S)` (.*?) '(?!\w)"), r"'\1'"),  # Single ones
    (re.compile(r" (n't|'(?:s|re|ve|ll|d|m)|[,.;:!?%)]+|(?<=s )')(?=[\s\"]|$)", re.I), r"\1"),  # Endings
    (re.compile(r"(?<!\S)([($]) "), r"\1"),  # Openings
)


@dataclass
class Labelled:
    texts: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # "file:line" of each row that could not be used.
    choices: list[str] = field(default_factory=list)  # How each source was read, in words.

    def add(self, text: str, label: str, place: str) -> None:
        if text.strip() and label.strip():
            self.texts.append(text.strip())
            self.labels.append(class_name(label))
        else:
            self.skipped.append(place)


def read_labelled(
    arguments: Sequence[str], text_column: str | None = None, label_column: str | None = None
) -> Labelled:
    """The texts in tables, or in a file or a folder for each class, given as PATH or CLASS=PATH."""
    found = Labelled()
    for source in find_sources(arguments):
        before = len(found.texts)
        if source.path.is_dir():
            _add_folder(found, source, text_column)
        else:
            _add_file(found, source, text_column, label_column)
        if len(found.texts) == before:
            raise ValueError(f"{source.path} holds no text with a label")
    return found


def undo_treebank(text: str) -> str:
    """Close up Treebank spacing ("It 's good ."), which GPT never writes. Ordinary text is unchanged."""
    for pattern, replacement in _TREEBANK_SPACING:
        text = pattern.sub(replacement, text)
    return text


def _add_folder(found: Labelled, source: Source, text_column: str | None) -> None:
    """Each file is one text. But a table, or a file that is alone in its folder, holds many."""
    files, label = files_under(source.path), source.label or ""
    documents = [file for file in files if len(files) > 1 and kind_of(file) not in TABLE_KINDS]
    for file in sorted(set(files) - set(documents)):
        _add_file(found, Source(file, label, is_given=True), text_column, None)
    for file in documents:
        try:
            found.add(read_text(file, MAX_BYTES), label, str(file.relative_to(source.path.parent)))
        except NotTextError as error:
            warnings.warn(f"skipped: {error}", stacklevel=1)
    if documents:
        found.choices.append(f"{source.path}: the class {label!r}, one text a file")


def _add_file(found: Labelled, source: Source, text_column: str | None, label_column: str | None) -> None:
    path, names = source.path, [text_column, label_column]
    if source.label is None or kind_of(path) in TABLE_KINDS:
        table = parse_table(read_bytes(path, MAX_BYTES), str(path), names)
    elif looks_like_json(text := read_text(path, MAX_BYTES)):
        table = table_in_text(text, str(path), names)
    else:
        for line in filter(str.strip, text.split("\n")):
            found.add(line, source.label, path.name)
        found.choices.append(f"{path}: the class {source.label!r}, one text a line")
        return
    if source.label is None or (not source.is_given and _has_labels(table, label_column)):
        _add_labelled_rows(found, table, text_column, label_column)
    else:
        texts = find_text_column(table, text_column)
        _add_rows(found, table, texts, [source.label] * len(table.rows))
        found.choices.append(f"{path}: the class {source.label!r}, texts from {table.describe(texts)}")


def _has_labels(table: Table, label_column: str | None) -> bool:
    """Among several tables, one that names a column of labels is not a class by its file's name."""
    return label_column is not None or bool(named_columns(table, LABEL_NAMES))


def _add_labelled_rows(
    found: Labelled, table: Table, text_column: str | None, label_column: str | None
) -> None:
    if not table.rows:
        raise ValueError(f"{table.source} has no rows of data")
    if len(table.names) < 2 or len(table.rows) < 2:
        raise ValueError(
            f"{table.source} is not a table of texts and labels; for one file a class, give them all"
        )
    known_labels = [chosen_column(table, label_column)] if label_column else named_columns(table, LABEL_NAMES)
    texts = find_text_column(table, text_column, other_than=known_labels)
    labels = find_label_column(table, texts, label_column)
    _add_rows(found, table, texts, table.column(labels))
    found.choices.append(
        f"{table.source}: texts from {table.describe(texts)}, labels from {table.describe(labels)}"
    )


def _add_rows(found: Labelled, table: Table, text_column: int, labels: Sequence[str]) -> None:
    name = Path(table.source).name
    for row, label in zip(table.rows, labels, strict=True):
        found.add(row.cells[text_column], label, f"{name}:{row.number}")
    found.skipped += [f"{name}:{line}" for line in table.ragged]
