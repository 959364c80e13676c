"""The host's side of sampling: it calls the compiled loop, hands tokens to rows, and slides their windows."""

import functools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from decoding.engine import reading
from decoding.engine.draft import Token
from decoding.engine.programs import compiled, has_compiled, uncompiled
from decoding.engine.row import Event, Row
from decoding.engine.row_settings import RowSettings, row_key, stack_rows
from decoding.engine.state import State
from decoding.engine.token_step import MAX_STEPS, Given, Progress, advance, no_progress
from gpt_keras import Transformer
from gpt_keras.backends.xla import EXACT

NOT_FINITE = "the model's logits are not finite; its weights or an attribute's loss are broken"
_TOO_SHORT_TO_COMPILE = 16  # Steps. Uncompiled, they take about as long as tracing and loading a program.


def write(
    model: Transformer, rows: Sequence[Row], size: int, pause: float, quick_start: bool = False
) -> Iterator[Event]:
    """Finish `rows`, which share a plan, in one batch of `size`. Events come about every `pause` seconds.

    Each compiled call copies the memory once, so calls are as long as the reader can wait. With
    `quick_start`, the first token does not wait for a compilation, and a very short text does without one.
    """
    batch = _CompiledBatch(model, rows, size, _uncompiled_calls(model, rows[0]) if quick_start else 0)
    # How long a step takes is not known yet, and a steered one can be slow.
    steps = 1 if batch.plan.methods or pause < 1 else MAX_STEPS // 2
    while any(row.steps_left for row in rows):
        batch.slide_full_windows()
        started = time.monotonic()
        taken = batch.advance(steps)
        seconds_a_step = (time.monotonic() - started + 1e-6) / taken
        steps = int(np.clip(pause / seconds_a_step, 1, MAX_STEPS))
        for number, row in enumerate(rows):
            yield from row.events(number)


def _uncompiled_calls(model: Transformer, row: Row) -> int:
    plan = row.job.plan
    # In 16 bits XLA rounds differently enough to change a text, and in 8 bits there is little to compile.
    if model.compute_dtype != "float32" or plan.backend is not EXACT or has_compiled(model, advance, plan):
        return 0
    return _TOO_SHORT_TO_COMPILE if row.steps_left <= _TOO_SHORT_TO_COMPILE else 1


class Batch(ABC):
    """Rows of one plan, and the state on the device that mirrors their drafts.

    A subclass says how texts are read, and takes steps between `next_call` and `accept`.
    """

    state: State

    def __init__(self, model: Transformer, rows: Sequence[Row], size: int) -> None:
        self.model, self.rows, self.plan = model, rows, rows[0].job.plan
        # Copies of the first row fill a short batch, so that it keeps a compiled shape. They take no steps.
        self._filled = [*rows, *[rows[0]] * (size - len(rows))]
        self._window_size = reading.window_size(model, self.plan)
        self._drawable_V = drawable_tokens(model)
        self._given = Given(
            settings=stack_rows([_row_settings(row) for row in self._filled]),
            inputs=stack_rows([row.job.inputs for row in self._filled]),
            allowed=tf.constant(np.tile(self._drawable_V, (size, 1))),
            alarms=tf.zeros([size, len(self._drawable_V)], tf.bool),
        )
        self._watched: list[int] = []  # The rows whose referees review the call that is under way.
        # For each row, the state before each token that its referee may still take back, by token count.
        self._bookmarks: list[dict[int, State]] = [{} for _ in rows]

    @abstractmethod
    def _read(self, numbers: list[int]) -> None:
        """Bring the state of these rows in line with their drafts, by reading them afresh."""

    def slide_full_windows(self) -> None:
        room_B = self._room()
        if full := [number for number, row in enumerate(self.rows) if row.steps_left and not room_B[number]]:
            self._read_again(full)

    def next_call(self, most_steps: int) -> tuple[Given, np.ndarray]:
        """What the next call is given, and how many steps each row may take in it."""
        given = self._given
        if any(row.needs_every_step for row in self.rows):
            most_steps = 1
        self._watched = [number for number, row in enumerate(self.rows) if row.referee.is_watching()]
        if self._watched:
            given = given._replace(allowed=self._allowed())
            if most_steps > 1:
                given = given._replace(alarms=self._alarms())
            self._leave_bookmarks()
        if any(row.job.settings.logit_bias or row.job.settings.counts_tokens for row in self.rows):
            bias_BV = np.stack([row.bias(len(self._drawable_V)) for row in self._filled])
            given = given._replace(bias=tf.constant(bias_BV))
        steps_B = np.zeros(len(self._filled), np.int32)
        steps_B[: len(self.rows)] = [min(row.steps_left, most_steps) for row in self.rows]
        return given, np.minimum(steps_B, self._room())

    def accept(self, progress: Progress) -> None:
        """Hand a call's tokens to the rows, and follow those that have tokens taken back."""
        self.state = progress.state
        logits_BV = np.asarray(progress.logits) if any(row.needs_every_step for row in self.rows) else None
        tokens_of_rows = _tokens_of_rows(progress)[: len(self.rows)]
        most_steps = max(map(len, tokens_of_rows))
        for number, (row, tokens) in enumerate(zip(self.rows, tokens_of_rows, strict=True)):
            if number in self._watched and progress.before and len(tokens) == most_steps:
                self._bookmarks[number][len(row.draft) + most_steps - 1] = progress.before
            for token in tokens:
                count = len(row.draft)
                row.take(token, None if logits_BV is None else logits_BV[number])
                if number in self._watched and len(row.draft) <= count and row.steps_left:
                    self._rewind(number)
                    break

    def _room(self) -> np.ndarray:
        return reading.room(self.state.text, self._window_size).numpy()

    def _allowed(self) -> tf.Tensor:
        allowed_BV = np.tile(self._drawable_V, (len(self._filled), 1))
        for number in self._watched:
            allowed_BV[number] = self.rows[number].referee.allowed(self._drawable_V)
        return tf.constant(allowed_BV)

    def _alarms(self) -> tf.Tensor:
        alarms_BV = np.zeros([len(self._filled), len(self._drawable_V)], bool)
        for number in self._watched:
            if (alarms := self.rows[number].referee.alarms()) is not None:
                alarms_BV[number, : len(alarms)] = alarms
        return tf.constant(alarms_BV)

    def _leave_bookmarks(self) -> None:
        bookmark = self.state.bookmark()
        for number in self._watched:
            row = self.rows[number]
            firm = row.referee.firm_tokens()
            needed = {count: mark for count, mark in self._bookmarks[number].items() if count >= firm}
            self._bookmarks[number] = needed | {len(row.draft): bookmark}

    def _rewind(self, number: int) -> None:
        bookmark = self._bookmarks[number].get(len(self.rows[number].draft))
        if bookmark is None:  # The window has slid since.
            self._read_again([number])
        else:
            self.state = self.state.rewound(number, bookmark)

    def _read_again(self, numbers: list[int]) -> None:
        self._read(numbers)
        for number in numbers:
            self._bookmarks[number] = {}


