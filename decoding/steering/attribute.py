"""PPLM with one knob: a goal that is any differentiable loss on the model's next step.

Gradient steps on the loss move a shift, which is added to every value in the memory. What that does to the
logits is the evidence. Keys are left alone: perturbing them raised perplexity, and not control.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from decoding.steering.goal import Goal, no_shifts
from decoding.steering.guide import Guide, Tables
from decoding.steering.losses import LookAhead, Loss, Step, Text, gradient_scale, step_of
from decoding.steering.push import Tuning
from gpt_keras import Memory, Transformer
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import FEW

if TYPE_CHECKING:
    from decoding.search.best_of import Finished

TUNING = Tuning(scale=2.3, noise=0.8, cap=2.2, lowering=0.5, enough=14.0, remembered=0.95)
STEP = 0.1  # The norm of one gradient step in one layer.
KEPT = 0.9  # The share of the shift that outlives a step.
FIRST_STEPS, TOKENS_A_STEP = 3, 4  # A step costs two passes, so after the first few it is taken seldom.
# A list of words is scored on flattened logits, so that all of it pulls, and not just its likeliest word.
WORDS_TEMPERATURE = 3.0


class Attribute(Goal):
    """Steers so as to lower `loss(step)`, one value a row. A negative weight steers away.

    The function is traced once for each model, so it must use TensorFlow operations.
    """

    def __init__(self, loss: Callable[[Step], tf.Tensor], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._loss = Loss(loss)

    def _loss_inputs(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        """Further arguments of the loss. Changing them traces nothing."""
        return ()

    def _guide(self, model: Transformer) -> Guide:
        return self._guide_with(model, self._tables(model, TUNING, in_deviations=True))

    def _guide_with(self, model: Transformer, tables: Tables) -> Guide:
        return Guide(tables, no_shifts(model), loss=self._loss, loss_inputs=self._loss_inputs(model))

    def _score(self, text: "Finished", evidence: Sequence[float]) -> float:
        return -self.weight * float(text.losses(self).mean())


def step_is_due(count: Any) -> Any:
    """Before the token that follows so many new ones."""
    return (count < FIRST_STEPS) | (count % TOKENS_A_STEP == 0)


def descend(
    model: Transformer,
    loss: Loss,
    horizon: int,
    text: Text,
    memory: Memory,
    shifts_BLD: tf.Tensor,
    inputs: Sequence[tf.Tensor],
) -> tf.Tensor:
    """The shifts after one normalised gradient step. `memory` needs a spare slot."""
    with using(FEW), tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(shifts_BLD)
        shifts = tf.split(shifts_BLD, model.config.layers, 1)
        hidden_B1D, entry = model.forward(
            tf.ensure_shape(text.recent(1), [None, 1]), memory, value_shifts=shifts
        )
        logits_BV = model.logits(hidden_B1D[:, 0]) / (WORDS_TEMPERATURE if loss.of_words else 1.0)
        ahead = None
        if horizon:
            ahead = LookAhead(model, memory.append(tf.nest.map_structure(tf.stop_gradient, entry)), horizon)
        loss_B = loss(step_of(text, hidden_B1D[:, 0], logits_BV, ahead), inputs) * gradient_scale(model)
    gradient_BLD = tape.gradient(loss_B, shifts_BLD, unconnected_gradients="zero")
    return KEPT * shifts_BLD - STEP * tf.math.l2_normalize(gradient_BLD, -1, 1e-30)
