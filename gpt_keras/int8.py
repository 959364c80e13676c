"""Eight-bit matrix products, for decoding and PPLM. The model keeps its own weights and its forward pass.

Each row of a matrix, and each row of its input, is rounded to 255 levels. Rounded as they are, a few
channels of GPT-2 would take all the levels. So both are centred first, and each input channel's spread is
shared evenly between the input and the weights (SmoothQuant: Xiao et al., arXiv 2211.10438).
"""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import ops
from gpt_keras.model import Transformer

# Model-written. Inputs' centres and spreads are measured on it.
_CALIBRATION = """By the time the ferry reached the island, the rain had stopped. "Is that your house?" she \
asked, and he laughed: it was only the lighthouse.

Officials said on Tuesday that prices rose 3.4% in 2015, the largest increase for nearly a decade. \
Researchers at the university (who were not involved) believe the data may be wrong. To try it yourself, \
open the file, choose a new name and click Save. I really loved this game, but the ending was awful!"""
_QUIET = 0.5
_CHUNK = 2**20  # Weights rounded at a time, so that no float32 copy of a whole matrix is made.


class Matrix(NamedTuple):
    """W ≈ after · levels · before + mean, with `after` down the rows and the other two along them."""

    after_O: tf.Tensor
    levels_OI: tf.Tensor
    before_I: tf.Tensor
    mean_I: tf.Tensor
    centre_I: tf.Tensor  # Of its inputs,
    offset_O: tf.Tensor  # and the exact product with that.
    levels_IO: tf.Tensor | None = None  # For gradients: XLA is fast only along the stored rows.


Matrices = tuple[Matrix, ...]
_lock = threading.Lock()
_kept: weakref.WeakKeyDictionary[Transformer, tuple[bytes, Matrices]] = weakref.WeakKeyDictionary()


def matrices(model: Transformer, both_ways: bool) -> Matrices:
    """The model's rounded matrices, kept until its weights change. Gradients need them `both_ways`."""
    with _lock:
        # A column of every matrix: training any row shows in it, and reading it is quick.
        columns = b"".join(weight.value[:, 0].numpy().tobytes() for weight in weights(model))
        made_on, made = _kept.get(model, (b"", ()))
        if made_on != columns:
            inputs = _measure_inputs(model)
            made = tuple(_round(weight, *inputs[id(weight)]) for weight in weights(model))
        if both_ways and made[0].levels_IO is None:
            made = tuple(matrix._replace(levels_IO=tf.transpose(matrix.levels_OI)) for matrix in made)
        _kept[model] = columns, made
    return made if both_ways else tuple(matrix._replace(levels_IO=None) for matrix in made)


def using(model: Transformer, rounded: Matrices) -> AbstractContextManager[None]:
    """Within this, `model` multiplies by its `rounded` matrices, if any are given."""
    return ops.using(_Rounded(model, rounded)) if rounded else nullcontext()


def weights(model: Transformer) -> list[keras.Variable]:
    """The matrices that a pass multiplies by."""
    return [model.embedding.tokens, *(weight for weight in model.weights if weight.name == "kernel")]


class _Rounded(ops.Products):
    def __init__(self, model: Transformer, rounded: Matrices) -> None:
        self._by_weight = dict(zip(map(id, weights(model)), rounded, strict=True))

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        matrix = self._by_weight[id(weight_OI)]
        y_RO = _linear(_in_to_out, _out_to_in, matrix, tf.cast(x_RI, tf.float32) - matrix.centre_I)
        return tf.cast(y_RO + matrix.offset_O, x_RI.dtype)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _linear(_out_to_in, _in_to_out, self._by_weight[id(weight_OI)], y_RO)


def _linear(forth: Callable, back: Callable, matrix: Matrix, x: tf.Tensor) -> tf.Tensor:
    """Rounding has no gradient, so that of the map is the same map in the other direction."""
    return tf.custom_gradient(lambda x: (forth(x, matrix), lambda dy: back(dy, matrix)))(x)


def _in_to_out(x_RI: tf.Tensor, m: Matrix) -> tf.Tensor:
    return _product(x_RI * m.before_I, m.levels_OI) * m.after_O + tf.reduce_sum(x_RI * m.mean_I, -1, True)


def _out_to_in(y_RO: tf.Tensor, m: Matrix) -> tf.Tensor:
    return _product(y_RO * m.after_O, m.levels_IO) * m.before_I + tf.reduce_sum(y_RO, -1, True) * m.mean_I


def _product(x_RI: tf.Tensor, levels_OI: tf.Tensor) -> tf.Tensor:
    x_RI, unit_R1 = _levels(x_RI)
    alone = x_RI.shape[0] == 1  # XLA has no fast integer product with a vector, so it gets a second row.
    y_OR = tf.matmul(levels_OI, tf.tile(x_RI, [1 + alone, 1]), transpose_b=True, output_type=tf.int32)
    return ops.transposed(tf.cast(y_OR, tf.float32))[: 1 if alone else None] * unit_R1


def _levels(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row as whole numbers from -127 to 127, and what 1 stands for in it."""
    unit = tf.reduce_max(tf.abs(x), -1, keepdims=True) / 127 + 1e-30
    return tf.cast(tf.round(x / unit), tf.int8), unit


def _measure_inputs(model: Transformer) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The centre and spread of each matrix's input channels, by the id of the matrix."""
    found = {}

    class Measuring(ops.Products):
        def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
            usual_RI = np.asarray(x_RI, np.float32)[1:]  # The first position is unlike any other.
            found[id(weight_OI)] = usual_RI.mean(0), usual_RI.std(0)
            return super().project(x_RI, weight_OI)

    ids = [model.tokenizer.start_id, *model.tokenizer.encode(_CALIBRATION)][: model.config.context]
    with ops.using(Measuring()):
        model(tf.constant([ids]))
    return found


def _round(weight: keras.Variable, centre_I: np.ndarray, spread_I: np.ndarray) -> Matrix:
    weight_OI, rows = tf.convert_to_tensor(weight.value), max(1, _CHUNK // weight.shape[1])
    chunks = [weight_OI[at : at + rows] for at in range(0, len(weight_OI), rows)]
    mean_I = tf.reduce_mean(weight_OI, 0)
    variance_I = sum(tf.reduce_sum(tf.square(chunk - mean_I), 0) for chunk in chunks) / len(weight_OI)
    # A channel that the short text leaves quiet may not stay so.
    spread_I = spread_I + _QUIET * spread_I.mean() + 1e-12
    before_I = tf.sqrt((tf.sqrt(variance_I) + 1e-12) / spread_I)
    levels, units = zip(*(_levels((chunk - mean_I) / before_I) for chunk in chunks), strict=True)
    offset_O = tf.linalg.matvec(weight_OI, centre_I)
    return Matrix(
        tf.concat(units, 0)[:, 0], tf.concat(levels, 0), before_I, mean_I, tf.constant(centre_I), offset_O
    )
