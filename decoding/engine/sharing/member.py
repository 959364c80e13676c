"""A row in the pool: a batch of one, whose memories are lanes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from decoding.engine import reading, token_step
from decoding.engine.host_loop import Batch
from decoding.engine.row import Row
from decoding.engine.sharing.lane import Lane
from decoding.engine.sharing.passes import Passes
from decoding.engine.sharing.pieces import Pieces, Seen
from decoding.engine.sharing.shelf import Shelf
from decoding.engine.state import Text
from decoding.engine.token_step import Progress
from gpt_keras import Memory, Transformer

MAX_SLOTS = 8192  # Of one lane, however long the model's context.


def slots_of(model: Transformer, row: Row) -> int:
    """The size of each of the row's lanes."""
    preface = model.config.context - reading.window_size(model, row.job.plan)
    return min(model.config.context, preface + len(row.draft.opening.ids) + row.steps_left)


class Member(Batch):
    """Its state has the memories' lengths alone, as a bookmark has. A step is its last three methods."""

    def __init__(self, model: Transformer, row: Row, shelf: Shelf, passes: Passes, pieces: Pieces) -> None:
        super().__init__(model, [row], 1)
        self.row, self._shelf, self._passes, self._pieces = row, shelf, passes, pieces
        self.lanes: list[Lane] = []  # In the order of `state.memories`.
        self.error: Exception | None = None  # Why it cannot go on.
        self.remembered: int | None = None  # How many tokens of its opening did not have to be read.
        self._slots = slots_of(model, row)
        self._has_state = False
        # Always with a bias, so that a row which has one needs no program of its own.
        self._given = self._given._replace(bias=tf.zeros(self._given.allowed.shape))

    @property
    def is_ready(self) -> bool:
        """Whether its text has been read, so that it can take a step."""
        return self._has_state and not any(lane.unread for lane in self.lanes)

    def read_on(self, most_tokens: int) -> None:
        """Read until it is ready, or for about so many tokens. The methods start from the clean memory."""
        while not self.is_ready and most_tokens > 0:
            if unread := [lane for lane in self.lanes if lane.unread]:
                most_tokens -= self._passes.read_some(unread, most_tokens)
            elif not self.lanes:
                self._ids = reading.ids_in_window(self.model, self.plan, self.row.draft)
                self._open_lane(self._ids)
                self.remembered = self.lanes[0].length if self.remembered is None else self.remembered
            else:
                self._start_methods()

    def _read(self, numbers: list[int]) -> None:
        self.lanes, self._has_state = [], False

    def _open_lane(self, ids: Sequence[int]) -> Lane:
        """The newest token is left for the next step to run."""
        self.lanes.append(self._shelf.open(ids[:-1], self._slots))
        return self.lanes[-1]

    def _start_methods(self) -> None:
        def read(ids_1T: tf.Tensor, sizes_1: tf.Tensor) -> Text:
            ids = ids_1T.numpy()[0, : sizes_1.numpy()[0]].tolist()
            return self._text(ids, self._open_lane(ids))

        text = self._text(self._ids, self.lanes[0])
        state = reading.start_methods(self.model, self.plan, self._given.inputs, text, read)
        self.lanes = [self._lane_with(memory) for memory in state.memories]
        self.state, self._has_state = state.bookmark(), True

    def _text(self, ids: Sequence[int], lane: Lane) -> Text:
        # Every row has room for as many ids, so that all share the programs that look for repeats.
        tokens_1S = np.zeros([1, min(self.model.config.context, MAX_SLOTS) + 1], np.int32)
        tokens_1S[0, : len(ids)] = ids
        return Text(
            tokens=tf.constant(tokens_1S),
            memory=lane.memory(len(ids) - 1),
            hidden_sum=tf.constant(lane.hidden_SD[None, : lane.length].sum(1)),
            count=tf.constant([len(self.row.draft)]),
        )

    def _lane_with(self, memory: Memory) -> Lane:
        """The lane that a memory came from, or a new one for a memory that a method has made."""
        for lane in self.lanes:
            if lane.is_behind(memory):
                return lane
        lane = self._shelf.blank(self._slots)
        lane.assign(memory)
        return lane

    def begin_step(self) -> tuple[int, np.ndarray]:
        """What the shared pass needs for each of its lanes: the newest token, and the values' shifts."""
        self._step_given, _ = self.next_call(most_steps=1)
        self._adjustment = self._pieces.adjustment(self.plan, self.state, self._step_given)
        for lane, memory in zip(self.lanes, self.state.memories, strict=True):
            lane.length = int(memory.lengths.numpy()[0])
        self._newest = int(self.state.text.tokens.numpy()[0, self.lanes[0].length])
        self._shifts_1LD = self._passes.no_shifts_1LD
        if self._adjustment is not None:
            self._shifts_1LD = self._adjustment.value_shifts.numpy()
        return self._newest, self._shifts_1LD

    def to_project(self, hidden_R1D: np.ndarray, entries: np.ndarray) -> list[tf.Tensor | None]:
        """Take its lanes' share of the pass, and give the hidden states whose logits it needs."""
        self._hidden, self._entries = [tf.constant(hidden_1D) for hidden_1D in hidden_R1D], entries
        return token_step.to_project(self.plan, self.state, self._hidden)

    def finish_step(self, logits: list[tf.Tensor | None]) -> None:
        state, takes_gradients = self.state, any(method.takes_gradients for method in self.plan.methods)
        if takes_gradients:
            state = state.with_memories([lane.memory(lane.length) for lane in self.lanes])
        seen = Seen(self._hidden, logits, self._adjustment)
        state, drawn = self._pieces.conclude(self.plan, state, self._step_given, seen, tape=self)

        ids = [self._newest] if self._adjustment is None else None
        for number, (lane, memory) in enumerate(zip(self.lanes, state.memories, strict=True)):
            if takes_gradients:
                lane.assign(memory)
            lane.write(ids, self._hidden[number].numpy(), self._entries[number])

        clean_1V = np.asarray(logits[0])
        if self._adjustment is not None:
            clean_1V = clean_1V + self._adjustment.logit_offsets.numpy()
        drawn = tf.nest.map_structure(lambda tensor: tensor.numpy()[None], drawn)
        self.accept(Progress(state.bookmark(), np.array([1]), drawn, clean_1V))
        if self.is_ready:
            self.slide_full_windows()

    def gradient(self, hidden: Sequence[tf.Tensor], values: Any, pulls: Sequence[tf.Tensor]) -> list[Any]:
        """What the step's tape would give. No tape can follow a pass through NumPy, so it is run again."""
        lane_of = {id(hidden_1D): lane for hidden_1D, lane in zip(self._hidden, self.lanes, strict=True)}
        lanes, ids_11 = [lane_of[id(hidden_1D)] for hidden_1D in hidden], tf.constant([[self._newest]])
        return [
            self._passes.value_gradient(ids_11, lane.memory(lane.length), self._shifts_1LD, pull_1D)
            for lane, pull_1D in zip(lanes, pulls, strict=True)
        ]
