"""What the model would read of a request: its note, the entries that fit beside it, and its prompt's end."""

from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.concurrency import run_in_threadpool

from decoding.server.errors import Refusal
from decoding.server.limits import BODY_BYTES

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer

_MOST_ENTRIES = 100
_DESCRIPTION_TOKENS = 48  # Kept free for the sentence that a description is read in.

routes = APIRouter()


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: str = ""
    note: str | None = None
    entries: list[str] = Field([], max_length=_MOST_ENTRIES)  # Lines to add to the note, most wanted first.
    about: Any = None
    tone: Any = None


@routes.post("/v1/context")
async def context(request: Request) -> Response:
    if int(request.headers.get("content-length", BODY_BYTES + 1)) > BODY_BYTES:
        raise Refusal(413, f"the request needs a Content-Length of {BODY_BYTES:,} bytes at most")
    try:
        asked = _Asked.model_validate_json(await request.body())
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc'])) or 'the request'}: {fault['msg']}") from None
    service = request.app.state.status.ready()
    limits = service.offer()["limits"]
    return JSONResponse(await run_in_threadpool(_reading, service.model.tokenizer, asked, limits))


def _reading(tokenizer: "Tokenizer", asked: _Asked, limits: dict[str, int]) -> dict[str, Any]:
    def note_with(numbers: list[int]) -> str:
        # In the order of the alphabet, which seldom changes, so that the server's memory of a story holds.
        lines = [asked.note or "", *sorted(asked.entries[number] for number in numbers)]
        return "\n".join(line.strip() for line in lines if line.strip())

    most = limits["note_tokens"]
    if (size := _note_tokens(tokenizer, note_with([]))) > most:
        raise ValueError(f"the note is {size:,} tokens long; with this model the limit is {most:,}")
    fitting: list[int] = []
    for number in range(len(asked.entries)):
        if _note_tokens(tokenizer, note_with([*fitting, number])) <= most:
            fitting.append(number)
    note = note_with(fitting)

    note_tokens = _note_tokens(tokenizer, note)
    context = limits["context"] - (_DESCRIPTION_TOKENS if asked.about or asked.tone else 0)
    room = max(1, context - 1 - note_tokens)  # The start token takes one place.
    ids = tokenizer.encode(asked.prompt)
    cut, read = ids[:-room], ids[-room:]
    return {
        "note": note,
        "entries": fitting,
        "cut": tokenizer.decode(cut),
        "prompt": tokenizer.decode(read),
        "tokens": {"note": note_tokens, "prompt": len(read)},
        "limits": {"note": most, "context": context},
    }


def _note_tokens(tokenizer: "Tokenizer", note: str) -> int:
    """With the blank line after it, which has other tokens at a text's end than before a letter."""
    return len(tokenizer.encode(f"{note}\n\nA")) - 1 if note else 0
