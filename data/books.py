"""Read files, folders and archives as cleaned books, one at a time."""

import os
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO

from tqdm import tqdm

from data import wrapping
from data.conversations import HEADER_NAMES, Conversation, conversations_in
from data.folders import files_under, is_hidden, skip, skips_paperwork
from data.gutenberg import book_text
from data.markers import split_at_markers
from data.markup import epub_text, page_text, without_embedded_images, word_text
from gpt_keras_common.json_lines import json_records, looks_like_json
from gpt_keras_common.tables.columns import column_texts, find_text_column, named_columns
from gpt_keras_common.tables.rows import TEXT_NAMES
from gpt_keras_common.tables.table import JSON_LINES_KINDS, TABLE_KINDS, Table, parse_table, table_in_text
from gpt_keras_common.text import (
    PAGE_KINDS,
    NotTextError,
    check_size,
    decode_text,
    first_few,
    kind_of,
    read_stream,
)

MAX_FILE_BYTES = 100 * 10**6  # one file, unpacked: it is cleaned in memory
MAX_ARCHIVE_BYTES = 20 * 10**9  # one .zip, unpacked

TEXT_KINDS = {"", ".txt", ".text", ".md", ".markdown", ".rst", ".utf8", ".utf-8"}
_DOCUMENT_KINDS = {*TEXT_KINDS, *PAGE_KINDS, ".epub", ".docx"}
_KINDS = _DOCUMENT_KINDS | TABLE_KINDS
_KINDS_IN_WORDS = ".txt, .md, .html, .epub, .docx, .jsonl, .csv or .xlsx"
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)

Progress = Callable[[list[Path]], Iterable[Path]]  # Wraps the files as they are read, as `tqdm` does.


@dataclass(frozen=True)
class Book:
    """One file's cleaned text: a single text, or one for each record or each stretch between markers.

    If its records are conversations, a model is tuned on those, and the texts are their answers.
    """

    name: str
    texts: list[str]
    conversations: list[Conversation] = field(default_factory=list)


def reading_bar(files: list[Path]) -> Iterable[Path]:
    return tqdm(files, desc="reading", unit="file", leave=False, disable=None)


def check_paths(paths: Iterable[str | Path]) -> None:
    for path in paths:
        if not Path(path).expanduser().exists():
            raise FileNotFoundError(f"no such file or folder: {path}")


def list_files(paths: Sequence[str | Path]) -> list[Path]:
    """The files at or under `paths`, each once and in a fixed order, without hidden files."""
    check_paths(paths)
    files: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        for file in files_under(path) if path.is_dir() else [path]:
            if kind_of(file) in _KINDS:
                check_size(file.stat().st_size, str(file), MAX_FILE_BYTES)
            files.setdefault(file.resolve(), file)
    return list(files.values())


def read_books(
    files: list[Path], unwrap: str = "auto", text_column: str | None = None, progress: Progress = iter
) -> Iterator[Book]:
    """The books in `files`. What is not a book is skipped with a notice."""
    reader = _Reader(unwrap, text_column)
    has_documents = _has_documents(map(str, files))
    found = False
    for file in progress(files):
        for book in reader.read_file(file, has_documents):
            found = True
            yield book
    if not found:
        raise ValueError(f"found no text to read: give {_KINDS_IN_WORDS} files, plain or in .gz or .zip")
    reader.report()


def _has_documents(names: Iterable[str]) -> bool:
    return any(kind_of(name) in _DOCUMENT_KINDS | JSON_LINES_KINDS for name in names)


