"""The one loop's turn: read a piece of what is unread, and draw a token for the rows that are ready.

Rows are not tied to places in a batch. Each turn takes whichever it is given, so they come and go for free.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from decoding.engine import penalties, step
from decoding.engine.reading import PrefixCache, Reading, token_with
from decoding.engine.row import Row
from gpt_keras.backends.pages import MOST_ROWS, PagePool
from gpt_keras.quantized_model import AnyPasses

Task = Row | Reading

_COPIED_SLOTS = 4096  # A pass that reads copies its rows' memories. It takes no more rows than come to this.


class Batch:
    """One thread uses it. A row that fails is in `errors` until the next `write`, and touches no other."""

    def __init__(self, pool: PagePool, passes: AnyPasses, cached_tokens: int) -> None:
        self.pool, self.passes, self.cache = pool, passes, PrefixCache(cached_tokens)
        self.errors: dict[Task, Exception] = {}

    def read(self, tasks: Sequence[Task], most_tokens: int) -> int:
        """Read or score about so many tokens for the first tasks that need it, in one pass. Says how many."""
        readings = [reading for task in tasks for reading in _readings(task) if reading.is_waiting]
        chosen: list[Reading] = []
        for number, reading in enumerate(readings):
            self._look_up(reading)
            if not reading.unread:
                if reading.is_waiting and not chosen:
                    return self._score(readings[number:], min(most_tokens, MOST_ROWS))
            elif not any(other.ids == reading.ids for other in chosen):  # That one will find it in the cache.
                if chosen and not _fit_in_a_pass([*chosen, reading], most_tokens):
                    break
                chosen.append(reading)
        return self._read(chosen, most_tokens) if chosen else 0

    def write(self, rows: Sequence[Row]) -> None:
        """One token for each of these rows, which have been read."""
        self.errors.clear()
        for row, finish in zip(rows, step.step(rows, self.pool, self.passes), strict=True):
            with self._blamed_on(row):
                finish()

    def remember(self, row: Row) -> None:
        """Keep the memories that no shift or gradient has changed, for a text that goes on from this one."""
        for reading, reader in zip(row.readings, row.job.readers, strict=False):  # A search may drop some.
            if reader.is_plain:
                self.cache.keep(reading.ids, reading.memory)

    def _look_up(self, reading: Reading) -> None:
        if reading.unread:
            known = self.cache.longest(reading.ids).first(reading.memory.length + reading.unread)
            if known.length > reading.memory.length:
                reading.cached += known.length - reading.memory.length
                reading.memory = known

    def _read(self, readings: Sequence[Reading], most_tokens: int) -> int:
        sizes = [min(reading.unread, most_tokens) for reading in readings]
        ids_RT = np.zeros((len(readings), max(sizes)), np.int32)
        for ids_T, reading, size in zip(ids_RT, readings, sizes, strict=True):
            ids_T[:size] = reading.ids[reading.memory.length : reading.memory.length + size]
        output = self.passes.read(self.pool, [reading.memory for reading in readings], ids_RT)
        for reading, size, hidden_TD, entries_TL2HK in zip(readings, sizes, *output, strict=True):
            reading.memory = self.pool.append(reading.memory, hidden_TD[:size], entries_TL2HK[:size])
            if reading.is_kept:
                self.cache.keep(reading.ids, reading.memory)
        return ids_RT.size

    def _score(self, readings: Sequence[Reading], most_tokens: int) -> int:
        """The next tokens of those that have been read. They share one product with the output matrix."""
        targets: list[tuple[Reading, int]] = []
        hidden = []
        for reading in dict.fromkeys(readings):
            first = len(reading.ids) - reading.scored + len(reading.tokens)
            if not reading.unread and (ids := reading.ids[first : first + most_tokens - len(targets)]):
                targets += [(reading, token) for token in ids]
                hidden.append(self.pool.hidden(reading.memory.first(first - 1 + len(ids)), first - 1))
        for (reading, token), logits_V in zip(
            targets, self.passes.logits(np.concatenate(hidden)), strict=True
        ):
            log_total = penalties.log_total(logits_V)
            reading.tokens.append(
                token_with(token, logits_V[: reading.vocab_size], log_total, reading.alternatives)
            )
        return len(targets)

    @contextmanager
    def _blamed_on(self, row: Row) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.errors[row] = error


def _readings(task: Task) -> Sequence[Reading]:
    return task.readings if isinstance(task, Row) else [task]


def _fit_in_a_pass(readings: Sequence[Reading], most_tokens: int) -> bool:
    """Each is padded to the longest."""
    tokens = len(readings) * max(reading.unread for reading in readings)
    slots = len(readings) * max(reading.memory.length for reading in readings)
    return tokens <= most_tokens and slots <= _COPIED_SLOTS
