"""The one thread that runs the model. Rows join between two steps, and leave when they finish."""

import queue
from collections import deque
from typing import NamedTuple

from decoding.engine import capacity
from decoding.engine.sharing.member import Member
from decoding.engine.sharing.pool import Pool
from decoding.server import limits
from decoding.server.errors import Refusal, stopping
from decoding.server.ticket import Ticket
from decoding.server.work import Work

_IDLE_SECONDS = 0.2  # Between looks at whether to stop.


class _Running(NamedTuple):
    ticket: Ticket
    work: Work
    number: int
    member: Member


class Scheduler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._arrivals: queue.SimpleQueue[tuple[Ticket, Work]] = queue.SimpleQueue()
        self._waiting: deque[tuple[Ticket, Work]] = deque()  # Requests that have rows left to start.
        self.running: list[_Running] = []
        self._most_bytes = capacity.comfortable_bytes()
        self._is_stopping = False

    def submit(self, ticket: Ticket, work: Work) -> None:
        """From any thread."""
        self._arrivals.put((ticket, work))
        if self._is_stopping:
            ticket.close(stopping())

    def stop(self) -> None:
        """From any thread, or a signal's handler. `run` returns after the turn that it is in."""
        self._is_stopping = True

    def run(self) -> None:
        try:
            while not self._is_stopping:
                self._take_arrivals()
                self._start_a_row()
                self._take_turn()
        finally:
            self._is_stopping = True
            self._take_arrivals()
            for ticket in [ticket for ticket, _ in self._waiting] + [row.ticket for row in self.running]:
                ticket.close(stopping())

    def _take_arrivals(self) -> None:
        """Also drops the rows of requests that have failed, or whose clients have gone."""
        self.running = [row for row in self.running if not row.ticket.is_closed]
        self._waiting = deque((ticket, work) for ticket, work in self._waiting if not ticket.is_closed)
        try:
            while True:
                is_idle = not (self.running or self._waiting or self._is_stopping)
                self._waiting.append(self._arrivals.get(block=is_idle, timeout=_IDLE_SECONDS))
        except queue.Empty:
            pass

    def _start_a_row(self) -> None:
        """Requests take turns, so that one with many rows does not keep the others waiting."""
        if not self._waiting or not self._has_room_for(self._waiting[0][1]):
            return
        ticket, work = self._waiting.popleft()
        try:
            if started := work.start_row(self._pool, ticket):
                self.running.append(_Running(ticket, work, *started))
        except Exception as error:
            ticket.close(Refusal.of(error))
        if work.started < work.rows:
            self._waiting.append((ticket, work))

    def _has_room_for(self, work: Work) -> bool:
        needed = work.row_bytes + sum(row.work.row_bytes for row in self.running)
        return not self.running or (len(self.running) < limits.RUNNING_ROWS and needed <= self._most_bytes)

    def _take_turn(self) -> None:
        self._pool.take_turn([row.member for row in self.running])
        for ticket, work, number, member in self.running:
            if member.error:
                ticket.close(Refusal.of(member.error))
            else:
                work.report(number, member, ticket)
        self.running = [row for row in self.running if row.member.row.steps_left]
