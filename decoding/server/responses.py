"""The text subset of OpenAI's Responses API: a chat, with other names on the way in and on the way out."""

import itertools
import secrets
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, StrictStr

from decoding.server.channel import Echo, Usage
from decoding.server.errors import Refusal
from decoding.server.replies import Json, Reply, server_event
from decoding.validation import Expected, JsonObject, String, Whole, one_line_errors

if TYPE_CHECKING:
    from decoding.engine.events import Event

# The server stores nothing, and a response is one message.
_UNSUPPORTED = ("previous_response_id", "conversation", "background", "prompt", "messages", "top_logprobs")


class _Text(BaseModel):
    format: JsonObject | None = None


class _Request(BaseModel, extra="allow"):
    """The fields that a chat does not have. The others mean what they mean there."""

    input: Annotated[StrictStr | list[JsonObject], Expected("a string or a list of messages")]
    instructions: String | None = None
    max_output_tokens: Annotated[int | None, Whole(1, 2**63 - 1)] = None
    text: _Text = _Text()


def as_chat(body: Json) -> Json:
    """The same request, as /v1/chat/completions takes it."""
    for name in _UNSUPPORTED:
        if body.get(name):
            raise ValueError(f"/v1/responses does not take {name} on this server")
    if body.get("n") not in (None, 1):
        raise ValueError("a response is one text, so it takes no n")
    with one_line_errors():
        request = _Request.model_validate({name: value for name, value in body.items() if value is not None})
    items = [{"role": "user", "content": request.input}] if isinstance(request.input, str) else request.input
    system = [{"role": "system", "content": request.instructions}] if request.instructions else []
    renamed = {"max_completion_tokens": request.max_output_tokens, "response_format": request.text.format}
    chat = {name: value for name, value in renamed.items() if value is not None}
    return (request.model_extra or {}) | chat | {"messages": [*system, *map(_message, items)]}


def _message(item: Json) -> Json:
    if item.get("type", "message") != "message":
        raise ValueError(f"input may hold messages only, got an item of the type {item['type']!r:.40}")
    content = item.get("content")
    if isinstance(content, list):
        content = [_part(part) for part in content]
    return {"role": item.get("role"), "content": content}


def _part(part: Any) -> Any:
    is_text = isinstance(part, dict) and part.get("type") in ("input_text", "output_text")
    return {"type": "text", "text": part.get("text")} if is_text else part


class ResponsesReply(Reply):
    def start(self) -> str:
        response = self._response("in_progress", [])
        return (
            self._event("response.created", response=response)
            + self._event("response.in_progress", response=response)
            + self._event("response.output_item.added", output_index=0, item=self._item("in_progress", []))
            + self._event("response.content_part.added", **self._place, part=_output_text(""))
        )

    def chunk(self, update: "Echo | Event") -> str:
        self.keep(update)
        if not update.text:
            return ""
        return self._event("response.output_text.delta", **self._place, delta=update.text, logprobs=[])

    def end(self, usage: Usage) -> str:
        response = self.whole(usage)
        (item,) = response["output"]
        (part,) = item["content"]
        return (
            self._event("response.output_text.done", **self._place, text=part["text"], logprobs=[])
            + self._event("response.content_part.done", **self._place, part=part)
            + self._event("response.output_item.done", output_index=0, item=item)
            + self._event(f"response.{response['status']}", response=response)
        )

    def failure(self, refusal: Refusal) -> str:
        error = refusal.body["error"]
        return self._event("error", message=error["message"], code=error["code"], param=None, error=error)

    def whole(self, usage: Usage) -> Json:
        written = self._joined(0)
        status = "incomplete" if written.finish_reason == "length" else "completed"
        return self._response(status, [self._item(status, [_output_text(written.text)])]) | {
            "incomplete_details": {"reason": "max_output_tokens"} if status == "incomplete" else None,
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.completion,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt + usage.completion,
            },
        }

    @cached_property
    def _id(self) -> str:
        return secrets.token_hex(12)

    @cached_property
    def _sequence_numbers(self) -> "itertools.count[int]":
        return itertools.count()

    @property
    def _place(self) -> Json:
        return {"item_id": f"msg_{self._id}", "output_index": 0, "content_index": 0}

    def _event(self, kind: str, **fields: Any) -> str:
        data = {"type": kind, "sequence_number": next(self._sequence_numbers), **fields}
        return f"event: {kind}\n{server_event(data)}"

    def _item(self, status: str, content: list[Json]) -> Json:
        item = {"id": f"msg_{self._id}", "type": "message", "role": "assistant"}
        return item | {"status": status, "content": content}

    def _response(self, status: str, output: list[Json]) -> Json:
        return {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._head["created"],
            "model": self._head["model"],
            "seed": self._head["seed"],
            "status": status,
            "output": output,
            "parallel_tool_calls": False,
            "tool_choice": "none",
            "tools": [],
        } | ({"left_out": self._left_out[0]} if self._left_out[0] else {})


def _output_text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}
