"""Find a table's column of texts and its column of labels, or say that the user must choose."""

import re
import warnings
from collections.abc import Sequence

from gpt_keras_common.tables.rows import LABEL_NAMES, TEXT_NAMES, has_few_values, is_number, sample
from gpt_keras_common.tables.table import Table
from gpt_keras_common.text import class_name, first_few

MAX_CLASSES = 100
# What marks an address, a path, a time or an identifier, none of which is a word.
_NOT_A_WORD = re.compile(r"[A-Za-z0-9][/@_\\][A-Za-z0-9]|://|[A-Za-z][0-9]|[0-9][A-Za-z]")
_TIME_OR_YEAR = re.compile(r"\d:\d\d|\b(?:19|20)\d\d\b")
_LONGEST_DATE = 50
_SAMPLED_CHARACTERS = 2_000  # of a cell


def chosen_column(table: Table, chosen: str) -> int:
    """The column that the user gave, by its name or by its number from 1."""
    if class_name(chosen) in table.names:
        return table.names.index(class_name(chosen))
    if chosen.isdecimal() and 1 <= int(chosen) <= len(table.names):
        return int(chosen) - 1
    raise ValueError(f"{table.source} has no column {chosen!r}; {_choices(table)}")


def named_columns(table: Table, names: Sequence[str]) -> list[int]:
    """The columns with any of these names. The first name is the plainest, and wins alone if it is there."""
    if table.names.count(names[0]) == 1:
        return [table.names.index(names[0])]
    return [index for index, name in enumerate(table.names) if name in names]


def find_text_column(
    table: Table,
    chosen: str | None = None,
    names: Sequence[str] = TEXT_NAMES,
    remedy: str = "give --text_column",
    other_than: Sequence[int] = (),
) -> int:
    """The chosen column, or else one with a usual name, or else the one with by far the most words."""
    if not table.rows:
        raise ValueError(f"{table.source} holds no text")
    if chosen is not None:
        return chosen_column(table, chosen)
    if table.names.count(names[0]) == 1:
        return table.names.index(names[0])
    if len(table.names) == 1 and not all(not cell or is_number(cell) for cell in table.column(0)):
        return 0
    samples = [sample(table.column(index)) for index in range(len(table.names))]
    counts = enumerate(map(_letters_in_words, samples))
    letters = {index: count for index, count in counts if count and index not in other_than}
    named = [index for index in named_columns(table, names) if index in letters]
    ranked = sorted(named or letters, key=letters.__getitem__, reverse=True)
    # Labels may be as long as short texts, but they repeat.
    close = [index for index in ranked if letters[index] > letters[ranked[0]] / 2]
    varied = [index for index in close if not has_few_values(samples[index])]
    candidates = varied or [index for index in close if named or " " in "".join(samples[index])]
    if len(candidates) != 1:
        raise _undecided(table, "texts", remedy)
    return candidates[0]


def find_label_column(table: Table, text_column: int, chosen: str | None = None) -> int:
    """The chosen column, or else the only one with a usual name, or else the only one with few values."""
    if chosen is not None:
        if (index := chosen_column(table, chosen)) == text_column:
            raise ValueError(f"{table.describe(index)} cannot hold both texts and labels; give --text_column")
        return index
    candidates = [index for index in named_columns(table, LABEL_NAMES) if index != text_column]
    if len(candidates) != 1:
        others = (index for index in range(len(table.names)) if index != text_column)
        candidates = [index for index in others if _could_be_labels(table.column(index))]
    if len(candidates) != 1:
        raise _undecided(table, "labels", "give --label_column")
    return candidates[0]


def column_texts(table: Table, index: int) -> list[str]:
    """A column's texts as they are. A notice lists the rows that gave none."""
    empty = [row.number for row in table.rows if not row.cells[index].strip()]
    for lines, fault in ((empty, f"nothing in {table.describe(index)}"), (table.ragged, "too many cells")):
        if lines:
            warnings.warn(f"{table.source}: skipped the rows with {fault}: {first_few(lines)}", stacklevel=1)
    return [text for text in table.column(index) if text.strip()]


def _letters_in_words(cells: Sequence[str]) -> int:
    if all(len(cell) <= _LONGEST_DATE and _TIME_OR_YEAR.search(cell) for cell in cells if cell):
        return 0  # Dates in words, such as "Monday 4 March 2024".
    pieces = (piece for cell in cells for piece in cell[:_SAMPLED_CHARACTERS].split())
    return sum(sum(map(str.isalpha, piece)) for piece in pieces if not _NOT_A_WORD.search(piece))


def _could_be_labels(cells: Sequence[str]) -> bool:
    distinct = {class_name(cell) for cell in set(cells)} - {""}
    return 2 <= len(distinct) <= min(MAX_CLASSES, max(2, (len(cells) + 1) // 2))


def _undecided(table: Table, what: str, remedy: str) -> ValueError:
    return ValueError(
        f"cannot tell which column of {table.source} holds the {what}; {remedy} ({_choices(table)})"
    )


def _choices(table: Table) -> str:
    if not any(table.names):
        return f"its columns are numbered from 1 to {len(table.names)}"
    names = [name or number for number, name in enumerate(table.names, start=1)]
    return f"its columns are {first_few(names, 12)}"
