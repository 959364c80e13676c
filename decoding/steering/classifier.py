"""The discriminator attribute: a head's cross-entropy for one class."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf

from decoding.steering import attribute, kinship
from decoding.steering.attribute import Attribute
from decoding.steering.guide import Guide
from decoding.steering.losses import Step
from decoding.steering.shipped import AdapterFiles
from gpt_keras import Transformer
from gpt_keras.adapters import Head
from gpt_keras_common.text import class_name

if TYPE_CHECKING:
    from decoding.search.best_of import Finished

KINSHIP = 0.3  # How much it counts that a token's own row lies along the head's direction.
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

    def _loss_inputs(self, model: Transformer) -> tuple[tf.Tensor, ...]:
        head = self._files.for_model(model)
        target_C = tf.one_hot(head.classes.index(self.label), len(head.classes))
        return tf.transpose(head.kernel), tf.convert_to_tensor(head.bias), target_C

    def _exact_guide(self, model: Transformer) -> Guide:
        """The loss is among the class and its rivals alone. The kinship is to what tells it from them."""
        kernel_CD, bias_C, target_C = self._loss_inputs(model)
        classes = self._files.adapters[0].classes
        is_rival_C = np.isin(classes, _rivals(self.label, classes))
        bias_C += tf.where(is_rival_C | (target_C > 0), 0.0, _NEVER)
        direction_D = tf.reduce_sum(kernel_CD * (target_C - is_rival_C / is_rival_C.sum())[:, None], 0)
        prior_V = KINSHIP * kinship.along(model, direction_D.numpy())
        tables = self._tables(model, attribute.TUNING, in_deviations=True, prior_V=prior_V)
        return replace(self._guide_with(model, tables), loss_inputs=(kernel_CD, bias_C, target_C))

    def _score(self, text: "Finished", evidence: Sequence[float]) -> float:
        """The head's log-odds for the whole text. A log-probability levels off, so fluency would decide."""
        log_for = -max(float(self._losses(text, last_only=True)[0]), 1e-6)
        return self.weight * (log_for - math.log(-math.expm1(log_for)))


def _rivals(label: str, classes: Sequence[str]) -> list[str]:
    """The class with the opposite name if there is one, or else all the others.

    What tells very_negative from negative or neutral has little to do with being negative.
    """
    opposite = re.sub("|".join(_OPPOSITES), lambda word: _OPPOSITES[word[0]], label)
    others = [name for name in classes if name != label]
    return [opposite] if opposite in others else others


def head_loss(step: Step, kernel_CD: tf.Tensor, bias_C: tf.Tensor, target_C: tf.Tensor) -> tf.Tensor:
    """The classes come first in each tensor, so that one traced graph serves heads with any number."""
    logits_BC = tf.matmul(step.mean_hidden, kernel_CD, transpose_b=True) + bias_C
    return -tf.reduce_sum(tf.nn.log_softmax(logits_BC) * target_C, -1)
