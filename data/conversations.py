"""Conversations in the forms that data sets use, as messages for a chat template."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpt_keras_common.json_lines import Record, is_message, json_records, looks_like_json
from gpt_keras_common.tables.spreadsheets import SPREADSHEET_KINDS
from gpt_keras_common.tables.table import JSON_KINDS, Table
from gpt_keras_common.text import class_name, decode_text, kind_of

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer

_LISTS = ("messages", "conversations", "conversation")
_QUESTIONS = ("instruction", "prompt")
_INPUTS = ("input", "context")
_ANSWERS = ("output", "completion", "response")
HEADER_NAMES = (*_LISTS, *_QUESTIONS)
_ROLES = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant"}
_TYPED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["']""")

Message = dict[str, Any]


@dataclass(frozen=True)
class Conversation:
    place: str  # Such as "chats.jsonl, line 3".
    messages: list[Message]

    @property
    def answers(self) -> str:
        return "\n\n".join(_text_of(each) for each in self.messages if each["role"] == "assistant")

    def encode(self, tokenizer: "Tokenizer") -> tuple[list[int], list[bool]]:
        """Its ids under the model's template, or else the plain one, and which of them are learned."""
        chatting = tokenizer.for_chat()
        try:
            return chatting.encode_conversation(self.messages)
        except ValueError as error:
            raise ValueError(f"{self.place}: {error}") from error


def conversations_in(table: Table, raw: bytes) -> list[Conversation]:
    """Every row of the table in `raw` as a conversation, or none if it is a table of plain texts."""
    names = set(table.names)
    has_pairs = names & {*_QUESTIONS, "input"} and names.intersection(_ANSWERS)
    if not (has_pairs or names.intersection(_LISTS)):
        return []
    records = _records(table, raw)
    # A list that cannot be read is an error, unless the table names its texts.
    is_meant = _message_list if "text" in names else _is_list
    if not (has_pairs or any(is_meant(_first(record.fields, _LISTS)) for record in records)):
        return []
    if table.ragged:
        raise ValueError(
            f"{table.source}, line {table.ragged[0]}: too many cells; put quotes around texts that hold "
            "the separator"
        )
    conversations = []
    for record in records:
        place = f"{table.source}, {record.place}"
        try:
            conversations.append(Conversation(place, _messages(record.fields)))
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error
    return conversations


def _records(table: Table, raw: bytes) -> list[Record]:
    """A table's cells are flat, so JSON is read again for its lists."""
    if kind_of(table.source) not in SPREADSHEET_KINDS:
        text = decode_text(raw, table.source)
        if kind_of(table.source) in JSON_KINDS or looks_like_json(text):
            return list(json_records(text, table.source))
    return [
        Record(dict(zip(table.names, map(str.strip, row.cells), strict=True)), row.number)
        for row in table.rows
    ]


def _messages(fields: Mapping[str, Any]) -> list[Message]:
    listed = _message_list(_first(fields, _LISTS)) or _pair(fields)
    messages = [_message(each, number) for number, each in enumerate(listed, start=1)]
    if not any(each["role"] == "assistant" for each in messages[1:]):
        raise ValueError("no answer from the assistant follows a message, so there is nothing to learn")
    if (system := _first(fields, ("system",))) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    return messages


def _pair(fields: Mapping[str, Any]) -> list[Any]:
    """A question and its answer. Either may be a list of messages itself."""
    question, given, answer = (_first(fields, names) for names in (_QUESTIONS, _INPUTS, _ANSWERS))
    if answer is None or (question is None and given is None):
        raise ValueError(
            'expected "messages" with a "role" and a "content" each, an "instruction" and its "output", '
            'or a "prompt" and its "completion"; something is missing or empty'
        )
    asked = "\n\n".join(_as_text(part) for part in (question, given) if part is not None)
    return [
        *(_message_list(question) or [{"role": "user", "content": asked}]),
        *(_message_list(answer) or [{"role": "assistant", "content": _as_text(answer)}]),
    ]


def _message(given: object, number: int) -> Message:
    """ShareGPT calls the role "from" and the content "value"."""
    message = Record(given, number).fields
    role, content = message.pop("from", message.get("role")), message.pop("value", message.get("content"))
    if not isinstance(role, str) or not isinstance(content, str | list):
        raise ValueError(f'message {number} needs a "role" and its "content", got {given!r:.60}')
    role = class_name(role)
    message |= {"role": _ROLES.get(role, role), "content": content}
    if message["role"] != "system" and not _text_of(message).strip():
        raise ValueError(f"message {number} is empty")
    return message


def _is_list(value: object) -> bool:
    return bool(_TYPED_MESSAGES.match(value)) if isinstance(value, str) else isinstance(value, list)


def _message_list(value: object) -> list[Any]:
    """Empty for any other value. In a cell, a list is written as JSON, or as Python or NumPy print it."""
    if isinstance(value, str) and _is_list(value):
        for parse in (json.JSONDecoder(strict=False).decode, ast.literal_eval, _as_numpy_prints):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _message_list(parse(value.strip()))
    return value if isinstance(value, list) and any(map(is_message, value)) else []


def _as_numpy_prints(typed: str) -> object:
    return ast.literal_eval(re.sub(r"\}\s+\{'", "}, {'", typed))


def _first(fields: Mapping[str, Any], names: tuple[str, ...]) -> Any:
    """The first of these fields that is not empty."""
    values = (fields[name] for name in names if fields.get(name) not in (None, []))
    return next((value for value in values if not isinstance(value, str) or value.strip()), None)


def _as_text(value: object) -> str:
    """An answer may be a number or an object, which the model learns to write as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _text_of(message: Message) -> str:
    content = message["content"]
    return content if isinstance(content, str) else " ".join(Record(p, 0).text("text") or "" for p in content)
