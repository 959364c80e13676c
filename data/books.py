"""Read files, folders and archives as cleaned books, one at a time."""

import gzip
import json
import os
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import IO

from data.gutenberg import strip_boilerplate
from data.paragraphs import unwrap
from gpt_keras_common.text import decode_text

MAX_FILE_BYTES = 100 * 10**6  # one file, unpacked: it is cleaned in memory
MAX_ARCHIVE_BYTES = 20 * 10**9  # one .zip, unpacked

_TEXT_SUFFIXES = {"", ".txt", ".text", ".md", ".markdown", ".rst", ".utf8", ".utf-8"}
_JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
_PAPERWORK = {"readme", "license", "licence", "copying"}
_USUAL_BOILERPLATE = 30_000  # characters; header and licence together come to about 20,000
_ARCHIVE_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError)


@dataclass(frozen=True)
class Book:
    """One file's cleaned text: a single text, or one for each JSON Lines record."""

    name: str
    texts: list[str]


def list_files(paths: Iterable[str | Path]) -> list[Path]:
    """The files at or under `paths`, each once and in a fixed order, without hidden files."""
    files: dict[Path, Path] = {}
    for path in (Path(path).expanduser() for path in paths):
        if not path.exists():
            raise FileNotFoundError(f"no such file or folder: {path}")
        found = [path]
        if path.is_dir():
            found = [file for file in sorted(path.rglob("*")) if file.is_file()]
            found = [file for file in found if _is_wanted(file.relative_to(path))]
        for file in found:
            if (
                file.stat().st_size > MAX_FILE_BYTES
                and _suffix(file) in _TEXT_SUFFIXES | _JSON_LINES_SUFFIXES
            ):
                raise _too_large(str(file))
            files.setdefault(file.resolve(), file)
    return list(files.values())


def read_books(files: Iterable[Path]) -> Iterator[Book]:
    """The books in `files`. What is not a book draws a warning and is skipped."""
    found = False
    for file in files:
        try:
            for book in _read_zip(file) if file.suffix.lower() == ".zip" else _read_file(file):
                found = True
                yield book
        except _ARCHIVE_ERRORS as error:
            raise ValueError(f"cannot unpack {file}: {error}") from error
    if not found:
        raise ValueError("found no text to read: give .txt, .md or .jsonl files, plain or in .gz or .zip")


def _is_wanted(path: PurePath) -> bool:
    """Whether to read a file that was found in a folder or an archive, and not asked for by name."""
    if any(part.startswith((".", "__MACOSX")) for part in path.parts):
        return False
    if path.stem.lower() in _PAPERWORK:
        warnings.warn(f"skipped {path}: not a book (name it by itself to include it)", stacklevel=2)
        return False
    return True


def _suffix(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix


def _too_large(name: str) -> ValueError:
    return ValueError(
        f"{name} holds more than {MAX_FILE_BYTES / 1e6:g} MB of text; split it into smaller files"
    )


def _read_file(file: Path) -> Iterator[Book]:
    with file.open("rb") as stream:
        yield from _read_stream(stream, str(file))


def _read_zip(file: Path) -> Iterator[Book]:
    with zipfile.ZipFile(file) as archive:
        members = sorted(archive.infolist(), key=lambda member: member.filename)
        if sum(member.file_size for member in members) > MAX_ARCHIVE_BYTES:
            raise ValueError(f"{file} unpacks to more than {MAX_ARCHIVE_BYTES / 1e9:g} GB; split it")
        for member in members:
            if not member.is_dir() and _is_wanted(PurePath(member.filename)):
                with archive.open(member) as stream:
                    yield from _read_stream(stream, f"{file}{os.sep}{member.filename}")


def _read_stream(stream: IO[bytes], name: str) -> Iterator[Book]:
    suffix = _suffix(PurePath(name))
    if suffix not in _TEXT_SUFFIXES | _JSON_LINES_SUFFIXES:
        warnings.warn(f"skipped {name}: not a book (.txt, .md or .jsonl)", stacklevel=2)
        return
    raw = (gzip.GzipFile(fileobj=stream) if name.lower().endswith(".gz") else stream).read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise _too_large(name)
    try:
        text = decode_text(raw, name)
    except ValueError as error:
        warnings.warn(f"skipped: {error}", stacklevel=2)
        return
    del raw
    records = _records(text, name) if suffix in _JSON_LINES_SUFFIXES else [text]
    texts = [cleaned for record in records if (cleaned := _clean(record, name))]
    if texts:
        yield Book(name, texts)
    else:
        warnings.warn(f"skipped {name}: it holds no text", stacklevel=2)


def _records(text: str, name: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise ValueError(
                f"{name}, line {number}: not JSON; each line must be one whole record"
            ) from error
        content = record.get("text") if isinstance(record, dict) else record
        if not isinstance(content, str):
            raise ValueError(
                f'{name}, line {number}: expected a record like {{"text": "..."}}, got {line[:40]}'
            )
        # JSON can spell half of a surrogate pair, which no tokenizer takes.
        yield re.sub(r"\r\n?", "\n", content).encode(errors="replace").decode()


def _clean(text: str, name: str) -> str:
    body = strip_boilerplate(text)
    lost = len(text) - len(body)
    if lost > len(text) / 2 or lost > max(_USUAL_BOILERPLATE, len(text) / 10):
        message = f"{name} lost {lost / len(text):.0%} of its text as Gutenberg boilerplate"
        warnings.warn(f"{message}; check it with `gpt-keras prepare --show`", stacklevel=2)
    return unwrap(body).rstrip().lstrip("\n")
