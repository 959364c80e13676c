"""Lists as people type and save them: of words and phrases, and of prompts."""

import ast
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from gpt_keras_common.json_lines import json_records, looks_like_json, plain_value
from gpt_keras_common.tables.columns import column_texts, find_text_column, named_columns
from gpt_keras_common.tables.rows import PROMPT_NAMES, TEXT_NAMES, WORD_NAMES
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS, spreadsheet_rows
from gpt_keras_common.tables.table import (
    JSON_KINDS,
    TABLE_KINDS,
    Table,
    parse_table,
    table_in_rows,
    table_in_text,
)
from gpt_keras_common.text import class_name, decode_text, kind_of, read_bytes

MAX_PHRASE_FILE_BYTES = 2**20
MAX_PROMPT_FILE_BYTES = 50 * 2**20

_BULLET = re.compile(r"\A\s*(?:[-*+•◦▪–—]\s+|[•・]|\(?\d{1,4}[.)]\s+|\d{1,4}[、．])")
_COMMENT = re.compile(r"\A\s*(?:#|//|```).*|\s#\s.*")
_SEPARATORS = ",;\t|，；、،"
# A cell is quoted, or runs up to a separator. The comma in "10,000" is none.
_CELL = re.compile(
    rf"""[ ]*+(?:
        (?: "(?P<double>(?:[^"]|"")*+)" | “(?P<curly>[^“”]*+)” | ['‘`](?P<single>[^{_SEPARATORS}]*)['’`] )
            [ ]*+(?=[{_SEPARATORS}]|$|(?<=[ ])["“])
      | (?P<bare>(?:[^{_SEPARATORS}]|(?<=\d),(?=\d{{3}}\b))++)
    )""",
    re.VERBOSE,
)
_HEADER_OF_COUNTS = re.compile(r"\s*(?:word|phrase|term)[,;\t] *\w+\n.*[,;\t] *[\d.]+$", re.I | re.M)
_BRACKETED_LINE = re.compile(r"""^\s*\[(?=\s*['"“])(.*)\],?\s*$""")
_PYTHON_LIST = re.compile(r"\A(?:\s*#[^\n]*\n)*+\s*(?:\w+\s*=\s*)?([\[({]\s*['\"].*[\])}]);?\s*\Z", re.DOTALL)


def read_phrases(path: str | os.PathLike[str]) -> list[str]:
    """The words and phrases in a file, each once, in their order and letter case.

    They stand one a line or between separators, in a JSON or Python list, or in a table.
    """
    source, raw = str(path), read_bytes(path, MAX_PHRASE_FILE_BYTES)
    if kind_of(source) in SPREADSHEET_KINDS:
        entries = _phrases_in_workbook(raw, source)
    else:
        entries = _phrases_in_text(decode_text(raw, source), source)
    phrases = list(dict.fromkeys(" ".join(entry.split()) for entry in entries if entry.strip()))
    if not phrases:
        raise ValueError(f"{source} is empty: it needs words or phrases, one a line")
    return phrases


def read_prompts(path: str | os.PathLike[str]) -> list[str]:
    """The prompts in a file: one a line, or one in each JSON record or table row.

    A line loses the spaces around it. A record or a cell is kept exactly, line breaks and all.
    """
    source, raw = str(path), read_bytes(path, MAX_PROMPT_FILE_BYTES)
    if kind_of(source) in SPREADSHEET_KINDS:
        prompts = _prompts_in_table(parse_table(raw, source))
    else:
        prompts = _prompts_in_text(decode_text(raw, source), source)
    if not prompts:
        raise ValueError(f"{source} holds no text")
    return prompts


def without_bullet(line: str) -> str:
    """A list's item without its "-" or "1."."""
    return _BULLET.sub("", line)


def _phrases_in_text(text: str, source: str) -> list[str]:
    if (literal := _python_list(text)) is not None:
        return list(_strings_in(literal))
    if kind_of(source) in JSON_KINDS or looks_like_json(text):
        return [string for record in json_records(text, source) for string in _strings_in(record.value)]
    has_header = kind_of(source) in TABLE_KINDS and _opens_with_header(text, WORD_NAMES)
    if has_header or _HEADER_OF_COUNTS.match(text):
        return _named_words(table_in_text(text, source)) or _cells_in_lines(text)
    return _cells_in_lines(text)


