"""The functions that LiteRT's programs are converted from: the model's own passes, with rounded products.

Axis letters: R rows, I inputs, O outputs, M the memory's tensors (each layer's keys, then each layer's
values). The others are as in `gpt_keras.shapes`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gpt_keras import identity, lora
from gpt_keras.attention import Past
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
    table = rounding.round_rows(identity.values(model.embedding.tokens))

    def forward(given: Tensors) -> Tensors:
        hidden_BTD, new = twin.forward(given, _memory(config, given))
        return {"hidden": hidden_BTD, "entries": tf.stack([*new.mem_k, *new.mem_v])}

    def embed(given: Tensors) -> Tensors:
        levels_BTD = tf.cast(tf.gather(given["table"], given["ids"]), tf.float32)
        return {"embeddings": levels_BTD * tf.expand_dims(tf.gather(table.scale_O, given["ids"]), -1)}

    def logits(given: Tensors) -> Tensors:
        return {"logits": _product(given["hidden"], output, given["rows"])}

    return {
        "forward": Signature(forward, _pass_inputs(config, None, None, None), _rows(in_blocks)),
        "embed": Signature(embed, {"ids": tf.TensorSpec([None, None], tf.int32)}, {}, {"table": table}),
        "logits": Signature(logits, {"hidden": tf.TensorSpec([None, config.width])}, {"rows": output.rows}),
    }


def blending(model: Transformer) -> dict[str, Signature]:
    """The output matrix in the other direction."""
    output, *_ = rounding.round_matrices(model)

    def blend(given: Tensors) -> Tensors:
        return {"hidden": _product_back(given["weights"], output, given["columns"])}

    inputs = {"weights": tf.TensorSpec([None, model.config.vocab_size])}
    return {"blend": Signature(blend, inputs, {"columns": output.columns})}


def gradient(model: Transformer, rows: int, steps: int, slots: int) -> dict[str, Signature]:
    """PPLM's step: the pass again, and back from `upstream`. LiteRT has its operations for fixed shapes only.

    A gradient on the memory is as large as the memory, so it comes out as two thin factors: for the tensor
    m, it is `by_slot[m]` transposed, times `by_width[m]`.
    """
    config, (_, *in_blocks) = model.config, rounding.round_matrices(model)
    twin = _Twin(model, in_blocks)

    def backward(given: Tensors) -> Tensors:
        memory = _WatchedMemory(list(map(_WatchedPast, _memory(config, given).pasts())), given["lengths"])
        with tf.GradientTape() as tape:
            tape.watch(given["embeddings"])
            hidden_BTD, _ = twin.forward(given, memory)
        pasts = memory.pasts()
        sources = given["embeddings"], [past.scored for past in pasts], [past.read for past in pasts]
        for_embeddings, for_scores, for_reads = tape.gradient(hidden_BTD, sources, given["upstream"])
        return {
            "for_embeddings": for_embeddings,
            "by_slot": tf.stack([*for_scores, *(past.weights for past in pasts)]),
            "by_width": tf.stack([*(past.queries for past in pasts), *for_reads]),
        }

    inputs = _pass_inputs(config, rows, steps, slots)
    columns = {f"columns_{number}": matrix.columns for number, matrix in enumerate(in_blocks)}
    inputs["upstream"] = inputs["embeddings"]
    return {"backward": Signature(backward, inputs, _rows(in_blocks) | columns)}


def memory_names(config: Config) -> list[str]:
    return [f"memory_{number}" for number in range(2 * config.layers)]


def _pass_inputs(config: Config, rows: int | None, steps: int | None, slots: int | None) -> dict[str, Any]:
    memory = tf.TensorSpec([rows, config.memory_heads, slots, config.key_width])
    return dict.fromkeys(memory_names(config), memory) | {
        "embeddings": tf.TensorSpec([rows, steps, config.width]),
        "lengths": tf.TensorSpec([rows], tf.int32),
        "shifts": tf.TensorSpec([rows, config.layers, config.attention_width]),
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

    def forward(self, given: Tensors, memory: Any) -> tuple[tf.Tensor, Memory]:
        matrices, numbers = self._matrices, self._numbers

        class Products(Backend):
            def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
                n = numbers[id(weight_OI)]
                return _product(x_RI, matrices[n], given[f"rows_{n}"], given.get(f"columns_{n}"))

        backend = Products()
        with keras.StatelessScope(self._constants), using(backend):
            return backend.forward(self._twin, given["embeddings"], [memory], given["shifts"])


def _product(
    x_RI: tf.Tensor, matrix: RoundedMatrix, rows_OI: tf.Tensor, columns_IO: tf.Tensor | None = None
) -> tf.Tensor:
    """LiteRT rounds each row of a product's input by itself. Given the columns, this has a gradient."""

    def forth(x_RI: tf.Tensor) -> tf.Tensor:
        centred_RI = x_RI - matrix.centre_I
        y_RO = tf.matmul(centred_RI * matrix.smoothing_I, rows_OI, transpose_b=True) + matrix.offset_O
        if matrix.mean_I.any():
            y_RO += tf.matmul(centred_RI, matrix.mean_I[None], transpose_b=True)
        return y_RO

    if columns_IO is None:
        return forth(x_RI)
    # Rounding has no gradient, so that of a product is the same product in the other direction.
    held = [(matrix, columns_IO)]  # Given up when used: TensorFlow keeps a custom gradient for ever.
    return tf.custom_gradient(lambda x_RI: (forth(x_RI), lambda y_RO: _product_back(y_RO, *held.pop())))(x_RI)


def _product_back(y_RO: tf.Tensor, matrix: RoundedMatrix, columns_IO: tf.Tensor) -> tf.Tensor:
    x_RI = tf.matmul(y_RO * matrix.rows.scale_O, columns_IO, transpose_b=True)
    if matrix.mean_I.any():
        x_RI += tf.reduce_sum(y_RO, -1, keepdims=True) * matrix.mean_I
    return x_RI


class _WatchedPast:
    """Stands for a `Past`, and keeps what goes into and comes out of its two products."""

    def __init__(self, past: Past) -> None:
        self._past = past

    def scores(self, q_BHTK: tf.Tensor) -> tf.Tensor:
        self.queries, self.scored = q_BHTK, self._past.scores(q_BHTK)
        return self.scored

    def values(self, weights_BHTS: tf.Tensor) -> tf.Tensor:
        self.weights, self.read = weights_BHTS, self._past.values(weights_BHTS)
        return self.read


@dataclass
class _WatchedMemory:
    """Stands for a `Memory`."""

    layers: list[_WatchedPast]
    lengths: tf.Tensor

    def pasts(self) -> list[_WatchedPast]:
        return self.layers
