"""The records of a JSON Lines file, or of the JSON array that people often bring in its place."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gpt_keras_common.text import class_name, plain_newlines

# What may stand between records: space, commas, comment lines and the fences of a Markdown block.
_GAP = re.compile(r"(?:[\s,]+|(?:#|//|```).*)*+")
_OBJECT_OPENING = re.compile(r'^[ \t\[]*\{\s*"[^"\n]*"\s*:', re.MULTILINE)
_PYTHON_OPENING = re.compile(r"[\s\[]*\{\s*'[^'\n]*'\s*:")  # Below a header, this is a table's cell.
_ARRAY_OPENING = re.compile(r'\[\s*"(?:[^"\\\n]|\\.)*+"\s*(?:,|\]\s*\Z)')
_TITLE_CHARACTERS = 500  # The first record may stand below a title this long.
_DECODER = json.JSONDecoder(strict=False)  # It allows a typed tab inside a string.


@dataclass(frozen=True)
class Record:
    """One JSON value. `number` counts from 1 in `unit`s: lines of the file, or records of an array."""

    value: Any
    number: int
    unit: str = "line"

    @property
    def place(self) -> str:
        return f"{self.unit} {self.number}"

    @property
    def fields(self) -> dict[str, Any]:
        """An object's fields under lower-case names, so that "Text" is "text". Other values have none."""
        if not isinstance(self.value, dict):
            return {}
        return {class_name(name): plain_value(value) for name, value in self.value.items()}

    def text(self, *names: str) -> str | None:
        """The record itself if it is a string, or else the string in the first of these fields."""
        if isinstance(self.value, str):
            return plain_value(self.value)
        fields = self.fields
        return next((fields[name] for name in names if isinstance(fields.get(name), str)), None)


def looks_like_json(text: str) -> bool:
    """Whether `text` was meant as JSON objects or an array of strings, whatever its file is called."""
    start = _skip_gap(text, 0)
    return bool(
        _ARRAY_OPENING.match(text, start)
        or _PYTHON_OPENING.match(text, start)
        or _OBJECT_OPENING.search(text, 0, start + _TITLE_CHARACTERS)
    )


def json_records(text: str, source: str) -> Iterator[Record]:
    """Each record in `text`; `source` names it in errors. A record may take several lines."""
    position = _skip_gap(text, 0)
    line = 1 + text.count("\n", 0, position)
    is_first = True
    while position < len(text):
        try:
            value, end = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            # An array is one value of many lines, so there the fault itself says more than the value's start.
            faulty_line = getattr(error, "lineno", line) if text[position] == "[" else line
            raise ValueError(
                f"{source}, line {faulty_line}: not JSON; each line must be one whole record"
            ) from error
        following = _skip_gap(text, end)
        is_whole_file = is_first and following == len(text)
        if is_whole_file and (items := _array_in(value)) is not None:
            yield from (Record(item, number, "record") for number, item in enumerate(items, start=1))
        else:
            yield Record(value, line)
        line += text.count("\n", position, following)
        position, is_first = following, False


def _skip_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _array_in(value: Any) -> list[Any] | None:
    """The array that a whole file holds, bare or under a name, as in {"prompts": [...]}."""
    if isinstance(value, dict) and not {"text", "prompt"} & set(map(class_name, value)):
        arrays = [item for item in value.values() if isinstance(item, list)]
        is_one_conversation = any(is_message(item) for array in arrays for item in array[:1])
        return arrays[0] if len(arrays) == 1 and not is_one_conversation else None
    return value if isinstance(value, list) else None


def is_message(value: Any) -> bool:
    """Whether it is a turn of a chat, as OpenAI or as ShareGPT writes one."""
    names = set(map(class_name, map(str, value))) if isinstance(value, dict) else set()
    return names >= {"role", "content"} or names >= {"from", "value"}


def plain_value(value: Any) -> Any:
    """A string with plain newlines, and without the half of a surrogate pair that JSON can spell."""
    if not isinstance(value, str):
        return value
    return plain_newlines(value).encode(errors="replace").decode()
