"""A table's rows, and what their cells are like."""

import random
import re
from collections import Counter
from collections.abc import Sequence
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
WORD_NAME = re.compile(r"(?:(?:ban|banned|forbidden|blocked|required|key|stop)_?)?(?:word|phrase|term)s?")
_USUAL_NAMES = {*TEXT_NAMES, *LABEL_NAMES, *PROMPT_NAMES}

_NUMBER = re.compile(r"[-+]?\d[\d.,:/ TZ+-]*")  # Dates and times too.
_SAMPLED_ROWS = 2_000
T = TypeVar("T")


class Row(NamedTuple):
    number: int  # Of the line on which the row starts, from 1.
    cells: list[str]
    has_stray_quote: bool = False

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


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
    return any(name in _USUAL_NAMES or WORD_NAME.fullmatch(name) for name in map(class_name, cells))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def holds_numbers(cells: Sequence[str]) -> bool:
    return sum(map(is_number, cells)) > 0.7 * sum(bool(cell.strip()) for cell in cells)


def has_few_values(cells: Sequence[str]) -> bool:
    """Whether the same values come again and again, as labels do."""
    values = [class_name(cell) for cell in cells if cell.strip()]
    distinct = len(set(values))
    return distinct < len(values) and distinct <= max(2, (len(values) + 1) // 2)
