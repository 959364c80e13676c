"""A conversation as the text that an instruction-tuned model was trained on.

The template comes from a checkpoint, so it runs in Jinja's sandbox, where it can reach nothing but the
messages, and only when a chat asks for it.
"""

import functools
import json
import time
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from gpt_keras.formats.keras_file import first_line

Messages = Sequence[Mapping[str, str]]
ROLES = ("system", "user", "assistant")
MAX_CHARACTERS = 1_000_000


def checked(messages: object) -> list[dict[str, str]]:
    """A copy with nothing but each message's role and content."""
    if not isinstance(messages, list | tuple) or not messages:
        raise ValueError(
            f'messages must be a list such as [{{"role": "user", "content": "Hello"}}], got {messages!r:.60}'
        )
    for number, message in enumerate(messages, 1):
        if not isinstance(message, Mapping) or not isinstance(message.get("content"), str):
            raise ValueError(f"message {number} needs a role, and a string as content; got {message!r:.60}")
        if message.get("role") not in ROLES:
            found = message.get("role")
            raise ValueError(f"message {number} has the role {found!r:.30}, not one of {', '.join(ROLES)}")
        try:
            message["content"].encode()
        except UnicodeEncodeError:
            raise ValueError(f"message {number} is not valid Unicode") from None
    return [{"role": message["role"], "content": message["content"]} for message in messages]


def render(template: str, messages: Messages, start_name: str, end_name: str) -> str:
    """The conversation, up to where the assistant's next turn begins."""
    names = {"bos_token": start_name, "eos_token": end_name}
    pieces, size = [], 0
    try:
        for piece in _compiled(template).generate(messages=messages, add_generation_prompt=True, **names):
            pieces.append(piece)
            size += len(piece)
            if size > MAX_CHARACTERS:
                _refuse(f"the conversation passes the limit of {MAX_CHARACTERS:,} characters")
    except Exception as error:
        raise ValueError(f"the model's chat template failed: {first_line(error)}") from error
    return "".join(pieces)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Templates have no use for these two operators, with which one line could fill the memory."""

    intercepted_binops = frozenset(["*", "**"])

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> NoReturn:
        _refuse(f"it uses {operator}, which is not allowed")


@functools.lru_cache(maxsize=4)
def _compiled(template: str) -> jinja2.Template:
    """With the settings and helpers that checkpoints' templates are written for."""
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
    sandbox.globals |= {"raise_exception": _refuse, "strftime_now": time.strftime}
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    return sandbox.from_string(template)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
