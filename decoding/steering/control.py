"""A learned control: steering with no gradient and no second pass."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.method import Method
from decoding.engine.view import Adjustment, View
from decoding.settings import Settings
from decoding.steering.goal import Binding, Goal
from decoding.steering.shipped import AdapterFiles
from gpt_keras import Transformer
from gpt_keras.adapters import ValueShift

_HEAD_START = 1.2  # A control starts stronger by this share,
_FADE_TOKENS = 12  # and relaxes over about this many tokens, as the model takes up the subject.


class Shifts(NamedTuple):
    """What a control has learned. See `ValueShift`."""

    values: tf.Tensor  # [L, D]
    gains: tf.Tensor  # [V]


class Control(Goal):
    """`control` is a shipped name or a file from `training.control`. A negative weight steers away."""

    def __init__(self, control: str | os.PathLike[str], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._files = AdapterFiles(ValueShift, "controls", control)

    def _weighted_shifts(self, model: Transformer) -> Shifts:
        stored, size = self._files.for_model(model), model.config.vocab_size
        if stored.shifts.shape != (model.config.layers, model.config.width):
            raise ValueError(f"{self._files.what} is damaged: its shape is not its model's")
        gains_V = tf.pad(stored.gains.value, [[0, size]])[:size]  # Tokens added to the model since have none.
        scale = math.copysign(math.sqrt(abs(self.weight)), self.weight)  # A root, as for strength.
        return Shifts(scale * stored.shifts.value, scale * gains_V)

    @staticmethod
    def _bind_all(model: Transformer, goals: Sequence["Control"], settings: Settings) -> list[Binding]:
        each = [goal._weighted_shifts(model) for goal in goals]
        return [Binding(ShiftValues(), tf.nest.map_structure(lambda *parts: tf.add_n(parts), *each))]


@dataclass(frozen=True)
class ShiftValues(Method):
    """Adds the controls' summed shifts to the values in every pass."""

    def adjust(self, inputs: Shifts, view: View) -> Adjustment:
        boost_B = 1 + _HEAD_START * tf.exp(-tf.cast(view.text.count, tf.float32) / _FADE_TOKENS)
        # Strength scales the KL divergence, which grows with the square of a shift.
        scale_B = tf.sqrt(view.strength) * boost_B
        # A token that the text already has gives its gain back, so that a control cannot feed a loop.
        given_back_BV = tf.where(view.used, scale_B[:, None] * tf.nn.relu(inputs.gains), 0.0)
        return Adjustment(scale_B[:, None, None] * inputs.values, -given_back_BV)