class _Reader:
    """Turns files into books, and notes what it changed, so that one notice can cover many files."""

    def __init__(self, unwrap: str, text_column: str | None) -> None:
        self._unwrap, self._text_column = unwrap, text_column
        self._rejoined: list[str] = []
        self._cut_at_markers: list[str] = []
        self._tables: list[str] = []

    def read_file(self, file: Path, among_documents: bool) -> Iterator[Book]:
        try:
            if file.suffix.lower() == ".zip":
                yield from self._read_zip(file, among_documents)
            else:
                with file.open("rb") as stream:
                    yield from self._read_stream(stream, str(file), among_documents)
        except _ARCHIVE_ERRORS as error:
            raise ValueError(f"cannot unpack {file}: {error}") from error

    def report(self) -> None:
        if self._rejoined:
            _notify("rejoined the wrapped lines of {}; --unwrap never keeps them", self._rejoined)
        if self._cut_at_markers:
            _notify("cut {} into texts at the typed start and end markers", self._cut_at_markers)
        if self._tables and self._unwrap == "always":
            _notify("kept the lines of {}: --unwrap does not reach inside records", self._tables)

    def _read_zip(self, file: Path, among_documents: bool) -> Iterator[Book]:
        with zipfile.ZipFile(file) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), str(file), MAX_ARCHIVE_BYTES)
            names = sorted(member.filename for member in archive.infolist() if not member.is_dir())
            names = [name for name in names if not any(map(is_hidden, PurePath(name).parts))]
            names = [name for name in names if not skips_paperwork(PurePath(file, name))]
            among_documents = among_documents or _has_documents(names)
            for name in names:
                with archive.open(name) as stream:
                    yield from self._read_stream(stream, f"{file}{os.sep}{name}", among_documents)

    def _read_stream(self, stream: IO[bytes], name: str, among_documents: bool) -> Iterator[Book]:
        kind = kind_of(name)
        if kind not in _KINDS:
            skip(name, f"not a book ({_KINDS_IN_WORDS})")
            return
        raw = read_stream(stream, name, MAX_FILE_BYTES)
        try:
            if kind in TABLE_KINDS:
                book = self._table_book(raw, name, among_documents and kind not in JSON_LINES_KINDS)
            else:
                book = self._document_book(raw, name)
        except (NotTextError, _NoTexts) as error:
            warnings.warn(f"skipped: {error}", stacklevel=1)
            return
        texts = [_trim(text) for text in book.texts if text.strip()]
        if texts:
            yield Book(name, texts, book.conversations)
        else:
            skip(name, "it holds no text")

    def _document_book(self, raw: bytes, name: str) -> Book:
        kind = kind_of(name)
        text = _document_text(raw, name)
        if kind in TEXT_KINDS and _is_json_objects(text):
            table = table_in_text(text, name)
            return self._conversations(table, raw) or Book(name, self._record_texts(table))
        body = book_text(text, name)
        texts = self._split(body, name)
        # Markup says itself where its lines break.
        mode = "never" if kind not in TEXT_KINDS and self._unwrap == "auto" else self._unwrap
        unwrapped = wrapping.unwrap(texts, mode, is_gutenberg=body != text)
        if unwrapped != texts:
            self._rejoined.append(name)
        return Book(name, unwrapped)

    def _table_book(self, raw: bytes, name: str, may_be_catalogue: bool) -> Book:
        """A table that lies among books may only list them, so there its column of texts has to be named."""
        with _passed_over(may_be_catalogue):
            table = parse_table(raw, name, [self._text_column, *HEADER_NAMES])
        if book := self._conversations(table, raw):
            return book
        with _passed_over(may_be_catalogue):
            if may_be_catalogue and self._text_column is None and not named_columns(table, TEXT_NAMES):
                raise ValueError(f'{name} has no column named "text"; to train on it, give --text_column')
            return Book(name, self._record_texts(table))

    def _conversations(self, table: Table, raw: bytes) -> Book | None:
        found = conversations_in(table, raw) if self._text_column is None else []
        return Book(table.source, [each.answers for each in found], found) if found else None

    def _record_texts(self, table: Table) -> list[str]:
        if not table.rows:
            return []
        column = find_text_column(table, self._text_column)
        was_chosen_here = self._text_column is None and table.names[column] != "text"
        if was_chosen_here and table.names != [""]:
            message = f"{table.source}: took the texts from {table.describe(column)}"
            warnings.warn(f"{message}; --text_column chooses another", stacklevel=1)
        self._tables.append(table.source)
        records = (book_text(record, table.source) for record in column_texts(table, column))
        return [text for record in records for text in self._split(record, table.source)]

    def _split(self, text: str, name: str) -> list[str]:
        texts = split_at_markers(text)
        if len(texts) > 1 and self._cut_at_markers[-1:] != [name]:
            self._cut_at_markers.append(name)
        return texts


def _document_text(raw: bytes, name: str) -> str:
    kind = kind_of(name)
    if kind == ".epub":
        return epub_text(raw, name, MAX_FILE_BYTES)
    if kind == ".docx":
        return word_text(raw, name)
    text = decode_text(raw, name)
    return page_text(text, name) if kind in PAGE_KINDS else without_embedded_images(text)


def _is_json_objects(text: str) -> bool:
    """Whether `text` is JSON objects from start to end. A book may only open with one."""
    try:
        return looks_like_json(text) and all(record.fields for record in json_records(text, "text"))
    except ValueError:
        return False


class _NoTexts(ValueError):
    """A table that gives no texts, and is passed over because there are books beside it."""


@contextmanager
def _passed_over(may_be_catalogue: bool) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if may_be_catalogue:
            raise _NoTexts(error) from error
        raise


def _trim(text: str) -> str:
    """Without blank lines around it, but with the indent of its first line."""
    first_letter = len(text) - len(text.lstrip())
    return text[text.rfind("\n", 0, first_letter) + 1 :].rstrip()


def _notify(template: str, files: list[str]) -> None:
    names = first_few([PurePath(file).name for file in files], 3)
    warnings.warn(
        template.format(f"{len(files):,} files ({names})" if len(files) > 3 else names), stacklevel=1
    )
