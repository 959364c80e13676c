"""How a run's files become its training and validation text."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from data.books import Book, Progress, read_books
from data.corpus import Corpus
from data.split import Split, split_by_books, split_corpus

# Raise this with any change that gives other tokens for the same files. Cached corpora are then made afresh.
RECIPE_VERSION = 4


@dataclass(frozen=True)
class Recipe:
    """The user's choices, and the version that a stored run began with."""

    unwrap: str = "auto"
    text_column: str | None = None
    version: int = RECIPE_VERSION

    def books(self, files: list[Path], progress: Progress = iter) -> Iterator[Book]:
        return read_books(files, self.unwrap, self.text_column, progress)

    def split(self, corpus: Corpus) -> Split:
        """A stored run keeps its own split, so that it never validates on what it has trained on."""
        return split_by_books(corpus) if self.version == 1 else split_corpus(corpus)
