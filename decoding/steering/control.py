"""A learned control: steering with no gradient and no second pass."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.method import Method, Outcome, Read
from decoding.engine.state import MethodState, Text
from decoding.engine.view import Adjustment, View
from decoding.settings import Settings
from decoding.steering import kinship, tilting
from decoding.steering.goal import Binding, Goal
from decoding.steering.shipped import AdapterFiles
from gpt_keras import Transformer
from gpt_keras.adapters import ValueShift

# The scale of the shifts. These constants were tuned as those of `tilting.py` were.
_RISE_TOKENS = 6  # It builds up over this many tokens, so that the prompt's own phrase can end,
_HEAD_START = 1.2  # overshoots by this much,
_FADE_TOKENS = 14  # and relaxes over about this many tokens, as the model takes up the subject,
_LASTING = 1.15  # to this.

# Shifts crowd the prompt's subject out of the text, so the tokens akin to the prompt are raised.
_AKIN = 1.5  # Kinship counts from this many standard deviations on,
_MOST_AKIN = 3.0  # and for this many more.
_NATS_FOR_KINSHIP = 0.8


class Shifts(NamedTuple):
    """What a control has learned. See `ValueShift`."""

    values: tf.Tensor  # [L, D]
    gains: tf.Tensor  # [V]


class Inputs(NamedTuple):
    shifts: Shifts  # Of all controls together.
    toward: tf.Tensor  # From 0 to 1: how far they lead toward something, rather than away.
    commonplace: kinship.Commonplace


class Control(Goal):
    """`control` is a shipped name or a file from `training.control`. A negative weight steers away."""

    def __init__(self, control: str | os.PathLike[str], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._files = AdapterFiles(ValueShift, "controls", control)

    @property
    def _scale(self) -> float:
        return math.copysign(math.sqrt(abs(self.weight)), self.weight)  # A root, as for strength.

    def _weighted_shifts(self, model: Transformer) -> Shifts:
        stored, size = self._files.for_model(model), model.config.vocab_size
        if stored.shifts.shape != (model.config.layers, model.config.attention_width):
            raise ValueError(f"{self._files.what} is damaged: its shape is not its model's")
        gains_V = tf.pad(stored.gains.value, [[0, size]])[:size]  # Tokens added to the model since have none.
        return Shifts(self._scale * stored.shifts.value, self._scale * gains_V)

    @staticmethod
    def _bind_all(model: Transformer, goals: Sequence["Control"], settings: Settings) -> list[Binding]:
        each = [goal._weighted_shifts(model) for goal in goals]
        shifts = tf.nest.map_structure(lambda *parts: tf.add_n(parts), *each)
        toward = tf.clip_by_value(sum(goal._scale for goal in goals), 0.0, 1.0)
        return [Binding(ShiftValues(), Inputs(shifts, toward, kinship.Commonplace.of(model)))]


@dataclass(frozen=True)
class ShiftValues(Method):
    """Adds the controls' shifts to the values in every pass. Its notes are the nats for the prompt's kin."""

    def start(self, model: Transformer, inputs: Inputs, text: Text, read: Read) -> MethodState:
        kinship_BV = kinship.to_prompt(model, inputs.commonplace, text)
        return MethodState(notes=_NATS_FOR_KINSHIP * tf.clip_by_value(kinship_BV - _AKIN, 0.0, _MOST_AKIN))

    def adjust(self, inputs: Inputs, view: View) -> Adjustment:
        count_B = view.text.count
        schedule_B = _LASTING + _HEAD_START * tf.exp(-tf.cast(count_B, tf.float32) / _FADE_TOKENS)
        # Strength scales the KL divergence, which grows with the square of a shift.
        scale_B = tf.sqrt(view.strength) * schedule_B * tilting.risen(count_B, _RISE_TOKENS)
        # A token that the text already has gives its gain back, so that a control cannot feed a loop.
        # It gets a loss back too, so that the prompt's words stay, unless they may be what is unwanted.
        gains_BV = inputs.shifts.gains
        undone_BV = tf.nn.relu(gains_BV) - inputs.toward[:, None] * tf.nn.relu(-gains_BV)
        offsets_BV = tf.where(view.used, -scale_B[:, None] * undone_BV, 0.0)
        return Adjustment(scale_B[:, None, None] * inputs.shifts.values, offsets_BV)

    def steer(self, inputs: Inputs, state: MethodState, view: View) -> Outcome:
        share_B = inputs.toward * tf.minimum(view.strength, 1.0)
        return Outcome(logits=view.clean.logits + tf.where(view.used, 0.0, share_B[:, None] * state.notes))
