"""A learned control: steering with no gradient and no second pass."""

import math
import os

import tensorflow as tf

from decoding.settings import check_weight
from decoding.steering.shipped import Versions
from gpt_keras import Transformer
from gpt_keras.adapters import ValueShift

# A control starts this much stronger, and relaxes over about this many tokens: the model then carries on.
_HEAD_START, _FADE_TOKENS = 1.2, 12


class Control:
    """`control` is a shipped name or a file from `training.control`. A negative weight steers away."""

    def __init__(self, control: str | os.PathLike[str], weight: float = 1.0) -> None:
        self.weight = check_weight(weight)
        self._versions = Versions(ValueShift, "controls", control)

    def _bind(self, model: Transformer) -> tuple[tf.Tensor, tf.Tensor]:
        """The weighted shifts and gains. Tokens added to the model since have no gain."""
        stored, size = self._versions.pick(model), model.config.vocab_size
        if stored.shifts.shape != (model.config.layers, model.config.width):
            raise ValueError(f"{self._versions.what} is damaged: its shape is not its model's")
        scale = math.copysign(math.sqrt(abs(self.weight)), self.weight)  # As for strength.
        return scale * stored.shifts.value, scale * tf.pad(stored.gains.value, [[0, size]])[:size]


def now(
    control: tuple[tf.Tensor, ...], strength: tf.Tensor, count: tf.Tensor, used_BV: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The shifts after `count` tokens, and what to take from the logits so that used tokens gain nothing."""
    shifts_LD, gains_V = control
    # Strength scales the KL divergence, which grows with the square of a shift.
    scale = tf.sqrt(strength) * (1 + _HEAD_START * tf.exp(-tf.cast(count, tf.float32) / _FADE_TOKENS))
    return scale * shifts_LD, tf.where(used_BV, scale * tf.nn.relu(gains_V), 0.0)
