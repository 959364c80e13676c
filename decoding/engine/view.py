"""One decoding step as a steering method sees it: the text, the settings, and passes through the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.row_settings import RowSettings
from decoding.engine.state import Text
from gpt_keras import Memory, Transformer
from gpt_keras.backends import active


class Pass(NamedTuple):
    """The model's output for each row's newest token, on one memory."""

    hidden: tf.Tensor  # [B, D]
    logits: tf.Tensor  # [B, V]. For a pass beside the clean one, as its method's `to_project` asks.
    entry: Memory  # The token's keys and values.


class Adjustment(NamedTuple):
    """A change to the model itself. It acts in every pass, so other methods steer on from where it leads."""

    value_shifts: tf.Tensor  # [B, L, D], added to every value that attention reads.
    logit_offsets: tf.Tensor  # [B, V], added to the logits.


@dataclass(frozen=True)
class View:
    """Making one runs nothing. The last three fields are filled by `token_step.look`."""

    model: Transformer
    text: Text
    settings: RowSettings
    writing: tf.Tensor  # [B]: False for a row that has finished, or that only fills the batch.
    used: tf.Tensor  # [B, V]: whether the text has the token already.
    adjustment: Adjustment | None = None
    clean: Any = None  # The `Pass` on the clean memory.
    beside: tuple[Pass, ...] = ()  # The passes on the method's own memories, if it runs beside the clean one,
    tape: Any = None  # and a tape that has recorded how they depend on those memories' values.

    @classmethod
    def of(cls, model: Transformer, text: Text, settings: RowSettings, writing: tf.Tensor) -> "View":
        used_BV = filters.repeats(text.tokens, text.memory.lengths, 1, model.config.vocab_size)
        return cls(model, text, settings, writing, used_BV)

    @property
    def strength(self) -> tf.Tensor:
        """Each row's strength for this token: 0 once `grad_length` tokens have been written."""
        return tf.where(self.text.count < self.settings.grad_length, self.settings.strength, 0.0)

    def run(self, memories: Sequence[Memory], to_project: Callable[[list], list] = list) -> list[Pass]:
        """Each row's newest token on each of the memories, in one pass over the weights.

        `to_project` may replace any of the hidden states before logits are taken, or leave it out with None.
        """
        count = len(memories)
        hidden_B1D, entries = self.forward(tf.tile(self.text.recent(1), [count, 1]), memories)
        hidden = tf.split(hidden_B1D[:, 0], count)
        wanted = {number: state for number, state in enumerate(to_project(hidden)) if state is not None}
        logits = dict(zip(wanted, self.logits(list(wanted.values())), strict=True))
        pieces = [tf.split(tensor, count) for tensor in tf.nest.flatten(entries)]
        return [
            Pass(hidden[n], logits.get(n), tf.nest.pack_sequence_as(entries, [piece[n] for piece in pieces]))
            for n in range(count)
        ]

    def logits(self, hidden: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """The logits of several hidden states, from one product, with the adjustment's offsets."""
        each = tf.split(self.model.logits(tf.concat(hidden, 0)), len(hidden))
        if self.adjustment is None:
            return each
        return [logits_BV + self.adjustment.logit_offsets for logits_BV in each]

    def forward(self, inputs: tf.Tensor, memories: Sequence[Memory]) -> tuple[tf.Tensor, Memory]:
        """`model.forward`, with the adjustment's value shifts."""
        shifts_BLD = None
        if self.adjustment is not None:
            shifts_BLD = tf.tile(self.adjustment.value_shifts, [len(memories), 1, 1])
        return active.current().forward(self.model, inputs, memories, shifts_BLD)
