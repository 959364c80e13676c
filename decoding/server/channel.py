"""What passes between a request, on the event loop, and the scheduler, in its own thread."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from decoding.server.errors import Refusal

if TYPE_CHECKING:
    from decoding.engine.draft import Token
    from decoding.engine.events import Event


class Echo(NamedTuple):
    """A choice's prompt, which comes before its events."""

    choice: int
    text: str
    first_id: int | None = None  # If tokens are listed. Nothing comes before it, so it has no probability.
    tokens: "Sequence[Token]" = ()  # The others.


class Usage(NamedTuple):
    """A request's last update. These count tokens."""

    prompt: int
    cached: int  # Of the prompts' tokens, those that did not have to be read again.
    completion: int


Update: TypeAlias = "Echo | Event | Usage | Refusal"  # An event's `row` is the number of its choice.


class Channel:
    """Any thread may post to it, and `deliver` is then called in that thread."""

    def __init__(self, deliver: Callable[[Sequence[Update]], object]) -> None:
        self._deliver = deliver
        self.is_closed = False  # Then the scheduler drops its request.

    def post(self, *updates: Update) -> None:
        if updates and not self.is_closed:
            self._deliver(updates)

    def close(self, last: Usage | Refusal) -> None:
        self.post(last)
        self.is_closed = True


class Inbox(Channel):
    """A channel that is made and read on the event loop."""

    def __init__(self) -> None:
        super().__init__(self._hand_over)
        self._loop = asyncio.get_running_loop()
        self.updates: asyncio.Queue[Update] = asyncio.Queue()

    def _hand_over(self, updates: Sequence[Update]) -> None:
        with suppress(RuntimeError):  # The loop has ended, and nobody is left to tell.
            self._loop.call_soon_threadsafe(self._put, updates)

    def _put(self, updates: Sequence[Update]) -> None:
        for update in updates:
            self.updates.put_nowait(update)
