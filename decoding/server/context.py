"""What the model would read of a request: its note, the entries that fit beside it, and its prompt's end."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.concurrency import run_in_threadpool

from decoding.server.errors import Refusal
from decoding.server.limits import BODY_BYTES

if TYPE_CHECKING:
    from decoding.server.service import Service
    from decoding.server.work import Work

_MOST_ENTRIES = 100

routes = APIRouter()


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: str = ""
    note: str | None = None
    entries: list[str] = Field([], max_length=_MOST_ENTRIES)  # Lines to add to the note, most wanted first.
    about: Any = None
    tone: Any = None
    max_tokens: Any = None


@routes.post("/v1/context")
async def context(request: Request) -> Response:
    if int(request.headers.get("content-length", BODY_BYTES + 1)) > BODY_BYTES:
        raise Refusal(413, f"the request needs a Content-Length of {BODY_BYTES:,} bytes at most")
    try:
        asked = _Asked.model_validate_json(await request.body())
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, fault['loc'])) or 'the request'}: {fault['msg']}") from None
    return JSONResponse(await run_in_threadpool(_reading, request.app.state.status.ready(), asked))


def _reading(service: "Service", asked: _Asked) -> dict[str, Any]:
    """The engine does the cutting, as it will for the request itself."""

    def note_with(numbers: list[int]) -> str:
        # In the order of the alphabet, which seldom changes, so that the server's memory of a story holds.
        lines = [asked.note or "", *sorted(asked.entries[number] for number in numbers)]
        return "\n".join(line.strip() for line in lines if line.strip())

    def prepared(**fields: Any) -> "Work":
        return service.prepare(service.read(fields, is_chat=False))

    fitting: list[int] = []
    for number in range(len(asked.entries)):
        with suppress(ValueError):  # The note would be too long.
            prepared(note=note_with([*fitting, number]))
            fitting.append(number)
    note = note_with(fitting)

    work = prepared(**asked.model_dump(exclude={"entries"}) | {"note": note})
    (opening,) = work.openings
    return {
        "note": note,
        "entries": fitting,
        "cut": asked.prompt[: opening.left_out],
        "prompt": asked.prompt[opening.left_out :],
        "tokens": {"note": opening.pinned - 1, "prompt": len(opening.ids) - opening.pinned},
        "limits": {"note": service.note_tokens, "context": work.job.window},
    }
