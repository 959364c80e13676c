"""The discriminator attribute: a head's cross-entropy for one class."""

import math
import os
from collections.abc import Sequence

import tensorflow as tf

from decoding.steering.attribute import Attribute, Bound, Step
from decoding.steering.shipped import Versions
from gpt_keras import Transformer
from gpt_keras.adapters import Head
from gpt_keras_common.text import class_name


class Classifier(Attribute):
    """`head` is a shipped name or a file from `training.discriminator`; `label` a name or a number."""

    _fluency_weight = 0.5

    def __init__(self, head: str | os.PathLike[str], label: str | int, weight: float = 1.0) -> None:
        super().__init__(head_loss, weight)  # type: ignore[arg-type]
        self._versions = Versions(Head, "heads", head)
        classes, name = self._versions.all[0].classes, class_name(str(label))
        if name not in classes and not (name.isdecimal() and int(name) < len(classes)):
            listed = ", ".join(f"{number} {known}" for number, known in enumerate(classes))
            raise ValueError(f"{self._versions.what} has no class {label!r}; its classes are {listed}")
        self.label = name if name in classes else classes[int(name)]

    def _bind(self, model: Transformer) -> Bound:
        head = self._versions.pick(model)
        target_C = tf.one_hot(head.classes.index(self.label), len(head.classes))
        return head_loss, (tf.convert_to_tensor(head.kernel), tf.convert_to_tensor(head.bias), target_C)

    def _score(self, text: str, losses: Sequence[float]) -> float:
        """The head's log-odds for the whole text. A log-probability levels off, so fluency would decide."""
        loss = max(losses[-1], 1e-6)
        return -loss - math.log(-math.expm1(-loss))


def head_loss(step: Step, kernel_DC: tf.Tensor, bias_C: tf.Tensor, target_C: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(tf.nn.log_softmax(step.mean_hidden @ kernel_DC + bias_C) * target_C, -1)
