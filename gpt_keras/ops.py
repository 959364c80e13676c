"""The arithmetic under the layers, arranged for XLA on a CPU.

Axis letters: B batch, H heads, T new positions, S memory slots, K head width, D width, V vocabulary.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

FEW_ROWS = 64


class Products:
    """How rows are multiplied by a weight matrix. Within `using`, a subclass does it instead."""

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        if x_RI.shape[0] is None or tf.executing_eagerly():
            # Outside XLA: TensorFlow's own kernel is two to four times as fast with the weights on the left.
            return tf.transpose(tf.matmul(weight_OI, x_RI, transpose_b=True))
        if x_RI.shape[0] <= FEW_ROWS:
            return _project_few(x_RI, tf.convert_to_tensor(weight_OI))
        return tf.matmul(x_RI, weight_OI, transpose_b=True)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _blend_few(y_RO, tf.convert_to_tensor(weight_OI))


_products = ContextVar("products", default=Products())  # noqa: B039  (it has no state)


@contextmanager
def using(products: Products) -> Iterator[None]:
    token = _products.set(products)
    try:
        yield
    finally:
        _products.reset(token)


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known: they cost no operations to trace and compile."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def project(x: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Multiply the last axis of `x` by an [out, in] matrix."""
    y_RO = _products.get().project(tf.reshape(x, [-1, weight_OI.shape[1]]), weight_OI)
    return tf.reshape(y_RO, [*sizes(x)[:-1], weight_OI.shape[0]])


def blend(y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Weighted sums of the rows of an [out, in] matrix: `project` in the other direction."""
    return _products.get().blend(y_RO, weight_OI)


@tf.custom_gradient
def _project_few(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    return _in_to_out(x_RI, weight_OI), lambda dy: (_out_to_in(dy, weight_OI), tf.matmul(dy, x_RI, True))


@tf.custom_gradient
def _blend_few(y_RO: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    return _out_to_in(y_RO, weight_OI), lambda dx: (_in_to_out(dx, weight_OI), tf.matmul(y_RO, dx, True))


# With few rows the cost is reading the weights. XLA streams a left operand as it lies but repacks a right
# one on every call, so the weights go on the left. In the other direction that would need them transposed,
# which is several times slower still, so there they go on the right.
def _in_to_out(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return transposed(tf.matmul(weight_OI, transposed(x_RI)))


def _out_to_in(y_RO: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return tf.matmul(transposed(y_RO), weight_OI, transpose_a=True)


def transposed(x: tf.Tensor) -> tf.Tensor:
    """A transpose that XLA cannot fold into the product before or after it."""
    return _opaque(tf.transpose(_opaque(x)))


def _opaque(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x < x.dtype.min, x.dtype.min, x)


def kl(log_q: tf.Tensor, log_p: tf.Tensor) -> tf.Tensor:
    """KL(q ‖ p) over the last axis."""
    return tf.reduce_sum(tf.exp(log_q) * (log_q - log_p), -1)


def scramble(x: tf.Tensor) -> tf.Tensor:
    """Hash each uint32 with MurmurHash3's finaliser."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, shift)) * tf.constant(factor, tf.uint32)
    return tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 16))


def fold_in(key: tf.Tensor, number: tf.Tensor | int) -> tf.Tensor:
    """A new uint32 random key for each `number`; the two broadcast."""
    return scramble(scramble(key) + tf.cast(number, tf.uint32) * tf.constant(0x9E3779B9, tf.uint32))


def uniform(key: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """Noise in (0, 1) that depends only on key and index: the same eagerly, compiled and in any batch."""
    return (tf.cast(tf.bitwise.right_shift(fold_in(key, index), 9), tf.float32) + 0.5) / 2**23


def dropout(x: tf.Tensor, rate: float, key: tf.Tensor | None, site: int) -> tf.Tensor:
    """Without a key, nothing is dropped. `site` tells apart the places that share one."""
    if key is None or rate == 0:
        return x
    kept = uniform(fold_in(key, site), tf.reshape(tf.range(tf.size(x)), tf.shape(x))) >= rate
    return x * (tf.cast(kept, x.dtype) / (1 - rate))
