"""A tokenized corpus on disk: written book by book, read through a memory map."""

import functools
import hashlib
import io
import itertools
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from data.books import Book
from data.conversations import Conversation
from data.paragraphs import split_paragraphs, split_pieces
from gpt_keras_common.files import atomic_folder, check_new
from gpt_keras_common.folders import read_manifest, write_manifest

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer

VERSION = 2
# A tokenizer takes some 150 bytes of memory for each character that it is given at once.
_LONGEST_PIECE = 20_000
_PIECES_AT_ONCE = 10

_MANIFEST, _TOKENS, _PARAGRAPHS = "corpus.json", "tokens.bin", "paragraphs.bin"
_PROMPTS = "prompts.bin"  # Version 1 has none.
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
    conversations: int = 0


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """Every book's tokens, end to end, each text opening with `start_id`.

    A conversation has the tokens that its template gives. All but the first are one paragraph.
    """

    tokens: np.ndarray
    paragraphs: np.ndarray  # [paragraph, (start, end)]
    prompts: np.ndarray  # The same, for the stretches of conversations that are read and not learned.
    books: list[BookEntry]
    start_id: int
    checksum: int

    @property
    def conversations(self) -> int:
        return sum(book.conversations for book in self.books)

    @property
    def longest_conversation(self) -> int:
        """The length of the row that it needs, or 0."""
        starts, ends = self.paragraphs.T
        return int((ends - starts)[self.is_conversation(starts)].max()) if self.conversations else 0

    def is_conversation(self, paragraph_starts: np.ndarray) -> np.ndarray:
        """The token before such a paragraph is the first of its prompt."""
        return self.learned(paragraph_starts - 1, paragraph_starts) == 0

    def learned(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How many of the tokens from each start to its end lie outside the prompts."""
        before_start, before_end = (np.interp(places, *self._prompt_totals) for places in (starts, ends))
        return ends - starts - (before_end - before_start).astype(np.int64)

    @functools.cached_property
    def _prompt_totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each place where a prompt starts or ends, and the number of prompt tokens before it."""
        starts, ends = np.vstack([(0, 0), self.prompts]).astype(float).T
        totals = np.cumsum(ends - starts)
        return np.ravel([starts, ends], "F"), np.ravel([totals - (ends - starts), totals], "F")


def is_corpus(path: str | Path) -> bool:
    """A folder of raw text may hold a corpus.json of the user's own, so the tokens have to be there too."""
    folder = Path(path).expanduser()
    return (folder / _MANIFEST).is_file() and any((folder / name).exists() for name in (_TOKENS, _PARAGRAPHS))


def write_corpus(books: Iterable[Book], tokenizer: "Tokenizer", out: Path) -> None:
    """Tokenize `books` into the folder `out`, which must be new or empty."""
    check_new(out)
    with atomic_folder(out.resolve()) as folder:
        with ExitStack() as stack:
            files = [stack.enter_context((folder / n).open("w+b")) for n in (_TOKENS, _PARAGRAPHS, _PROMPTS)]
            writer = _Writer(tokenizer, *files)
            entries = [writer.add(book) for book in books]
            checksum = _checksum(*files)
        write_manifest(
            folder / _MANIFEST,
            VERSION,
            tokenizer=tokenizer.fingerprint,
            chat_template=_template_used(tokenizer, entries),
            checksum=checksum,
            books=list(map(asdict, entries)),
        )


def corpus_in_memory(books: Iterable[Book], tokenizer: "Tokenizer") -> Corpus:
    """What `write_corpus` and `read_corpus` would give, without a disk."""
    tokens, spans, prompts = io.BytesIO(), io.BytesIO(), io.BytesIO()
    writer = _Writer(tokenizer, tokens, spans, prompts)
    entries = [writer.add(book) for book in books]
    return Corpus(
        tokens=np.frombuffer(tokens.getbuffer(), _TOKEN),
        paragraphs=np.frombuffer(spans.getbuffer(), _OFFSET).reshape(-1, 2),
        prompts=np.frombuffer(prompts.getbuffer(), _OFFSET).reshape(-1, 2),
        books=entries,
        start_id=tokenizer.start_id,
        checksum=_checksum(tokens, spans, prompts),
    )


def read_corpus(folder: Path, tokenizer: "Tokenizer") -> Corpus:
    """Open a corpus that was written with `tokenizer`."""
    manifest = read_manifest(folder / _MANIFEST, VERSION, earlier=[1])
    try:
        prompts = (folder / _PROMPTS).read_bytes() if (folder / _PROMPTS).exists() else b""
        corpus = Corpus(
            tokens=np.memmap(folder / _TOKENS, _TOKEN, "r"),
            paragraphs=np.memmap(folder / _PARAGRAPHS, _OFFSET, "r").reshape(-1, 2),
            prompts=np.frombuffer(prompts, _OFFSET).reshape(-1, 2),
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
    if manifest.get("chat_template") != _template_used(tokenizer, corpus.books):
        raise ValueError(f"the corpus {folder} was prepared for another chat template; give the raw files")
    return corpus


def _template_used(tokenizer: "Tokenizer", books: list[BookEntry]) -> str | None:
    return tokenizer.for_chat().chat_template if any(book.conversations for book in books) else None


def _check_whole(corpus: Corpus, folder: Path) -> None:
    with (folder / _TOKENS).open("rb") as tokens, (folder / _PARAGRAPHS).open("rb") as spans:
        is_unchanged = _checksum(tokens, spans, io.BytesIO(corpus.prompts.tobytes())) == corpus.checksum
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
    """Appends books to a stream of tokens, and to streams of their paragraphs' and their prompts' spans."""

    def __init__(
        self, tokenizer: "Tokenizer", tokens: IO[bytes], spans: IO[bytes], prompts: IO[bytes]
    ) -> None:
        self._tokenizer, self._tokens, self._spans, self._prompts = tokenizer, tokens, spans, prompts
        self._count = 0
        self._keeps_lines = "\n" in tokenizer.decode(tokenizer.encode("a\nb"))  # GPT-1 drops line breaks.
        self._line_breaks_in = functools.cache(lambda token: tokenizer.spell(token, None).count(b"\n"))
        # Where one token does for both, the next text's start is this one's end.
        end_id = tokenizer.end_id
        self._ending = [] if end_id is None or end_id == tokenizer.start_id else [end_id]

    def add(self, book: Book) -> BookEntry:
        start, digest = self._count, hashlib.sha256()
        for conversation in book.conversations:
            digest.update(ascii(conversation.messages).encode())
            self._add_conversation(conversation)
        for text in [] if book.conversations else book.texts:
            digest.update(text.encode())
            if unmarked := self._tokenizer.without_outer_markers(text):
                self._add_text(unmarked)
        return BookEntry(
            name=Path(book.name).name,
            digest=digest.hexdigest()[:16],
            characters=sum(map(len, book.texts)),
            start=start,
            end=self._count,
            conversations=len(book.conversations),
        )

    def _add_conversation(self, conversation: Conversation) -> None:
        ids, is_answer = conversation.encode(self._tokenizer)
        # The first token has nothing to be predicted from, so a prompt always opens there.
        prompt_edges = np.flatnonzero(np.diff([True, False, *is_answer[1:], True]))
        self._prompts.write((self._count + prompt_edges).astype(_OFFSET).tobytes())
        self._spans.write(np.array([self._count + 1, self._count + len(ids)], _OFFSET).tobytes())
        self._write(ids)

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
