"""The queue in front of the engine's batch. Each turn reads one piece, or writes a token for some rows."""

import itertools
import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from decoding.engine.batch import Batch
from decoding.engine.row import Row
from decoding.server.channel import Channel
from decoding.server.errors import Refusal, stopping
from decoding.server.work import TURN_MEMORIES, Work

PIECE = 64  # Tokens that a turn reads or scores while other requests are writing,
LONE_PIECE = 128  # and while none is. One that arrives meanwhile has to wait for its end.
TOKENS_A_WRITING_TURN = 16  # For each so many tokens of a piece, the others then get a turn to write.
_IDLE_SECONDS = 0.2  # Between looks at whether to stop.


class Scheduler:
    """One thread takes its turns. The choices that are under way may take `room` bytes together."""

    def __init__(self, batch: Batch, room: int) -> None:
        self.batch, self.room = batch, room
        self.requests: dict[Work, Channel] = {}  # The one that has waited longest for a token comes first.
        self._arrivals: queue.SimpleQueue[tuple[Work, Channel]] = queue.SimpleQueue()
        self._writing_turns = 0  # That are to come before the next piece.
        self._is_stopping = False
        self.chores: Iterator[None] = iter(())  # `run` takes the next one whenever no request is under way.

    def submit(self, work: Work, channel: Channel) -> None:
        """From any thread."""
        self._arrivals.put((work, channel))
        if self._is_stopping:
            channel.close(stopping())

    def stop(self) -> None:
        """From any thread, or a signal's handler. `run` returns after the turn that it is in."""
        self._is_stopping = True

    def run(self) -> None:
        try:
            while not self._is_stopping:
                self._take_arrivals(_IDLE_SECONDS)
                if self.requests:
                    self.take_turn()
                else:
                    next(self.chores, None)
        finally:
            self._is_stopping = True
            self._take_arrivals(0)
            for channel in self.requests.values():
                channel.close(stopping())

    def take_turn(self) -> None:
        self._take_arrivals(0)
        with self._blamed_on(list(self.requests)):
            self._start_choices()
            if readers := self._next_readers():
                self._read(readers)
            served = readers or self._write()
            for work in self._open():
                if work in served or not work.tasks:
                    with self._blamed_on([work]):
                        work.advance(self.requests[work])
        self._drop_closed()

    def _take_arrivals(self, idle_seconds: float) -> None:
        try:
            while True:
                work, channel = self._arrivals.get(block=not self.requests, timeout=idle_seconds)
                self.requests[work] = channel
        except queue.Empty:
            pass

    def _start_choices(self) -> None:
        """Each request's first, in their order. Further ones leave half of the room to requests to come."""
        taken = sum(work.taken_bytes for work in self.requests)
        for work in sorted(self.requests, key=lambda work: work.taken_bytes > 0):
            while work.can_start_a_choice and not self.requests[work].is_closed:
                is_first = not work.taken_bytes
                if taken and taken + work.choice_bytes > (self.room if is_first else self.room // 2):
                    if is_first:
                        return
                    break
                taken += work.choice_bytes
                with self._blamed_on([work]):
                    work.start_a_choice(self.batch, self.requests[work])

    def _next_readers(self) -> list[Work]:
        """Those that share this turn's piece, if it reads one. A request's first piece does not wait."""
        readers = [work for work in self._open() if work.unread_tokens]
        if self._writing_turns:
            readers = [work for work in readers if not (work.has_read and self._others_write([work]))]
        readers.sort(key=lambda work: (work.has_read, work.unread_tokens))
        sizes = itertools.accumulate(work.unread_tokens for work in readers)
        return [work for work, size in zip(readers, sizes, strict=True) if size <= PIECE] or readers[:1]

    def _read(self, readers: Sequence[Work]) -> None:
        with self._blamed_on(readers):
            tasks = [task for work in readers for task in work.tasks]
            size = self.batch.read(tasks, PIECE if self._others_write(readers) else LONE_PIECE)
            self._writing_turns = max(self._writing_turns, min(size, PIECE) // TOKENS_A_WRITING_TURN)
        for work in readers:
            work.has_read = True

    def _write(self) -> list[Work]:
        """A row of each request, then a second one of each, and so on until the turn is full. Says whose."""
        owners: dict[Row, Work] = {}
        memories = 0
        ready = [[(row, work) for row in work.ready_rows] for work in self._open()]
        for row, work in filter(None, itertools.chain(*itertools.zip_longest(*ready))):
            if not owners or memories + work.job.readings <= TURN_MEMORIES:
                owners[row], memories = work, memories + work.job.readings
        if not owners:
            return []
        self._writing_turns = max(0, self._writing_turns - 1)
        writers = list(dict.fromkeys(owners.values()))
        self.requests = {
            work: self.requests[work] for work in sorted(self.requests, key=writers.__contains__)
        }
        with self._blamed_on(writers):
            self.batch.write(list(owners))
        for row, work in owners.items():
            if error := self.batch.errors.pop(row, None):
                self._fail([work], error)
        return writers

    def _others_write(self, readers: Sequence[Work]) -> bool:
        return any(work.ready_rows for work in self._open() if work not in readers)

    def _open(self) -> list[Work]:
        return [work for work, channel in self.requests.items() if not channel.is_closed]

    def _drop_closed(self) -> None:
        """Those that are answered, have failed, or whose clients have gone."""
        closed = [work for work, channel in self.requests.items() if channel.is_closed]
        self.requests = {work: channel for work, channel in self.requests.items() if work not in closed}
        for work in closed:
            work.close()

    @contextmanager
    def _blamed_on(self, works: Sequence[Work]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(works, error)

    def _fail(self, works: Sequence[Work], error: Exception) -> None:
        refusal = Refusal.of(error)
        for work in works:
            self.requests[work].close(refusal)
