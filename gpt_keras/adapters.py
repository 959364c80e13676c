"""Small things trained on a frozen model and stored beside it."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import keras
import tensorflow as tf

from gpt_keras.formats import keras_file
from gpt_keras.layers import register
from gpt_keras.model import Transformer
from gpt_keras.quantized_model import Model
from gpt_keras_common.files import atomic_write

FORMAT_VERSION = 1


class Adapter(keras.Model):
    """Records the model it was made on: its origin, and `made_on`, the fingerprint of its weights."""

    def __init__(self, origin: dict[str, str], made_on: str, format_version: int = FORMAT_VERSION) -> None:
        super().__init__(dtype="float32")
        self.check_version(format_version)
        self.origin, self.made_on = keras_file.Origin(**origin), made_on
        self.built = True

    @classmethod
    def check_version(cls, found: object) -> None:
        keras_file.check_version(keras_file.KINDS[cls.__name__], found, FORMAT_VERSION)

    @classmethod
    def for_model(cls, model: Transformer, **options: Any) -> Self:
        return cls(origin=asdict(model.origin), made_on=model.fingerprint(), **options)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        with keras_file.reading(path):
            adapter = cls(**keras_file.read_config(path, cls.__name__))
            keras_file.load_weights(adapter, path)
        return adapter

    def write(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as partial:
            self.save(partial)

    def check(self, what: str, model: Model) -> None:
        self.origin.check(what, self.made_on, model.origin, model.fingerprint())

    def get_config(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, "origin": asdict(self.origin), "made_on": self.made_on}


@register
class Head(Adapter):
    """A discriminator: class logits, linear in the mean of the final hidden states, start token included."""

    def __init__(self, classes: Sequence[str], width: int, **origin: Any) -> None:
        super().__init__(**origin)
        self.classes = list(classes)
        self.kernel = self.add_weight((width, len(classes)), "zeros", name="kernel")
        self.bias = self.add_weight((len(classes),), "zeros", name="bias")

    def call(self, mean_hidden_BD: tf.Tensor) -> tf.Tensor:
        return mean_hidden_BD @ self.kernel + self.bias

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "classes": list(self.classes), "width": self.kernel.shape[0]}


@register
class ValueShift(Adapter):
    """A learned control: for each layer, a vector that is added to every value in the memory.

    `gains` is how far that raises each token's log-probability, on average.
    """

    def __init__(self, depth: int, width: int, tokens: int, **origin: Any) -> None:
        super().__init__(**origin)
        self.shifts = self.add_weight((depth, width), "zeros", name="shifts")
        self.gains = self.add_weight((tokens,), "zeros", name="gains")

    def get_config(self) -> dict[str, Any]:
        depth, width = self.shifts.shape
        return {**super().get_config(), "depth": depth, "width": width, "tokens": self.gains.shape[0]}
