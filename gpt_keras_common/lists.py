"""Lists as people type and save them: of words and phrases, and of prompts."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from gpt_keras_common.json_lines import json_records, looks_like_json, plain_value
from gpt_keras_common.tables.columns import column_texts, find_text_column, named_columns
from gpt_keras_common.tables.delimited import delimited_rows, parts_cells
from gpt_keras_common.tables.rows import PROMPT_NAMES, TEXT_NAMES, WORD_NAME, Row, is_number
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS, read_sheets
from gpt_keras_common.tables.table import JSON_KINDS, TABLE_KINDS, Table, parse_table, table_in_text
from gpt_keras_common.text import class_name, decode_text, kind_of, read_bytes

MAX_PHRASE_FILE_BYTES = 2**20
MAX_PROMPT_FILE_BYTES = 50 * 2**20

_BULLET = re.compile(r"\A\s*(?:[-*+•◦▪–—]\s+|[•・]|\(?\d{1,4}[.)]\s+|\d{1,4}[、．])(?=.)")
# A space follows the sign of a comment, so "#hashtag" is a phrase.
_COMMENT = re.compile(r"""^ *(?:#+|//) +\S.*|[ \t]# [^"”\n]*$""", re.MULTILINE)
_FENCED = re.compile(r"\A\s*```\w*\n(.*)\n```\s*\Z", re.DOTALL)
_SEPARATORS = ",;\t，；、،"
_QUOTED = rf"""(?:"(?:[^"]|"")++"|“[^“”]++”|['‘`][^{_SEPARATORS}]+['’`])(?= *(?:[{_SEPARATORS}]|$)| ["“])"""
# An entry is quoted, or runs up to a separator. The comma in "10,000" is none.
_ENTRY = re.compile(rf" *+(?:({_QUOTED})|((?:[^{_SEPARATORS}]|(?<=\d),(?=\d{{3}}\b))++))")
_WORD_FIELD = re.compile(f"text|{WORD_NAME.pattern}")
_PYTHON_LIST = re.compile(r"(?:\s*#.*\n)*+\s*(?:\w+\s*=\s*)?[\[({]\s*['\"]")
_PROMPT_HEADER = re.compile(
    r'\s*(?:[\w "]*[,;\t|])*[ "]*(?:prompts?|cond_text)[ "]*(?:[,;\t|]["\w]|\n)', re.I
)


def read_phrases(path: str | os.PathLike[str]) -> list[str]:
    """The words and phrases in a file, each once, in their order and letter case."""
    source, raw = str(path), read_bytes(path, MAX_PHRASE_FILE_BYTES)
    if kind_of(source) in SPREADSHEET_KINDS:
        entries = [cell for rows in read_sheets(raw, source).values() for cell in _words_column(rows, source)]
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
        prompts = _prompts_in_table(parse_table(raw, source, PROMPT_NAMES))
    else:
        prompts = _prompts_in_text(decode_text(raw, source), source)
    if not prompts:
        raise ValueError(f"{source} holds no text")
    return prompts


def without_bullet(line: str) -> str:
    """A list's item without its "-" or "1."."""
    return _BULLET.sub("", line)


def _phrases_in_text(text: str, source: str) -> list[str]:
    text = _FENCED.sub(r"\1", text)
    if strings := _python_strings(text, source):
        return strings
    if kind_of(source) in JSON_KINDS or looks_like_json(text):
        values = [record.value for record in json_records(text, source)]
        return [plain_value(word) for value in values for word in _words_in(value, source)]
    text = _COMMENT.sub("", text)
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    if _most(map(_BULLET.match, lines)):
        lines = list(map(without_bullet, lines))
    if len(lines) == 1:
        return _entries(re.sub(r"\A\[(?=.*,)([^][]*)\]\Z", r"\1", lines[0]))
    if kind_of(source) in TABLE_KINDS or _most(parts_cells(line, ",;\t") for line in lines):
        return _words_column(delimited_rows(text, source, "\t;,"), source)
    if _most(line.endswith((",", ";")) for line in lines):
        lines = [line.rstrip(",;") for line in lines]
    phrases = [_entries(line) if _is_quoted(line) else [line] for line in lines]
    if _most(not _is_quoted(line) and len(_entries(line)) > 1 for line in lines):
        warnings.warn(f"{source}: each line is one phrase, commas and all", stacklevel=1)
    return [phrase for line in phrases for phrase in line]


def _entries(line: str) -> list[str]:
    return [quoted[1:-1].replace('""', '"') or bare for quoted, bare in _ENTRY.findall(line)]


def _is_quoted(line: str) -> bool:
    entries = _ENTRY.findall(line)
    return bool(entries) and all(quoted for quoted, _ in entries)


def _most(facts: Iterable[object]) -> bool:
    counted = list(map(bool, facts))
    return sum(counted) > len(counted) / 2


def _words_column(rows: Sequence[Row], source: str) -> list[str]:
    """The cells under a header such as "word". Without one, there must be only one column of words."""
    for index, row in enumerate(rows[:5]):
        named = [place for place, cell in enumerate(row.cells) if WORD_NAME.fullmatch(class_name(cell))]
        # Further down a single column, "term" is a word like any other, unless it is set off from a title.
        is_below_title = index == 1 and row.number > rows[0].number + 1 and " " in rows[0].filled[0]
        if named and (index == 0 or len(row.filled) > 1 or is_below_title):
            return [cell for place in named for row in rows[index + 1 :] for cell in row.cells[place:][:1]]
        if len(row.filled) > 1:
            break
    words = [[cell for cell in row.filled if not is_number(cell)] or row.filled for row in rows]
    if len(rows) > 1 and any(len(cells) > 1 for cells in words):
        raise ValueError(
            f'{source} has several columns; head the one to read "word", or put one phrase a line'
        )
    return rows[0].filled if len(rows) == 1 else [cells[0] for cells in words]


def _python_strings(text: str, source: str) -> list[str]:
    """The items of a list that was copied from Python, if this is one. It is parsed and never run."""
    faults = (AttributeError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with contextlib.suppress(*faults), warnings.catch_warnings(action="ignore"):
        # Most JSON arrays are Python too, but the two spell "/" and emoji differently.
        if _PYTHON_LIST.match(text) and not re.search(r"\\/|\\u[dD]", text):
            statements: list[Any] = ast.parse(text.strip()).body
            items = [ast.literal_eval(item) for statement in statements for item in statement.value.elts]
            return [plain_value(word) for item in items for word in _words_in(item, source)]
    return []


def _words_in(value: Any, source: str) -> list[str]:
    """The words in a JSON or Python value: in its lists, under a name such as "word", or beside weights."""
    if isinstance(value, dict):
        if all(isinstance(item, int | float) for item in value.values()):
            return list(map(str, value))
        named = [item for name, item in value.items() if _WORD_FIELD.fullmatch(class_name(str(name)))]
        value = named or [item for item in value.values() if isinstance(item, list | dict)]
        if not value:
            raise ValueError(f'{source}: expected a list of words, or records like {{"word": "..."}}')
    if isinstance(value, list | tuple):
        is_weighted = len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], int | float)
        return [word for item in (value[:1] if is_weighted else value) for word in _words_in(item, source)]
    return [] if value is None else [str(value)]


def _prompts_in_text(text: str, source: str) -> list[str]:
    if strings := _python_strings(text, source):
        return strings
    if kind_of(source) in TABLE_KINDS or looks_like_json(text) or _PROMPT_HEADER.match(text):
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
