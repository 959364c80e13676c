"""The routes."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect

from decoding.server import context, limits
from decoding.server.channel import Inbox, Usage
from decoding.server.errors import Refusal
from decoding.server.guard import Access, Guard
from decoding.server.replies import Reply
from decoding.server.responses import ResponsesReply, as_chat
from gpt_keras_common.text import decode_with_notices

if TYPE_CHECKING:
    from decoding.server.service import Service

_PAGE = Path(__file__).parent / "page"
# Not from `mimetypes`, which on Windows asks the registry, where scripts are often plain text.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self';"
    " img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_STARTED = int(time.time())
_GONE = Refusal(400, "the client has gone")  # Nobody reads this.

routes = APIRouter()


@dataclass
class Status:
    """What the routes know of the model. Whoever loads it keeps this up to date."""

    service: "Service | None" = None
    message: str = "starting"

    def ready(self) -> "Service":
        if self.service is None:
            raise Refusal(503, f"the server is not ready yet: {self.message}", "loading")
        return self.service


def create_app(status: Status, access: Access) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.status = status
    app.state.watchers = set()  # A task for each request that is under way or waiting.
    app.include_router(context.routes)
    app.include_router(routes)
    for kind in (Refusal, ValueError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Guard, access=access)
    if access.origins:  # Outside the guard: a browser's preflight has no key, and it must see refusals.
        app.add_middleware(
            CORSMiddleware, allow_origins=access.origins, allow_methods=["*"], allow_headers=["*"]
        )
    return app


@routes.get("/health")
async def health(request: Request) -> Response:
    status: Status = request.app.state.status
    if status.service is None:
        return JSONResponse({"status": "loading", "message": status.message}, 503)
    return JSONResponse({"status": "ready"})


@routes.get("/v1/models")
async def models(request: Request) -> Response:
    return JSONResponse({"object": "list", "data": list(map(_model, _service(request).model_names))})


@routes.get("/v1/models/{name:path}")
async def model(request: Request, name: str) -> Response:
    _service(request).check_model_name(name)
    return JSONResponse(_model(name))


@routes.get("/v1/steering")
async def steering(request: Request) -> Response:
    return JSONResponse(_service(request).offer())


@routes.post("/v1/completions")
async def completions(request: Request) -> Response:
    return await _complete(request, await _json_object(request), is_chat=False)


@routes.post("/v1/chat/completions")
async def chat_completions(request: Request) -> Response:
    return await _complete(request, await _json_object(request), is_chat=True)


@routes.post("/v1/responses")
async def responses(request: Request) -> Response:
    return await _complete(request, as_chat(await _json_object(request)), is_chat=True, form=ResponsesReply)


@routes.post("/v1/text")
async def text(request: Request, name: str = "the file") -> Response:
    """A file's bytes as text, so that the page reads every encoding that the commands read."""
    decoded, notices = await run_in_threadpool(decode_with_notices, await _body(request), name)
    return JSONResponse({"text": decoded, "notices": notices})


@routes.get("/")
@routes.get("/{name}")
async def page(request: Request) -> Response:
    files = {file.name: file for file in _PAGE.glob("*") if file.suffix in _MEDIA_TYPES}
    file = files.get(request.path_params.get("name", "index.html"))
    if file is None:
        raise HTTPException(404)
    return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix], headers=_PAGE_HEADERS)


async def _complete(
    request: Request, body: dict[str, Any], is_chat: bool, form: type[Reply] = Reply
) -> Response:
    service = _service(request)
    inbox = _take_a_place(request)
    # In other threads, because a long prompt takes a while to encode, and streams must go on meanwhile.
    asked = await run_in_threadpool(service.read, body, is_chat)
    work = await run_in_threadpool(service.prepare, asked)
    service.scheduler.submit(work, inbox)

    reply = form(service.model.tokenizer, asked, body.get("model") or service.name, work.openings)
    if asked.stream:
        return StreamingResponse(
            _stream(inbox, reply), media_type="text/event-stream", headers={"Cache-Control": "no-cache"}
        )
    while not isinstance(update := await inbox.updates.get(), Usage):
        if isinstance(update, Refusal):
            return update.response()
        reply.keep(update)
    return JSONResponse(reply.whole(update))


async def _stream(inbox: Inbox, reply: Reply) -> AsyncIterator[str]:
    yield reply.start()
    while not isinstance(update := await inbox.updates.get(), Usage):
        if isinstance(update, Refusal):
            yield reply.failure(update)
            return
        yield reply.chunk(update)
    yield reply.end(update)


def _take_a_place(request: Request) -> Inbox:
    """The place is given back, and the inbox closed, when the reply is complete or the client has gone."""
    watchers: set[asyncio.Task[None]] = request.app.state.watchers
    if len(watchers) >= limits.REQUESTS:
        raise Refusal(429, f"the server is busy with {len(watchers)} requests; try again soon", "queue_full")
    inbox = Inbox()

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        inbox.close(_GONE)

    watcher = asyncio.create_task(watch())
    watchers.add(watcher)
    watcher.add_done_callback(watchers.discard)
    return inbox


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > limits.BODY_BYTES:
            raise Refusal(413, f"the request is larger than the limit of {limits.BODY_BYTES:,} bytes")
    return bytes(body)


async def _json_object(request: Request) -> dict[str, Any]:
    raw = await _body(request)
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the request is not JSON: {error}") from None
    if not isinstance(body, dict):
        raise ValueError('the request must be a JSON object, such as {"prompt": "Once upon a time"}')
    return body


def _service(request: Request) -> "Service":
    return request.app.state.status.ready()


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": _STARTED, "owned_by": "gpt-keras"}


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"this server has no {request.method} {request.url.path:.80}")
    return Refusal.of(_GONE if isinstance(error, ClientDisconnect) else error).response()
