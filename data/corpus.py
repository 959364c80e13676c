"""A tokenized corpus on disk: written book by book, read through a memory map."""

import functools
import hashlib
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from data.books import Book
from data.paragraphs import split_paragraphs, split_pieces
from gpt_keras_common.files import atomic_folder, check_new
from gpt_keras_common.folders import read_manifest, write_manifest

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer

VERSION = 1
# A tokenizer takes some 150 bytes of memory for each character that it is given at once.
_LONGEST_PIECE = 20_000
_PIECES_AT_ONCE = 10

_MANIFEST, _TOKENS, _PARAGRAPHS = "corpus.json", "tokens.bin", "paragraphs.bin"
_TOKEN = np.dtype("<u4")
_OFFSET = np.dtype("<i8")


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
    """A folder of raw text may hold a corpus.json of the user's own, so the tokens have to be there too."""
    folder = Path(path).expanduser()
    return (folder / _MANIFEST).is_file() and any((folder / name).exists() for name in (_TOKENS, _PARAGRAPHS))


def write_corpus(books: Iterable[Book], tokenizer: "Tokenizer", out: Path) -> None:
    """Tokenize `books` into the folder `out`, which must be new or empty."""
    check_new(out)
    with atomic_folder(out.resolve()) as folder:
        with (folder / _TOKENS).open("w+b") as tokens, (folder / _PARAGRAPHS).open("w+b") as spans:
            writer = _Writer(tokenizer, tokens, spans)
            entries = [asdict(writer.add(book)) for book in books]
            checksum = _checksum(tokens, spans)
        write_manifest(
            folder / _MANIFEST, VERSION, tokenizer=tokenizer.fingerprint, checksum=checksum, books=entries
        )


def corpus_in_memory(books: Iterable[Book], tokenizer: "Tokenizer") -> Corpus:
    """What `write_corpus` and `read_corpus` would give, without a disk."""
    tokens, spans = io.BytesIO(), io.BytesIO()
    writer = _Writer(tokenizer, tokens, spans)
    entries = [writer.add(book) for book in books]
    return Corpus(
        tokens=np.frombuffer(tokens.getbuffer(), _TOKEN),
        paragraphs=np.frombuffer(spans.getbuffer(), _OFFSET).reshape(-1, 2),
        books=entries,
        start_id=tokenizer.start_id,
        checksum=_checksum(tokens, spans),
    )


def read_corpus(folder: Path, tokenizer: "Tokenizer") -> Corpus:
    """Open a corpus that was written with `tokenizer`."""
    manifest = read_manifest(folder / _MANIFEST, VERSION)
    try:
        corpus = Corpus(
            tokens=np.memmap(folder / _TOKENS, _TOKEN, "r"),
            paragraphs=np.memmap(folder / _PARAGRAPHS, _OFFSET, "r").reshape(-1, 2),
            books=[BookEntry(**entry) for entry in manifest["books"]],
            start_id=tokenizer.start_id,
            checksum=manifest["checksum"],
        )
        _check_whole(corpus, folder)
    except (KeyError, TypeError, ValueError, FileNotFoundError) as error:
        raise ValueError(
            f"the corpus {folder} is damaged ({error}); delete it and prepare it again"
        ) from error
    if manifest.get("tokenizer") != tokenizer.fingerprint:
        raise ValueError(f"the corpus {folder} was prepared for another tokenizer; give the raw text instead")
    return corpus


def _check_whole(corpus: Corpus, folder: Path) -> None:
    with (folder / _TOKENS).open("rb") as tokens, (folder / _PARAGRAPHS).open("rb") as spans:
        is_unchanged = _checksum(tokens, spans) == corpus.checksum
    starts, ends = [book.start for book in corpus.books], [book.end for book in corpus.books]
    books_cover_tokens = [0, *ends] == [*starts, len(corpus.tokens)]
    if not (is_unchanged and books_cover_tokens):
        raise ValueError(f"its files do not match {_MANIFEST}")


def _checksum(*streams: IO[bytes]) -> int:
    checksum = 0
    for stream in streams:
        stream.seek(0)
        while chunk := stream.read(2**16):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


class _Writer:
    """Appends books to a stream of tokens and a stream of their paragraphs' spans."""

    def __init__(self, tokenizer: "Tokenizer", tokens: IO[bytes], spans: IO[bytes]) -> None:
        self._tokenizer, self._tokens, self._spans = tokenizer, tokens, spans
        self._count = 0
        self._keeps_lines = "\n" in tokenizer.decode(tokenizer.encode("a\nb"))  # GPT-1 drops line breaks.
        self._line_breaks_in = functools.cache(lambda token: tokenizer.spell(token, None).count(b"\n"))
        # Where one token does for both, the next text's start is this one's end.
        end_id = tokenizer.end_id
        self._ending = [] if end_id is None or end_id == tokenizer.start_id else [end_id]

    def add(self, book: Book) -> BookEntry:
        start, digest = self._count, hashlib.sha256()
        for text in book.texts:
            digest.update(text.encode())
            self._add_text(text)
        return BookEntry(
            name=Path(book.name).name,
            digest=digest.hexdigest()[:16],
            characters=sum(map(len, book.texts)),
            start=start,
            end=self._count,
        )

    def _add_text(self, text: str) -> None:
        self._write([self._tokenizer.start_id])
        boundaries = [self._count]
        # A token may join line breaks to the text around them, so paragraphs cannot be encoded apart.
        for part in [text] if self._keeps_lines else split_paragraphs(text):
            boundaries += self._add_paragraphs(part)
        boundaries = list(dict.fromkeys(boundaries))  # A paragraph of spaces may have no token of its own.
        self._write(self._ending)
        boundaries[-1] = self._count  # The ending belongs to the last paragraph.
        self._spans.write(np.array([boundaries[:-1], boundaries[1:]], _OFFSET).T.tobytes())

    def _add_paragraphs(self, text: str) -> list[int]:
        """Write the text's tokens. A paragraph ends with the token that holds its last line break."""
        line_ends: list[int] = []
        for ids in self._encode(text):
            for end, token in enumerate(ids, self._count + 1):
                line_ends += [end] * self._line_breaks_in(token)
            self._write(ids)
        lines_so_far = list(itertools.accumulate(each.count("\n") for each in split_paragraphs(text)))[:-1]
        return [*(line_ends[lines - 1] for lines in lines_so_far), self._count]

    def _encode(self, text: str) -> Iterator[list[int]]:
        """The ids of the whole text, a piece at a time."""
        pieces = split_pieces(text, _LONGEST_PIECE)
        yield self._tokenizer.encode(next(pieces))
        if self._tokenizer.opens_with_space:  # Only the first piece may get that space.
            yield from map(self._tokenizer.encode_within, pieces)
        while batch := list(itertools.islice(pieces, _PIECES_AT_ONCE)):
            yield from self._tokenizer.encode_batch(batch)

    def _write(self, ids: list[int]) -> None:
        self._tokens.write(np.array(ids, _TOKEN).tobytes())
        self._count += len(ids)
