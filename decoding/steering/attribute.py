"""What steering aims at: any differentiable loss on the model's next step."""

from collections.abc import Callable, Sequence
from functools import cached_property

import tensorflow as tf

from decoding.settings import check_weight
from gpt_keras import Transformer

Bound = tuple[Callable[..., tf.Tensor], tuple[tf.Tensor, ...]]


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


class Attribute:
    """Steers so as to lower `loss(step)`, one value a row. A negative weight steers away.

    The function is traced once for each model and batch shape, so it must use TensorFlow operations.
    """

    _fluency_weight = 1.0  # In ranking, against `_score`.

    def __init__(self, loss: Callable[[Step], tf.Tensor], weight: float = 1.0) -> None:
        self._loss, self.weight = loss, check_weight(weight)

    def _bind(self, model: Transformer) -> Bound:
        """A loss and its tensor arguments. Attributes that share the function share a compiled program."""
        return self._loss, ()

    def _score(self, text: str, losses: Sequence[float]) -> float:
        """How well a finished text has the attribute, given the unsteered loss at each of its steps."""
        return -sum(losses) / len(losses)
