"""What passes between a request, on the event loop, and the scheduler, in its own thread."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from decoding.server.errors import Refusal

if TYPE_CHECKING:
    from decoding.engine.draft import Token
    from decoding.engine.row import Event


class Echo(NamedTuple):
    """A choice's prompt, which comes before its events."""

    choice: int
    text: str
    first_id: int | None = None  # If tokens are listed. Nothing comes before it, so it has no probability.
    tokens: "Sequence[Token]" = ()  # The others.


class Usage(NamedTuple):
    """A request's last update. These count tokens."""

    prompt: int
    remembered: int  # Of the prompts' tokens, those that did not have to be read again.
    completion: int


class Ticket:
    """Make it on the event loop. An event's `row` is the number of its choice."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.updates: asyncio.Queue[Echo | Event | Usage | Refusal] = asyncio.Queue()
        self.is_closed = False  # Then the scheduler drops its rows.

    def post(self, *updates: "Echo | Event | Usage | Refusal") -> None:
        """From any thread."""

        def deliver() -> None:
            for update in updates:
                self.updates.put_nowait(update)

        if updates and not self.is_closed:
            with suppress(RuntimeError):  # The loop has ended, and nobody is left to tell.
                self._loop.call_soon_threadsafe(deliver)

    def close(self, last: Usage | Refusal) -> None:
        self.post(last)
        self.is_closed = True
