"""A tokenized corpus on disk: written book by book, read through a memory map."""

import hashlib
import itertools
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock

from data.books import Book, list_files, read_books
from data.paragraphs import split_paragraphs
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.cache import cache_dir
from gpt_keras_common.files import atomic_folder, check_new
from gpt_keras_common.folders import read_manifest, write_manifest

_VERSION = 1
_CLEANING = 1  # Raise when cleaning gives other text, so that cached corpora are made afresh.
_MANIFEST = "corpus.json"
_TOKEN = np.dtype("<u4")
_OFFSET = np.dtype("<i8")
_PARAGRAPHS_AT_ONCE = 512

Progress = Callable[[list[Path]], Iterable[Path]]


@dataclass(frozen=True, kw_only=True)
class BookEntry:
    """Where a book's tokens lie. `digest` and `characters` describe its text, whatever the tokenizer."""

    name: str
    digest: str
    characters: int
    start: int
    end: int


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """Every book's tokens, end to end, each text opening with `start_id`."""

    tokens: np.ndarray
    paragraphs: np.ndarray  # [paragraph, (start, end)]
    books: list[BookEntry]
    start_id: int
    checksum: int


def is_corpus(path: str | Path) -> bool:
    return (Path(path).expanduser() / _MANIFEST).is_file()


def write_corpus(books: Iterable[Book], tokenizer: Tokenizer, out: Path) -> None:
    """Tokenize `books` into the folder `out`, which must be new or empty."""
    check_new(out)
    with atomic_folder(out.resolve()) as folder:
        with (folder / "tokens.bin").open("wb") as tokens, (folder / "paragraphs.bin").open("wb") as spans:
            entries = [asdict(_append(book, tokenizer, tokens, spans)) for book in books]
        write_manifest(
            folder / _MANIFEST,
            _VERSION,
            tokenizer=tokenizer.fingerprint,
            checksum=_checksum(folder),
            books=entries,
        )


def read_corpus(folder: Path, tokenizer: Tokenizer) -> Corpus:
    """Open a corpus that was written with `tokenizer`."""
    manifest = read_manifest(folder / _MANIFEST, _VERSION)
    try:
        corpus = Corpus(
            tokens=np.memmap(folder / "tokens.bin", _TOKEN, "r"),
            paragraphs=np.memmap(folder / "paragraphs.bin", _OFFSET, "r").reshape(-1, 2),
            books=[BookEntry(**entry) for entry in manifest["books"]],
            start_id=tokenizer.start_id,
            checksum=manifest["checksum"],
        )
        starts, ends = [book.start for book in corpus.books], [book.end for book in corpus.books]
        if corpus.checksum != _checksum(folder) or [0, *ends] != [*starts, len(corpus.tokens)]:
            raise ValueError("its files do not match corpus.json")
    except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
        raise ValueError(
            f"the corpus {folder} is damaged ({error}); delete it and prepare it again"
        ) from error
    if manifest.get("tokenizer") != tokenizer.fingerprint:
        raise ValueError(f"the corpus {folder} was prepared for another tokenizer; give the raw text instead")
    return corpus


def open_corpus(paths: Sequence[str | Path], tokenizer: Tokenizer, progress: Progress = iter) -> Corpus:
    """The prepared corpus at `paths`, or the raw text there, prepared once into the cache.

    `progress` wraps the list of files when they have to be read, as `tqdm` does.
    """
    if any(map(is_corpus, paths)):
        if len(paths) > 1:
            raise ValueError(
                "a prepared corpus cannot be mixed with other data; prepare all the text together"
            )
        return read_corpus(Path(paths[0]).expanduser(), tokenizer)
    files = list_files(paths)
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = hashlib.sha256(
        json.dumps([_VERSION, _CLEANING, tokenizer.fingerprint, stamps]).encode()
    ).hexdigest()
    folder = cache_dir() / "corpora" / key[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            write_corpus(read_books(progress(files)), tokenizer, folder)
    return read_corpus(folder, tokenizer)


def _append(book: Book, tokenizer: Tokenizer, tokens: IO[bytes], spans: IO[bytes]) -> BookEntry:
    start = end = tokens.tell() // _TOKEN.itemsize
    digest = hashlib.sha256()
    for text in book.texts:
        digest.update(text.encode())
        tokens.write(np.array([tokenizer.start_id], _TOKEN).tobytes())
        end += 1
        for ids in _encode_paragraphs(text, tokenizer):
            tokens.write(np.array(ids, _TOKEN).tobytes())
            spans.write(np.array([end, end + len(ids)], _OFFSET).tobytes())
            end += len(ids)
    characters = sum(map(len, book.texts))
    name = Path(book.name).name
    return BookEntry(name=name, digest=digest.hexdigest()[:16], characters=characters, start=start, end=end)


def _encode_paragraphs(text: str, tokenizer: Tokenizer) -> Iterator[list[int]]:
    # In running text GPT-2 reads a blank line as two line breaks, but at the end of a string as one rare
    # token. So the breaks are encoded one by one.
    line_break = tokenizer.encode("\n")
    paragraphs = split_paragraphs(text)
    while batch := list(itertools.islice(paragraphs, _PARAGRAPHS_AT_ONCE)):
        encoded = tokenizer.encode_batch([paragraph for paragraph, _ in batch])
        for ids, (_, breaks) in zip(encoded, batch, strict=True):
            yield ids + line_break * breaks


def _checksum(folder: Path) -> int:
    checksum = 0
    for name in ("tokens.bin", "paragraphs.bin"):
        with (folder / name).open("rb") as file:
            while chunk := file.read(2**16):
                checksum = zlib.crc32(chunk, checksum)
    return checksum