class _CompiledBatch(Batch):
    """Takes many steps a call, in one program that is compiled for its plan, its rows and its slots."""

    def __init__(self, model: Transformer, rows: Sequence[Row], size: int, uncompiled_calls: int) -> None:
        super().__init__(model, rows, size)
        longest = max(len(row.draft.opening.ids) + row.steps_left for row in rows)
        self._slots = reading.slots_for(model, self.plan, longest)
        result_like = functools.partial(no_progress, self.plan)
        self._program = compiled(
            advance, model, self.plan, backend=self.plan.backend, result_like=result_like
        )
        self._uncompiled_calls = uncompiled_calls  # How many of the next calls do without the program.
        self.state = self._state_of(self._filled)

    def advance(self, most_steps: int) -> int:
        """Make one compiled call, and return the number of steps that it took."""
        program = self._program
        if self._uncompiled_calls:
            self._uncompiled_calls -= 1
            program = uncompiled(advance, self.model, self.plan, backend=self.plan.backend)
        given, steps_B = self.next_call(most_steps)
        progress = program(self.state, given, tf.constant(steps_B))
        self.accept(progress)
        return int(progress.steps.numpy().max())

    def _read(self, numbers: list[int]) -> None:
        self.state = self.state.with_rows(numbers, self._state_of([self.rows[number] for number in numbers]))

    def _state_of(self, rows: Sequence[Row]) -> State:
        inputs = stack_rows([row.job.inputs for row in rows])
        texts = [reading.ids_in_window(self.model, self.plan, row.draft) for row in rows]
        counts = [len(row.draft) for row in rows]
        return reading.read_texts(
            self.model, self.plan, inputs, texts, counts, self._slots, self._uncompiled_calls > 0
        )


def drawable_tokens(model: Transformer) -> np.ndarray:
    """False for the padding of a model whose vocabulary is larger than its tokenizer's."""
    return np.arange(model.config.vocab_size) < model.tokenizer.vocab_size


def _row_settings(row: Row) -> RowSettings:
    settings, draft = row.job.settings, row.draft
    key = row_key(tf.constant(settings.seed, tf.uint32), draft.number, tf.constant(draft.opening.ids))
    return RowSettings.of(settings, key)


def _tokens_of_rows(progress: Progress) -> list[list[Token]]:
    drawn = tf.nest.map_structure(np.asarray, progress.drawn)

    def token(step: int, row: int) -> Token:
        log_prob, push = float(drawn.log_prob[step, row]), float(drawn.push[step, row])
        if not math.isfinite(log_prob + push):
            raise ValueError(NOT_FINITE)
        losses = [float(loss_TB[step, row]) for loss_TB in drawn.losses]
        return Token(int(drawn.token[step, row]), log_prob, push, losses)

    return [
        [token(step, row) for step in range(steps)] for row, steps in enumerate(np.asarray(progress.steps))
    ]
