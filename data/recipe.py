"""How a run's files become its training and validation text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from data.books import Book, Progress, list_files, read_books
from data.corpus import LONGEST_PIECE, Corpus
from data.split import Split, split_corpus


@dataclass(frozen=True)
class Recipe:
    """Today's steps, with the user's choices. A stored run names the version that it began with.

    A change that gives other tokens or another split needs a new version, and a subclass like `RecipeV1`
    for the one before. Then cached corpora are made afresh, and older runs resume with their own batches.
    """

    version: ClassVar[int] = 2
    longest_piece: ClassVar[int] = LONGEST_PIECE

    unwrap: str = "auto"
    text_column: str | None = None

    def files(self, paths: Sequence[str | Path]) -> list[Path]:
        return list_files(paths)

    def books(self, files: list[Path], progress: Progress = iter) -> Iterator[Book]:
        return read_books(files, self.unwrap, self.text_column, progress)

    def split(self, corpus: Corpus) -> Split:
        return split_corpus(corpus)
