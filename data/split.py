"""Hold text out for validation: whole books where there are many, so that no scene is on both sides."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from data.corpus import BookEntry, Corpus

_HELD_OUT_SHARE = 0.1
_SMALLEST_SHARE, _LARGEST_SHARE = 0.05, 0.15  # Whole books seldom come to a tenth exactly.
_MANY_BOOKS = 10
_SHORTEST_SPAN = 2  # One token to predict, and one to predict it from.

Span = tuple[int, int]


@dataclass(frozen=True, kw_only=True)
class Split:
    """The token spans on each side, and the names of the held-out books: none when tails are held out."""

    training: list[Span]
    validation: list[Span]
    held_out: list[str]


def split_corpus(corpus: Corpus) -> Split:
    """Hold out about a tenth. Which books rests on their text alone, not on a seed or a tokenizer."""
    sizes = _sizes(corpus.books)
    chosen = _choose_books(corpus.books, _LARGEST_SHARE)
    chosen_share = sum(sizes[digest] for digest in chosen) / sizes.total()
    if len(sizes) >= _MANY_BOOKS and chosen_share >= _SMALLEST_SHARE:
        return _hold_out_books(corpus.books, chosen)
    return _hold_out_tails(corpus, corpus.books)


def split_by_books(corpus: Corpus) -> Split:
    """The split of runs stored under recipe 1: whole books, if there are two or more."""
    if len(_sizes(corpus.books)) == 1:
        return _hold_out_tails(corpus, corpus.books[:1])
    return _hold_out_books(corpus.books, _choose_books(corpus.books, largest_share=0.5))


def _choose_books(books: Sequence[BookEntry], largest_share: float) -> set[str]:
    """The digests of books that make up a tenth of the text, or as near to it as `largest_share` allows."""
    sizes = _sizes(books)
    total, chosen_size = sizes.total(), 0
    chosen = set()
    for digest in sorted(sizes):
        if chosen_size < total * _HELD_OUT_SHARE and chosen_size + sizes[digest] <= total * largest_share:
            chosen.add(digest)
            chosen_size += sizes[digest]
    return chosen


def _hold_out_books(books: Sequence[BookEntry], digests: set[str]) -> Split:
    held_out = [book for book in books if book.digest in digests]
    return Split(
        training=_merged((book.start, book.end) for book in books if book.digest not in digests),
        validation=_merged((book.start, book.end) for book in held_out),
        held_out=[book.name for book in held_out],
    )


def _hold_out_tails(corpus: Corpus, books: Sequence[BookEntry]) -> Split:
    """The last tenth of each book. One that is too short to cut is trained on whole."""
    training, validation = [], []
    for book in books:
        tail = max(_SHORTEST_SPAN, round((book.end - book.start) * _HELD_OUT_SHARE))
        cut = book.end - tail
        if book.conversations:  # The one that the cut falls in is held out whole.
            within = np.searchsorted(corpus.paragraphs[:, 1], cut, side="right")
            cut = int(corpus.paragraphs[within, 0]) - 1
        if cut - book.start >= _SHORTEST_SPAN:
            training.append((book.start, cut))
            validation.append((cut, book.end))
        else:
            training.append((book.start, book.end))
    if not validation and corpus.conversations:
        raise ValueError("there are too few conversations to train and validate on; put more in one file")
    if not validation:
        raise ValueError(
            f"the text is too short to train and validate on: {books[-1].end - len(books)} tokens"
        )
    return Split(training=_merged(training), validation=validation, held_out=[])


def _sizes(books: Sequence[BookEntry]) -> Counter[str]:
    """Characters by digest, so that copies of a book count as one and stay on one side."""
    sizes: Counter[str] = Counter()
    for book in books:
        sizes[book.digest] += book.characters
    return sizes


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Neighbours share a span, so that short texts pack into full rows."""
    merged: list[Span] = []
    for start, end in spans:
        if merged and merged[-1][1] == start:
            start, _ = merged.pop()
        merged.append((start, end))
    return merged
