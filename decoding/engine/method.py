"""What the engine asks of a steering method. It knows no method by name.

A method is a frozen dataclass. Its fields are what shapes the compiled program, so equal methods share one.
Everything else, such as weights and tables, comes as its `inputs`: tensors with a row axis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine.state import MethodState, Text
from decoding.engine.view import Adjustment, View
from gpt_keras import Memory, Transformer
from gpt_keras.backends.xla import EXACT, Backend

# Reads token ids [B, T], of which row b has `sizes[b]`, into a `Text` with as many slots as the clean one.
# A method may only keep its memory, which may be filled as late as the first step.
Read = Callable[[tf.Tensor, tf.Tensor], Text]


class Outcome(NamedTuple):
    """What a method makes of one step."""

    logits: tf.Tensor | None = None  # As this method alone would steer them; None leaves them as they are.
    memories: tuple[Memory, ...] = ()  # Its memories as it wants them kept,
    entries: tuple[Memory, ...] = ()  # and the newest token's entry for each, which the engine appends.
    notes: Callable[[tf.Tensor], Any] | None = None  # Gives its new notes, from the tokens that were drawn.
    losses: tuple[tf.Tensor, ...] = ()  # Recorded with each token, for ranking: one for each ranked goal.


@dataclass(frozen=True)
class Method:
    """A subclass makes its state in `start`, and turns each step's passes into logits in `steer`."""

    # Whether its memories are run in the same pass over the weights as the clean one, as `view.beside`.
    runs_beside_clean = False
    # Whether it takes gradients through the model.
    takes_gradients = False

    @property
    def adjusts(self) -> bool:
        return type(self).adjust is not Method.adjust

    @property
    def memory_copies(self) -> float:
        """How many times the size of one memory it adds to a row at its peak, temporaries included."""
        return 0

    @property
    def look_ahead(self) -> int:
        """How many slots it needs past the end of the text."""
        return 0

    @property
    def preface(self) -> int:
        """The most tokens that its memories hold before the text. The window is shorter by as many."""
        return 0

    @property
    def ranked_goals(self) -> int:
        """How many `losses` its outcomes have."""
        return 0

    def start(self, model: Transformer, inputs: Any, text: Text, read: Read) -> MethodState:
        """Its state for a text that has just been read: at the beginning, and whenever the window slides."""
        return MethodState()

    def adjust(self, inputs: Any, view: View) -> Adjustment | None:
        """For a method that changes the model itself in every pass. `view` has no passes yet."""
        return None

    def to_project(
        self, state: MethodState, clean_BD: tf.Tensor, beside: Sequence[tf.Tensor]
    ) -> list[tf.Tensor | None]:
        """For each of its passes beside the clean one, the hidden state to take logits from, or None.

        Logits are the largest product of a pass, so all that a step needs are taken at once.
        """
        return list(beside)

    def steer(self, inputs: Any, state: MethodState, view: View) -> Outcome:
        return Outcome()


@dataclass(frozen=True)
class Plan:
    """All that is fixed when a program is compiled. Rows with equal plans can share a batch."""

    methods: tuple[Method, ...] = ()
    backend: Backend = EXACT
