"""The discriminator attribute: a head's cross-entropy for one class."""

import math
import os
import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from decoding.steering import kinship
from decoding.steering.aims import Aim
from decoding.steering.attribute import Attribute
from decoding.steering.losses import LossInputs, Step
from decoding.steering.shipped import AdapterFiles
from gpt_keras import Transformer
from gpt_keras.adapters import Head
from gpt_keras_common.text import class_name

_OPPOSITES = {"positive": "negative", "negative": "positive"}
_NEVER = -1e9


class Classifier(Attribute):
    """`head` is a shipped name or a file from `training.discriminator`; `label` a name or a number."""

    _fluency_weight = 0.5

    def __init__(self, head: str | os.PathLike[str], label: str | int, weight: float = 1.0) -> None:
        super().__init__(head_loss, weight)  # type: ignore[arg-type]
        self._files = AdapterFiles(Head, "heads", head)
        classes, name = self._files.adapters[0].classes, class_name(str(label))
        if name in classes:
            self.label = name
        elif name.isdecimal() and int(name) < len(classes):
            self.label = classes[int(name)]
        else:
            listed = ", ".join(f"{number} {known}" for number, known in enumerate(classes))
            raise ValueError(f"{self._files.what} has no class {label!r}; its classes are {listed}")

    def _tensors(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        head = self._files.for_model(model)
        target_C = tf.one_hot(head.classes.index(self.label), len(head.classes))
        return tf.convert_to_tensor(head.kernel), tf.convert_to_tensor(head.bias), target_C

    def _aim(self, model: Transformer, commonplace: kinship.Commonplace) -> Aim:
        """The loss is among the class and its rivals alone. The kinship is to what tells it from them."""
        kernel_DC, bias_C, target_C = self._tensors(model)
        classes = self._files.adapters[0].classes
        is_rival_C = np.isin(classes, _rivals(self.label, classes))
        bias_C += tf.where(is_rival_C | (target_C > 0), 0.0, _NEVER)
        direction_D = tf.reduce_sum(kernel_DC * (target_C - is_rival_C / is_rival_C.sum()), -1)
        kinship_V = kinship.along(model, commonplace, direction_D[None])[0]
        return Aim(LossInputs(tf.constant(self.weight), (kernel_DC, bias_C, target_C)), kinship_V)

    def _score(self, text: str, losses: Sequence[float], final_loss: float) -> float:
        """The head's log-odds for the whole text. A log-probability levels off, so fluency would decide."""
        log_for = -max(final_loss, 1e-6)
        log_against = math.log(-math.expm1(log_for))
        return log_for - log_against


def _rivals(label: str, classes: Sequence[str]) -> list[str]:
    """The class with the opposite name if there is one, or else all the others.

    What tells very_negative from negative or neutral has little to do with being negative.
    """
    opposite = re.sub("|".join(_OPPOSITES), lambda word: _OPPOSITES[word[0]], label)
    others = [name for name in classes if name != label]
    return [opposite] if opposite in others else others


def head_loss(step: Step, kernel_BDC: tf.Tensor, bias_BC: tf.Tensor, target_BC: tf.Tensor) -> tf.Tensor:
    logits_BC = tf.reduce_sum(step.mean_hidden[..., None] * kernel_BDC, 1) + bias_BC
    return -tf.reduce_sum(tf.nn.log_softmax(logits_BC) * target_BC, -1)
