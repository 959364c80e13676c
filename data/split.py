"""Hold text out for validation by whole books, so that no scene is on both sides."""

from collections import Counter
from dataclasses import dataclass

from data.corpus import BookEntry, Corpus

_HELD_OUT_SHARE = 0.1

Span = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Split:
    """The token spans on each side, and the names of the held-out books: none when a tail is held out."""

    training: list[Span]
    validation: list[Span]
    held_out: list[str]


def split_corpus(corpus: Corpus) -> Split:
    """Hold out a tenth or more. The choice rests on the books' text alone, not on a seed or a tokenizer."""
    sizes: Counter[str] = Counter()
    for book in corpus.books:
        sizes[book.digest] += book.characters  # Copies of a book stay together.
    if len(sizes) == 1:
        end = corpus.books[0].end
        cut = end - max(2, round(end * _HELD_OUT_SHARE))
        if cut < 2:
            raise ValueError(f"the text is too short to train and validate on: {end - 1} tokens")
        return Split(training=[(0, cut)], validation=[(cut, end)], held_out=[])

    held: set[str] = set()
    total, held_size = sizes.total(), 0
    for digest in sorted(sizes):
        if held_size < total * _HELD_OUT_SHARE and held_size + sizes[digest] <= total / 2:
            held.add(digest)
            held_size += sizes[digest]
    validation = [book for book in corpus.books if book.digest in held]
    training = [book for book in corpus.books if book.digest not in held]
    return Split(
        training=_spans(training), validation=_spans(validation), held_out=[b.name for b in validation]
    )


def _spans(books: list[BookEntry]) -> list[Span]:
    """Neighbours share a span, so that short texts pack into full rows."""
    spans: list[Span] = []
    for book in books:
        start = spans.pop()[0] if spans and spans[-1][1] == book.start else book.start
        spans.append((start, book.end))
    return spans
