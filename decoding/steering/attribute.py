"""A goal for PPLM: any differentiable loss on the model's next step."""

import statistics
from collections.abc import Callable, Sequence

import tensorflow as tf

from decoding.settings import Settings
from decoding.steering import paced
from decoding.steering.aims import Aim
from decoding.steering.goal import Binding, Goal
from decoding.steering.kinship import Commonplace
from decoding.steering.losses import Loss, LossInputs, RecordLosses, Step
from decoding.steering.pplm import Knobs, Published
from gpt_keras import Transformer


class Attribute(Goal):
    """Steers so as to lower `loss(step)`, one value a row. A negative weight steers away.

    The function is traced once for each model and batch shape, so it must use TensorFlow operations.
    """

    _fluency_weight = 1.0  # In ranking, how much fluency counts against `_score`.
    _of_words = False  # As in `Loss`.

    def __init__(self, loss: Callable[[Step], tf.Tensor], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._loss = Loss(loss, self._of_words)

    def _tensors(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        """Further arguments of the loss, which gets them with a row axis. Changing them compiles nothing."""
        return ()

    def _aim(self, model: Transformer, commonplace: Commonplace) -> Aim:
        """What the default method goes by. The published one has only the loss."""
        return Aim(self._loss_inputs(model), kinship=tf.zeros([model.config.vocab_size]))

    def _loss_inputs(self, model: Transformer) -> LossInputs:
        return LossInputs(tf.constant(self.weight), self._tensors(model))

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float:
        """How well a finished text has the attribute, given the loss before each token and after the last."""
        return -statistics.fmean(losses)

    @staticmethod
    def _bind_all(model: Transformer, goals: Sequence["Attribute"], settings: Settings) -> list[Binding]:
        losses = tuple(goal._loss for goal in goals)
        horizon = settings.horizon_length
        bindings = []
        if settings.classic_given:
            method = Published(losses, 1 if horizon is None else horizon)
            inputs = tuple(goal._loss_inputs(model) for goal in goals)
            bindings.append(Binding(method, (Knobs.of(settings), inputs)))
        elif settings.strength != 0:
            commonplace = Commonplace.of(model)
            aims = tuple(goal._aim(model, commonplace) for goal in goals)
            bindings.append(Binding(paced.Paced(losses, horizon or 0), paced.Inputs(aims, commonplace)))
        if settings.best_of > 1:
            inputs = tuple(goal._loss_inputs(model) for goal in goals)
            bindings.append(Binding(RecordLosses(losses), inputs, ranked=goals))
        return bindings
