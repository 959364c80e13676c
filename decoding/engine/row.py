"""One text that is being written: its draft, its rules, and the model's memories of it."""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from decoding.engine import filters
from decoding.engine.draft import Draft, Opening, Token
from decoding.engine.job import Job
from decoding.engine.reading import Reading
from decoding.guarantees.rules import Rules
from decoding.steering.guide import State
from gpt_keras import randomness
from gpt_keras.backends.pages import PagedMemory


class _Bookmark(NamedTuple):
    """What a row needs in order to go back. Memories are not kept: they only have to be cut."""

    start: int
    states: list[State]


class Row:
    """It has a memory for each of its job's `readers`."""

    def __init__(self, job: Job, opening: Opening, number: int = 0) -> None:
        self.job, self.opening, settings = job, opening, job.settings_after(len(opening.ids))
        self.draft = Draft(job.model.tokenizer, settings, opening, number, job.settings.runs_until_it_ends)
        self.rules = Rules(self.draft)
        self.key = filters.row_key(np.array([settings.seed]), number, np.array(opening.ids))
        prompt_ids = [*opening.unread, *opening.ids[1:]]
        self.states = [guide.start(job.model.config.width, prompt_ids) for guide in job.guides]
        self.is_steered = False  # Whether the goals have a say in the token that is being drawn.
        self.norms_L = np.zeros(job.model.config.layers, np.float32)  # Of the published PPLM's gradients.

        # A search sets these: when the row is to wait, what to add to its logits, and whether it draws.
        self.pauses: Callable[[Row], bool] | None = None
        self.bias: Callable[[Row, np.ndarray], np.ndarray] | None = None
        self.draws = True
        self.logits_V: np.ndarray | None = None  # The clean ones, for a row that does not draw.

        # What each memory has in place of the pinned ids.
        clean = opening.ids[: opening.pinned]
        self._heads = [clean if own.preface is None else opening.heads[own.preface] for own in job.readers]
        self._window = job.model.config.context - max(
            job.model.config.context - job.window, max(map(len, self._heads)) - len(clean)
        )
        self._start = opening.pinned  # The first of the other ids that is in view.
        self.ids = list(opening.ids)  # With the new ones.
        self.readings: list[Reading] = []
        self._bookmarks: dict[int, _Bookmark] = {}
        self._read_anew()
        self._slide_if_full()

    @property
    def is_waiting(self) -> bool:
        """Whether a batch has anything to do for it."""
        if self.draft.finish_reason or self.logits_V is not None:
            return False
        return not (self.pauses and self.pauses(self))

    @property
    def is_read(self) -> bool:
        """Whether its memories hold all but the newest token, so that it can take a step."""
        return not any(reading.unread for reading in self.readings)

    @property
    def memories(self) -> list[PagedMemory]:
        return [reading.memory for reading in self.readings]

    def in_view(self, memory: int = 0) -> list[int]:
        """What one of the memories reads."""
        return self._heads[memory] + self.ids[self._start :]

    def newest(self, reading: Reading) -> int:
        """The token that a step adds to this reading. Before any text, it is the last one of its head."""
        has_text = len(self.ids) > self._start
        return self.ids[-1] if has_text else self._heads[self.readings.index(reading)][-1]

    def scoring(self, ids: list[int]) -> Reading:
        """A reading that scores these ids as the text's next ones. The oldest in view make room for them."""
        in_view, pinned = self.in_view(), self.opening.pinned
        if (excess := len(in_view) + len(ids) - 1 - self.job.model.config.context) <= 0:
            reading = Reading(in_view + ids, self.memories[0], len(ids), self.job.alternatives)
        else:
            kept = (in_view[:pinned] + in_view[pinned + excess :])[: len(in_view) - excess]
            reading = Reading(kept + ids, None, len(ids), self.job.alternatives)
        reading.is_kept, reading.vocab_size = False, self.draft.tokenizer.vocab_size
        return reading

    def fork(self, variant: int | None = None, keep: int | None = None) -> "Row":
        """A row that shares this one's past, or its first `keep` new tokens. Each variant draws otherwise."""
        twin = copy.copy(self)
        twin.draft, twin.ids, twin._bookmarks = self.draft.branch(), list(self.ids), dict(self._bookmarks)
        twin.states, twin.logits_V = list(self.states), None
        twin.readings = [Reading(reading.ids, reading.memory) for reading in self.readings]
        if keep is not None:
            twin.draft.take_back(keep)
            twin._go_back()
        twin.rules = self.rules.fork(twin.draft)
        if variant is not None:
            twin.key = randomness.fold_in(self.key, variant)
        return twin

    def mark(self) -> None:
        """Before a step: remember the way back to here, and forget those that no rule can ask for."""
        limit = self.job.settings.grad_length
        self.is_steered = (limit is None or len(self.draft) < limit) and self.rules.steers()
        if self.pauses is None:  # Otherwise a search may still cut the text short.
            firm = self.rules.firm_tokens()
            self._bookmarks = {count: mark for count, mark in self._bookmarks.items() if count >= firm}
        self._bookmarks[len(self.draft)] = _Bookmark(self._start, list(self.states))

    def add(self, token: Token, logits_V: np.ndarray | None = None) -> None:
        """After a step. Given the clean logits, the rules hear the token, and may take tokens back."""
        count = len(self.draft)
        for number, reading in enumerate(self.readings):
            reading.ids = self.in_view(number)
        self.draft.add(token)
        self.ids.append(token.id)
        if logits_V is not None:
            self.rules.review(logits_V)
        if len(self.draft) <= count:
            self._go_back()
        elif not self.draft.finish_reason:
            self._slide_if_full()

    def _go_back(self) -> None:
        """To where the draft now ends."""
        del self.ids[len(self.opening.ids) + len(self.draft) :]
        if (mark := self._bookmarks.get(len(self.draft))) is None:  # Nothing was taken back.
            return
        has_slid = mark.start != self._start
        self._start, self.states = mark.start, list(mark.states)
        self._bookmarks = {count: mark for count, mark in self._bookmarks.items() if count < len(self.draft)}
        if has_slid:
            self._read_anew()
            return
        for number, reading in enumerate(self.readings):
            reading.ids = self.in_view(number)[:-1]
            reading.memory = reading.memory.first(len(reading.ids))

    def _slide_if_full(self) -> None:
        if len(self.in_view()) > self._window:
            self._start = len(self.ids) - newest_kept(self._window, self.opening.pinned)
            self._read_anew()

    def _read_anew(self) -> None:
        self.readings = [Reading(self.in_view(number)[:-1]) for number in range(len(self._heads))]


def newest_kept(window: int, pinned: int = 1) -> int:
    """Positions are absolute, so a text that outgrows the window is read anew: its last three quarters."""
    return max(window * 3 // 4 + 1 - pinned, (window - pinned) // 2, 1)
