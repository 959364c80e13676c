"""How release 0.1 read and split a run's text. It serves only to resume the runs that began there.

Their checkpoints hold a checksum of the tokens, so everything here must go on giving the same text, faults
included. The steps that it shares with today's recipe are held to that by tests/fixtures/run-v1-text.
"""

import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import IO

import charset_normalizer

from data.books import MAX_FILE_BYTES, TEXT_KINDS, Book, Progress
from data.corpus import Corpus
from data.gutenberg import strip_boilerplate
from data.recipe import Recipe
from data.split import Split, choose_books, hold_out_books, hold_out_tails
from data.wrapping import blocks, regular_margin, rejoin, sample_breaks
from gpt_keras_common.json_lines import json_records
from gpt_keras_common.tables.table import JSON_LINES_KINDS
from gpt_keras_common.text import kind_of, plain_newlines, read_stream


class RecipeV1(Recipe):
    version = 1
    longest_piece = sys.maxsize

    def files(self, paths: Sequence[str | Path]) -> list[Path]:
        """Linked folders were not followed."""
        files: dict[Path, Path] = {}
        for path in map(Path, paths):
            inside = [file for file in sorted(path.rglob("*")) if _was_read(file.relative_to(path))]
            for file in filter(Path.is_file, inside if path.is_dir() else [path]):
                files.setdefault(file.resolve(), file)
        return list(files.values())

    def books(self, files: list[Path], progress: Progress = iter) -> Iterator[Book]:
        for file in progress(files):
            for name, stream in _streams(file):
                if texts := [text for text in map(_clean, _records(stream, name)) if text]:
                    yield Book(name, texts)

    def split(self, corpus: Corpus) -> Split:
        """Whole books were held out, up to half of the text, as soon as there were two."""
        if len({book.digest for book in corpus.books}) == 1:
            return hold_out_tails(corpus.books[:1])
        return hold_out_books(corpus.books, choose_books(corpus.books, largest_share=0.5))


def _was_read(path: PurePath) -> bool:
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
    return not is_hidden and path.stem.lower() not in ("readme", "license", "licence", "copying")


def _streams(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if file.suffix.lower() != ".zip":
        with file.open("rb") as stream:
            yield str(file), stream
        return
    if not zipfile.is_zipfile(file):
        raise ValueError(f"cannot unpack {file}")
    with zipfile.ZipFile(file) as archive:
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir() and _was_read(PurePath(member.filename)):
                with archive.open(member) as packed:
                    yield f"{file}/{member.filename}", packed


def _records(stream: IO[bytes], name: str) -> list[str]:
    """Only plain text and JSON Lines were read, and only in three encodings."""
    if kind_of(name) not in TEXT_KINDS | JSON_LINES_KINDS:
        return []
    raw = read_stream(stream, name, MAX_FILE_BYTES)
    match = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "cp1252", "utf_16"], threshold=1.0
    ).best()
    if match is None or "\0" in str(match):
        return []
    text = plain_newlines(str(match).removeprefix("\ufeff")).replace("\xa0", " ")
    if kind_of(name) in TEXT_KINDS:
        return [text]
    return [record.text("text") or "" for record in json_records(text, name)]


def _clean(text: str) -> str:
    """Any text with lines of a regular length was rejoined, and markers were left in it."""
    text = strip_boilerplate(text)
    if margin := regular_margin(sample_breaks(blocks(text))):
        text = "\n\n".join(rejoin(block, margin, glue_unspaced=False) for block in blocks(text))
    return text.rstrip().lstrip("\n")
