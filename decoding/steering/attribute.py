"""PPLM with one knob: a goal that is any differentiable loss on the model's next step.

Gradient steps on the loss move a shift, which is added to every value in the memory. What that does to the
logits is the evidence. Keys are left alone: perturbing them raised perplexity, and not control.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from decoding.steering.goal import Goal, no_shifts
from decoding.steering.guide import Guide, Tables
from decoding.steering.losses import LookAhead, Loss, Step, Text, gradient_scale, step_of
from decoding.steering.push import Tuning
from gpt_keras import Memory, Transformer
from gpt_keras.backends.active import using
from gpt_keras.backends.passes import program
from gpt_keras.backends.xla import FEW
from gpt_keras.quantized_model import Model, exact

if TYPE_CHECKING:
    from decoding.search.best_of import Finished

TUNING = Tuning(scale=2.3, noise=0.8, cap=2.2, lowering=0.5, reach=5, rise=10, enough=14, remembered=0.95)
STEP = 0.1  # The norm of one gradient step in one layer.
KEPT = 0.9  # The share of the shift that outlives a step.
FIRST_STEPS, TOKENS_A_STEP = 3, 4  # A step costs two passes, so after the first few it is taken seldom.
# A list of words is scored on flattened logits, so that all of it pulls, and not just its likeliest word.
WORDS_TEMPERATURE = 3.0
_LOSSES_AT_ONCE = 128  # Tokens. Each takes a float for every entry of the vocabulary.


class Attribute(Goal):
    """Steers so as to lower `loss(step)`, one value a row. A negative weight steers away.

    The function is traced once for each model, so it must use TensorFlow operations.
    """

    _takes_gradients = True

    def __init__(self, loss: Callable[[Step], tf.Tensor], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._loss = Loss(loss)

    def _loss_inputs(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        """Further arguments of the loss. Changing them traces nothing."""
        return ()

    def _guide(self, model: Model) -> Guide:
        return self._exact_guide(exact(model))

    def _exact_guide(self, model: Transformer) -> Guide:
        return self._guide_with(model, self._tables(model, TUNING, in_deviations=True))

    def _guide_with(self, model: Transformer, tables: Tables) -> Guide:
        return Guide(tables, no_shifts(model), loss=self._loss, loss_inputs=self._loss_inputs(model))

    def _score(self, text: "Finished", evidence: Sequence[float]) -> float:
        return -self.weight * float(self._losses(text).mean())

    def _losses(self, text: "Finished", last_only: bool = False) -> np.ndarray:
        """The loss before each new token, or else after the last."""
        model, ids, hidden_SD, end = exact(text.model), text.ids, text.hidden_SD, len(text.ids)
        places = np.array([end - 1]) if last_only else np.arange(max(0, end - 1 - text.new), max(1, end - 1))
        sums_SD = np.cumsum(hidden_SD, 0) - hidden_SD
        losses, inputs, found = program(_losses, model, self._loss), self._loss_inputs(model), []
        for some in np.split(places.astype(np.int32), range(_LOSSES_AT_ONCE, len(places), _LOSSES_AT_ONCE)):
            so_far = Text._make(map(tf.constant, ([ids] * len(some), some, sums_SD[some])))
            found.append(losses(so_far, tf.constant(hidden_SD[some]), inputs).numpy())
        return np.concatenate(found)


def _losses(model: Transformer, loss: Loss, text: Text, hidden_BD: tf.Tensor, inputs: tuple) -> tf.Tensor:
    return loss(step_of(text, hidden_BD, model.logits(hidden_BD)), inputs)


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
