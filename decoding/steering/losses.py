"""Attributes' losses inside the compiled step: what they see, and how the gradient methods call them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine.method import Method, Outcome
from decoding.engine.state import MethodState
from decoding.engine.view import View
from gpt_keras import Transformer


class Step:
    """The model's next step for a batch of texts, as a loss sees it.

    log_probs: [batch, vocabulary], of the next token.
    hidden: [batch, width], the final hidden state at the newest token.
    mean_hidden: [batch, width], the mean hidden state of the text, with any look-ahead.
    recent(n): [batch, n], the newest token ids, newest first.
    """

    def __init__(
        self,
        hidden: tf.Tensor,
        logits: tf.Tensor,
        mean_hidden: Callable[["Step"], tf.Tensor],
        recent: Callable[[int], tf.Tensor],
    ) -> None:
        self.hidden, self.log_probs, self.recent = hidden, tf.nn.log_softmax(logits), recent
        self._mean_hidden = mean_hidden

    @cached_property
    def mean_hidden(self) -> tf.Tensor:
        return self._mean_hidden(self)  # On demand: a look-ahead costs a pass.


@dataclass(frozen=True)
class Loss:
    """The part of an attribute that shapes the compiled program."""

    function: Callable[..., tf.Tensor]  # Takes a `Step` and the attribute's tensors, and gives a value a row.
    of_words: bool = False  # Whether it asks for certain words to come next, rather than judging the text.

    def __call__(self, step: Step, inputs: "LossInputs") -> tf.Tensor:
        loss_B = self.function(step, *inputs.tensors)
        if not loss_B.shape.is_compatible_with(step.hidden.shape[:1]):
            raise ValueError(f"an attribute's loss must give one value a row, got the shape {loss_B.shape}")
        return loss_B


class LossInputs(NamedTuple):
    """The part of an attribute that is data."""

    weight: tf.Tensor
    tensors: tuple[tf.Tensor, ...]


def step_of(
    view: View, hidden_BD: tf.Tensor, logits_BV: tf.Tensor, horizon: int = 0, detach_newest: bool = False
) -> Step:
    """The step that has this hidden state and these logits.

    Its mean is over the clean past, the newest token and `horizon` steps ahead. With `detach_newest`, no
    gradient reaches the newest token's own part in that mean.
    """

    def mean_hidden(step: Step) -> tf.Tensor:
        total_BD = view.text.hidden_sum + (tf.stop_gradient(hidden_BD) if detach_newest else hidden_BD)
        if horizon:
            total_BD += _look_ahead(view, step, horizon)
        return total_BD / tf.cast(view.text.memory.lengths[:, None] + 1 + horizon, tf.float32)

    return Step(hidden_BD, logits_BV, mean_hidden, view.text.recent)


def _look_ahead(view: View, step: Step, horizon: int) -> tf.Tensor:
    """The summed hidden states of steps on the clean memory, each fed the expected embedding."""
    expected_BD = view.model.expected_embedding(tf.exp(step.log_probs))
    memory = view.text.memory
    # A row that has stopped may have a full memory, and must not write past its end.
    memory = memory._replace(lengths=tf.minimum(memory.lengths, view.text.slots - 1)).append(view.clean.entry)
    hidden_BTD, _ = view.forward(tf.repeat(expected_BD[:, None], horizon, 1), [memory])
    return tf.reduce_sum(hidden_BTD, 1)


def gradient_scale(model: Transformer) -> float:
    """What to multiply a loss by, and divide its gradient by, so that float16 does not round it to zero."""
    return 128.0 if model.compute_dtype == "float16" else 1.0


@dataclass(frozen=True)
class RecordLosses(Method):
    """Steers nothing: it records each loss on the clean memory, so that candidates can be ranked."""

    losses: tuple[Loss, ...]

    @property
    def ranked_goals(self) -> int:
        return len(self.losses)

    def steer(self, inputs: Sequence[Any], state: MethodState, view: View) -> Outcome:
        step = step_of(view, view.clean.hidden, view.clean.logits)
        return Outcome(losses=tuple(loss(step, own) for loss, own in zip(self.losses, inputs, strict=True)))
