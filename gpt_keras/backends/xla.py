"""The default backend: float arithmetic arranged for XLA on a CPU, and the tricks that only XLA needs.

Axis letters: R rows, I inputs, O outputs. The others are as in `gpt_keras.shapes`.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

FEW_ROWS = 64


class Backend:
    """How products with the weights are taken. Another backend is a subclass, chosen with `active.using`."""

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        if x_RI.shape[0] is None or tf.executing_eagerly():
            # Outside XLA: TensorFlow's own kernel is two to four times as fast with the weights on the left.
            return tf.transpose(tf.matmul(weight_OI, x_RI, transpose_b=True))
        if x_RI.shape[0] <= FEW_ROWS:
            return project_few(x_RI, tf.convert_to_tensor(weight_OI))
        return tf.matmul(x_RI, weight_OI, transpose_b=True)


class FewRows(Backend):
    """For a plain graph whose rows are few: XLA compiles each product alone, in a moment, for any number.

    It carries gradients back to the inputs, and not to the weights.
    """

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _compiled_product(x_RI, tf.convert_to_tensor(weight_OI))


class FewRowsInsideXLA(Backend):
    """For a function that is traced for any number of rows, and compiled for each actual, small number."""

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _in_to_out(x_RI, tf.convert_to_tensor(weight_OI))


EXACT, FEW, INSIDE_XLA = Backend(), FewRows(), FewRowsInsideXLA()


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA compiles it for each shape that it meets, also inside a graph that takes any."""
    return tf.function(function, jit_compile=True, autograph=False)


def run_like(block: keras.layers.Layer, weights: Sequence[tf.Tensor], x: tf.Tensor, inputs: Any) -> Any:
    """Run `block` with another's weights. All blocks have one shape, so one program can serve them all."""
    with keras.StatelessScope(list(zip(block.weights, weights, strict=True))):
        return block(x, **inputs)


def weights_of(block: keras.layers.Layer) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(variable) for variable in block.weights]


def barrier(x: tf.Tensor) -> tf.Tensor:
    """`x` itself for any finite value, in a form that XLA cannot fold into the operations around it."""
    return tf.where(x < x.dtype.min, x.dtype.min, x)


# With few rows the cost is reading the weights. XLA streams a left operand as it lies but repacks a right
# one on every call, so the weights go on the left. In the other direction that would need them transposed,
# which is several times slower still, so there they go on the right.
def _in_to_out(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return real_transpose(tf.matmul(weight_OI, real_transpose(x_RI)))


def _out_to_in(y_RO: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return tf.matmul(real_transpose(y_RO), weight_OI, transpose_a=True)


def real_transpose(x: tf.Tensor) -> tf.Tensor:
    """Without the barriers, XLA would fold the transpose into the product and swap its operands back."""
    return barrier(tf.transpose(barrier(x)))


@tf.custom_gradient
def project_few(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    x, weight = for_backward(x_RI), for_backward(weight_OI)

    def backward(upstream_RO: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _out_to_in(upstream_RO, weight()), tf.matmul(upstream_RO, x(), transpose_a=True)

    return _in_to_out(x_RI, weight_OI), backward


@compiled
def _compiled_in_to_out(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    """Past ten rows, XLA's product is up to three times as fast for a multiple of eight."""
    rows = tf.shape(x_RI)[0]
    padding = tf.cast(rows > 10, tf.int32) * (-rows % 8)
    return _in_to_out(tf.pad(x_RI, [[0, padding], [0, 0]]), weight_OI)[:rows]


@tf.custom_gradient
def _compiled_product(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    weight = for_backward(weight_OI)
    y_RO = _compiled_in_to_out(tf.stop_gradient(x_RI), weight_OI)
    return y_RO, lambda upstream_RO: (tf.matmul(upstream_RO, weight()), None)


def for_backward(tensor: tf.Tensor) -> Callable[[], tf.Tensor]:
    """Gives `tensor` back to a custom gradient, without keeping its graph alive.

    TensorFlow keeps each custom gradient that it has traced for as long as the process lives. One that held a
    tensor would hold the whole program, and the model's weights with it.
    """
    return weakref.ref(tensor) if tf.is_symbolic_tensor(tensor) else lambda: tensor