def _phrases_in_workbook(raw: bytes, source: str) -> list[str]:
    rows = spreadsheet_rows(raw, source)
    if rows and any(class_name(cell) in WORD_NAMES for row in rows[:3] for cell in row.cells):
        return _named_words(table_in_rows(rows, source)) or [cell for row in rows for cell in row.cells]
    return [cell for row in rows for cell in row.cells]


def _named_words(table: Table) -> list[str]:
    """The cells under a header such as "word". Other columns hold weights or notes."""
    return [word for index in named_columns(table, WORD_NAMES) for word in column_texts(table, index)]


def _cells_in_lines(text: str) -> list[str]:
    text = text.strip()
    if text.startswith("[") and text.endswith("]") and text.count("[") == 1 and "," in text:
        text = text[1:-1]  # A list whose words were typed without quotes.
    cells = []
    for line in text.split("\n"):
        line = _BRACKETED_LINE.sub(r"\1", without_bullet(_COMMENT.sub("", line)))
        for cell in _CELL.finditer(line):
            content = next(group for group in cell.groups() if group is not None)
            cells.append(content.replace('""', '"') if cell["double"] else content)
    return cells


def _python_list(text: str) -> Any:
    """The value of a list that was copied from Python, or None. It is parsed and never run."""
    match = _PYTHON_LIST.match(text)
    if not match or _is_json_array(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(match[1], mode="eval").body
        if not isinstance(tree, ast.List | ast.Tuple | ast.Set):
            return None
        return [ast.literal_eval(item) for item in tree.elts]  # One by one, so that a set keeps its order.
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _is_json_array(text: str) -> bool:
    """Most JSON arrays are Python too, but the two spell some characters differently."""
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False


def _strings_in(value: Any) -> Iterator[str]:
    """The words in a JSON or Python value: in its lists, under a name such as "word", or beside weights."""
    if isinstance(value, str):
        yield plain_value(value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings_in(item)
    elif isinstance(value, dict):
        named = [item for name, item in value.items() if class_name(str(name)) in (*WORD_NAMES, "text")]
        lists = [item for item in value.values() if isinstance(item, list | dict)]
        is_weights = all(isinstance(item, int | float) for item in value.values())
        yield from _strings_in(list(value) if is_weights else named or lists or list(value.values()))


def _prompts_in_text(text: str, source: str) -> list[str]:
    if (literal := _python_list(text)) is not None:
        return list(_strings_in(literal))
    if kind_of(source) in TABLE_KINDS or looks_like_json(text) or _opens_with_header(text, PROMPT_NAMES, 1):
        return _prompts_in_table(table_in_text(text, source))
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    items = lines[1:] if lines and lines[0].endswith(":") else lines  # A list may have a heading.
    if len(items) > 1 and all(map(_BULLET.match, items)):
        warnings.warn(f"{source} is a list: its numbers or bullets are left out of the prompts", stacklevel=1)
        return list(map(without_bullet, items))
    return lines


def _prompts_in_table(table: Table) -> list[str]:
    names = PROMPT_NAMES if named_columns(table, PROMPT_NAMES) else TEXT_NAMES
    index = find_text_column(table, names=names, remedy='name it "prompt"')
    if names is not PROMPT_NAMES and table.names not in ([""], ["text"]):
        warnings.warn(f"{table.source}: took the prompts from {table.describe(index)}", stacklevel=1)
    return column_texts(table, index)


def _opens_with_header(text: str, names: Sequence[str], within: int = 3) -> bool:
    """Whether one of the first lines has one of these names as a cell, and is no sentence."""
    for line in [line for line in text.split("\n") if line.strip()][:within]:
        cells = [cell.strip('" ') for cell in re.split(r"[,;\t|]", line)]
        if any(class_name(cell) in names for cell in cells) and not re.search(r"[,;] \w+ \w", line):
            return True
    return False
