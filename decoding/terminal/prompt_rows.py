"""A file of prompts, whose rows may have options and steering of their own."""

import difflib
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, get_origin

from pydantic import TypeAdapter

from decoding.options import OPTIONS
from decoding.server import goal_fields
from decoding.server.goal_fields import Wish
from decoding.settings import Settings
from gpt_keras_common.commands import notice
from gpt_keras_common.json_lines import json_records, looks_like_json
from gpt_keras_common.lists import MAX_PROMPT_FILE_BYTES, read_prompts
from gpt_keras_common.tables.rows import PROMPT_NAMES, TEXT_NAMES
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS
from gpt_keras_common.tables.table import JSON_KINDS, TABLE_KINDS, parse_table
from gpt_keras_common.text import decode_text, kind_of, read_bytes

if TYPE_CHECKING:
    from decoding.steering.goal import Goal

_FOLLOWED = (*(name for name, option in OPTIONS.items() if option.help.flag), *goal_fields.FIELDS)
_HEADER = re.compile(r'\s*"?prompt"?[,;\t]\S', re.IGNORECASE)  # Of a table that has a text file's name.
_ADDED_UP = ("require", "ban", "stop")  # A row cannot lift what the command guarantees.


class Prompts(NamedTuple):
    """Those that one call writes from."""

    texts: list[str]
    settings: Settings
    wishes: Sequence[Wish] = ()

    def goals(self) -> "list[Goal]":
        return list(map(_goal, self.wishes))


def read_prompt_rows(path: str, settings: Settings) -> list[Prompts]:
    """All the prompts together or, if any row has options to put over `settings`, each row by itself."""
    rows = _rows(path)
    names = list(dict.fromkeys(name for _, fields in rows for name in fields))
    for name in names:
        if name not in _FOLLOWED and (meant := difflib.get_close_matches(name, ("require", "ban"), 1, 0.85)):
            raise ValueError(f"{path} has the field {name!r}; did you mean {meant[0]}?")
    if not (followed := [name for name in names if name in _FOLLOWED]):
        return [Prompts(read_prompts(path), settings)]
    prompt_name = next((name for name in (*PROMPT_NAMES, *TEXT_NAMES) if name in names), None)
    if prompt_name is None:
        raise ValueError(f'{path} has {followed[0]} but no prompts; name their column "prompt"')
    found = []
    for place, fields in rows:
        try:
            found.append(_read_row(fields, prompt_name, settings))
        except ValueError as error:
            raise ValueError(f"{path}, {place}: {error}") from None
    notice(f"{path}: each row is written with its own {', '.join(followed)}")
    return found


def option_fields(path: str) -> list[str]:
    """The options and goals that any row of the file sets."""
    return [name for _, fields in _rows(path) for name in fields if name in _FOLLOWED]


def _rows(path: str) -> list[tuple[str, dict[str, Any]]]:
    """Each row's place, and its filled fields. A file of plain lines has none."""
    raw = read_bytes(path, MAX_PROMPT_FILE_BYTES)
    text = "" if kind_of(path) in SPREADSHEET_KINDS else decode_text(raw, path)
    if looks_like_json(text):
        records = list(json_records(text, path)) if "{" in text else []
        rows = [(record.place, record.fields or {"prompt": record.text()}) for record in records]
    elif kind_of(path) in TABLE_KINDS - JSON_KINDS or _HEADER.match(text):
        table = parse_table(raw, path)
        rows = [(f"row {row.number}", dict(zip(table.names, row.cells, strict=True))) for row in table.rows]
    else:
        rows = []
    filled = (
        (place, {name: value for name, value in fields.items() if value not in (None, "")})
        for place, fields in rows
    )
    return [(place, fields) for place, fields in filled if fields]


def _read_row(fields: dict[str, Any], prompt_name: str, settings: Settings) -> Prompts:
    prompt = fields.get(prompt_name, "")
    if not isinstance(prompt, str):
        raise ValueError(f"{prompt_name} must be a string, got {prompt!r:.60}")
    own = {
        name: _typed(name, value) for name, value in fields.items() if name in _FOLLOWED and name in OPTIONS
    }
    for name in own.keys() & _ADDED_UP:
        own[name] = [*getattr(settings, name), *(own[name] if isinstance(own[name], list) else [own[name]])]
    return Prompts([prompt], settings.replace(**own), goal_fields.read_wishes(fields))


def _typed(name: str, value: Any) -> Any:
    """A table's cells are all text. One that its option cannot take is left for `Settings` to refuse."""
    kind = OPTIONS[name].kind
    try:
        if isinstance(value, str) and kind in (int, float, bool):
            return TypeAdapter(kind).validate_python(value.strip())
        if isinstance(value, str) and get_origin(kind) is tuple and value.startswith('["'):
            return json.loads(value)
    except ValueError:
        pass
    return value


def _goal(wish: Wish) -> "Goal":
    from decoding import About, Classifier, Control, Tone, Topic

    if wish.kind in goal_fields.DESCRIPTIONS:
        return (About if wish.kind == "about" else Tone)(wish.text, wish.weight, instead_of=wish.detail)
    if wish.kind != "discrim":
        return (Topic if wish.kind == "bag_of_words" else Control)(wish.text, wish.weight)
    if wish.detail is None:
        raise ValueError(f"the head {wish.text} needs a class_label")
    return Classifier(wish.text, wish.detail, wish.weight)
