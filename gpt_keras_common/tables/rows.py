"""A table's rows, and what tells a row of data from a header, a title or a piece of a text."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from gpt_keras_common.text import class_name

# What people call their columns.
TEXT_NAMES = (
    "text",
    "sentence",
    "review",
    "content",
    "headline",
    "body",
    "tweet",
    "comment",
    "post",
    "message",
)
LABEL_NAMES = ("label", "labels", "class", "category", "sentiment", "target")
PROMPT_NAMES = ("prompt", "prompts", "cond_text")
WORD_NAMES = ("word", "words", "phrase", "term", "keyword")
_USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, *PROMPT_NAMES, *WORD_NAMES}

_NUMBER = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")  # Dates and times too.
_SAMPLED_ROWS = 2_000
T = TypeVar("T")


class Row(NamedTuple):
    number: int  # Of the line on which the row starts, from 1.
    cells: list[str]


def sample(items: Sequence[T]) -> Sequence[T]:
    """A few thousand items from all through `items`, since tables are often sorted."""
    if len(items) <= _SAMPLED_ROWS:
        return items
    return [items[place] for place in sorted(random.Random(0).sample(range(len(items)), _SAMPLED_ROWS))]


def usual_width(rows: Sequence[Row]) -> int:
    """The commonest number of cells, among the rows that have several."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def has_usual_name(cells: Sequence[str]) -> bool:
    return any(class_name(cell) in _USUAL_NAMES for cell in cells)


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def has_few_values(cells: Sequence[str]) -> bool:
    """Whether the same values come again and again, as labels do."""
    values = [class_name(cell) for cell in cells if cell.strip()]
    distinct = len(set(values))
    return distinct < len(values) and distinct <= max(2, (len(values) + 1) // 2)


@dataclass(frozen=True)
class Shape:
    """What the rows of a table have in common: their width, and the columns of numbers or of labels."""

    width: int
    numbers: list[int]
    labels: dict[int, set[str]]

    @classmethod
    def of(cls, rows: Sequence[Row], width: int) -> "Shape":
        whole_rows = [row.cells for row in sample(rows) if len(row.cells) == width]
        numbers, labels = [], {}
        for index, column in enumerate(zip(*whole_rows, strict=True)):
            filled = [cell for cell in column if cell.strip()]
            if filled and sum(map(is_number, filled)) > 0.7 * len(filled):
                numbers.append(index)
            elif has_few_values(filled):
                labels[index] = set(map(class_name, column))
        return cls(width, numbers, labels)

    @property
    def is_telling(self) -> bool:
        """Whether any column can be checked. Free text alone cannot."""
        return bool(self.numbers or self.labels)

    def matches(self, cells: Sequence[str]) -> list[bool]:
        """For each filled cell that can be checked, whether it is like the others in its column."""
        numbers = [is_number(cells[index]) for index in self.numbers if cells[index]]
        labels = [class_name(cells[index]) in known for index, known in self.labels.items() if cells[index]]
        return numbers + labels

    def fits(self, cells: Sequence[str]) -> bool:
        """Whether there is evidence that these cells are a row of data."""
        matches = self.matches(cells) if len(cells) == self.width else []
        return bool(matches) and all(matches)
