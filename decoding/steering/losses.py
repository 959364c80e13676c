"""An attribute's loss, and what it sees of a step."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from gpt_keras import Memory, Transformer

_NOT_TENSORFLOW = (
    "an Attribute's loss must use TensorFlow operations, so that it has a gradient; "
    "for NumPy or plain Python, use a Scorer"
)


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
    """The part of an attribute that shapes its traced graph."""

    function: Callable[..., tf.Tensor]  # Takes a `Step` and the attribute's tensors, and gives a value a row.
    of_words: bool = False  # Whether it asks for certain words to come next, rather than judging the text.

    def __call__(self, step: Step, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        try:
            loss_B = self.function(step, *inputs)
        except (NotImplementedError, TypeError, AttributeError) as error:
            if _took_a_tensor_for_an_array(error):
                raise ValueError(_NOT_TENSORFLOW) from None
            raise
        if not tf.is_tensor(loss_B):
            raise ValueError(_NOT_TENSORFLOW)
        if not loss_B.shape.is_compatible_with(step.hidden.shape[:1]):
            raise ValueError(f"an attribute's loss must give one value a row, got the shape {loss_B.shape}")
        return loss_B


def _took_a_tensor_for_an_array(error: Exception) -> bool:
    """TensorFlow has no one class for the errors of asking a traced tensor for its value."""
    if isinstance(error, AttributeError):
        return tf.is_tensor(error.obj) and error.name in ("numpy", *dir(np.ndarray))
    return "symbolic" in str(error).lower() and "not callable" not in str(error)


class Text(NamedTuple):
    """Each row's text up to its newest token, for which a step is taken."""

    tokens_BS: tf.Tensor  # Padded on the right. The start token comes first.
    newest_B: tf.Tensor  # The place of the newest token.
    hidden_sum_BD: tf.Tensor  # The clean final hidden states before that place, summed.

    def recent(self, n: int) -> tf.Tensor:
        """The start token fills in where the text is shorter."""
        places_BN = tf.maximum(self.newest_B[:, None] - tf.range(n), 0)
        return tf.ensure_shape(tf.gather(self.tokens_BS, places_BN, batch_dims=1), [None, n])


class LookAhead(NamedTuple):
    model: Transformer
    memory: Memory  # With the newest token.
    steps: int

    def hidden_sum(self, step: Step) -> tf.Tensor:
        """Of steps that are each fed the expected embedding."""
        expected_BD = self.model.expected_embedding(tf.exp(step.log_probs))
        hidden_BTD, _ = self.model.forward(tf.repeat(expected_BD[:, None], self.steps, 1), self.memory)
        return tf.reduce_sum(hidden_BTD, 1)


def step_of(
    text: Text,
    hidden_BD: tf.Tensor,
    logits_BV: tf.Tensor,
    ahead: LookAhead | None = None,
    detach_newest: bool = False,
) -> Step:
    """With `detach_newest`, no gradient reaches the newest token's own part in the mean hidden state."""

    def mean_hidden(step: Step) -> tf.Tensor:
        total_BD = text.hidden_sum_BD + (tf.stop_gradient(hidden_BD) if detach_newest else hidden_BD)
        count_B = text.newest_B + 1
        if ahead:
            total_BD, count_B = total_BD + ahead.hidden_sum(step), count_B + ahead.steps
        return total_BD / tf.cast(count_B[:, None], tf.float32)

    return Step(hidden_BD, logits_BV, mean_hidden, text.recent)


def gradient_scale(model: Transformer) -> float:
    """What to multiply a loss by, so that float16 does not round its gradient to zero."""
    return 128.0 if model.compute_dtype == "float16" else 1.0
