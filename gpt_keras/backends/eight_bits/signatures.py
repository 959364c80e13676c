"""The functions that LiteRT's programs are converted from: the model's own passes, with rounded products.

Axis letters: R rows, I inputs, O outputs, M the memory's tensors (each layer's keys, then each layer's
values). The others are as in `gpt_keras.shapes`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gpt_keras import identity, lora
from gpt_keras.backends.active import using
from gpt_keras.backends.eight_bits import rounding
from gpt_keras.backends.eight_bits.rounding import Levels, RoundedMatrix
from gpt_keras.backends.xla import Backend
from gpt_keras.config import Config
from gpt_keras.memory import Memory
from gpt_keras.model import Transformer

Tensors = dict[str, tf.Tensor]


class Signature(NamedTuple):
    """The matrices are inputs while it is converted, which spares the converter from holding the weights."""

    function: Callable[[Tensors], Tensors]
    inputs: dict[str, tf.TensorSpec]
    matrices: dict[str, Levels]  # Further inputs, which stand for these: floats in a product,
    tables: dict[str, Levels] = {}  # and the levels themselves where rows are looked up.


def decoding(model: Transformer) -> dict[str, Signature]:
    """All that decoding needs, for any number of rows, tokens and slots."""
    config, (output, *in_blocks) = model.config, rounding.round_matrices(model)
    twin = _Twin(model, in_blocks)
    table = rounding.round_rows(identity.values(model.embedding.merged_tokens()))

    def forward(given: Tensors) -> Tensors:
        hidden_BTD, new = twin.forward(given, _memory(config, given))
        return {"hidden": hidden_BTD, "entries": tf.stack([*new.mem_k, *new.mem_v])}

    def embed(given: Tensors) -> Tensors:
        levels_BTD = tf.cast(tf.gather(given["table"], given["ids"]), tf.float32)
        return {"embeddings": levels_BTD * tf.expand_dims(tf.gather(table.scale_O, given["ids"]), -1)}

    def logits(given: Tensors) -> Tensors:
        return {"logits": _product(given["hidden"], output, given["rows"])}

    return {
        "forward": Signature(forward, _pass_inputs(config), _rows(in_blocks)),
        "embed": Signature(embed, {"ids": tf.TensorSpec([None, None], tf.int32)}, {}, {"table": table}),
        "logits": Signature(logits, {"hidden": tf.TensorSpec([None, config.width])}, {"rows": output.rows}),
    }


def memory_names(config: Config) -> list[str]:
    return [f"memory_{number}" for number in range(2 * config.layers)]


def _pass_inputs(config: Config) -> dict[str, Any]:
    memory = tf.TensorSpec([None, config.memory_heads, None, config.key_width])
    return dict.fromkeys(memory_names(config), memory) | {
        "embeddings": tf.TensorSpec([None, None, config.width]),
        "lengths": tf.TensorSpec([None], tf.int32),
        "shifts": tf.TensorSpec([None, config.layers, config.attention_width]),
    }


def _rows(matrices: list[RoundedMatrix]) -> dict[str, Levels]:
    return {f"rows_{number}": matrix.rows for number, matrix in enumerate(matrices)}


def _memory(config: Config, given: Tensors) -> Memory:
    tensors = tuple(given[name] for name in memory_names(config))
    return Memory(tensors[: config.layers], tensors[config.layers :], given["lengths"])


class _Twin:
    """The model in float32, with its small weights as constants and its products rounded."""

    def __init__(self, model: Transformer, matrices: list[RoundedMatrix]) -> None:
        self._twin = twin = Transformer(model.config, stddev=0, dtype="float32")
        factors = set(map(id, lora.factors(model)))
        pairs = zip(twin.weights, [own for own in model.weights if id(own) not in factors], strict=True)
        large = set(map(id, [twin.embedding.tokens, *rounding.matrices(twin)]))
        self._constants = [(variable, own.numpy()) for variable, own in pairs if id(variable) not in large]
        self._numbers = {id(layer.kernel): number for number, layer in enumerate(lora.projections(twin))}
        self._matrices = matrices

    def forward(self, given: Tensors, memory: Memory) -> tuple[tf.Tensor, Memory]:
        matrices, numbers = self._matrices, self._numbers

        class Products(Backend):
            def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
                n = numbers[id(weight_OI)]
                return _product(x_RI, matrices[n], given[f"rows_{n}"])

        shifts = tf.split(given["shifts"], self._twin.config.layers, 1)
        with keras.StatelessScope(self._constants), using(Products()):
            return self._twin.forward(given["embeddings"], memory, value_shifts=shifts)


def _product(x_RI: tf.Tensor, matrix: RoundedMatrix, rows_OI: tf.Tensor) -> tf.Tensor:
    """LiteRT rounds each row of a product's input by itself."""
    centred_RI = x_RI - matrix.centre_I
    y_RO = tf.matmul(centred_RI * matrix.smoothing_I, rows_OI, transpose_b=True) + matrix.offset_O
    if matrix.mean_I is not None:
        y_RO += tf.matmul(centred_RI, matrix.mean_I[None], transpose_b=True)
    return y_RO
