"""The arithmetic under the layers, arranged for XLA on a CPU.

Axis letters: B batch, H heads, T new positions, S memory slots, K head width, D width, V vocabulary.
"""

from collections.abc import Callable

import tensorflow as tf

FEW_ROWS = 64


def project(x: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    """Multiply the last axis of `x` by an [out, in] matrix."""
    weight_OI = tf.convert_to_tensor(weight_OI)
    x_RI = tf.reshape(x, [-1, weight_OI.shape[1]])
    few = x_RI.shape[0] is not None and x_RI.shape[0] <= FEW_ROWS
    y_RO = _project_few(x_RI, weight_OI) if few else tf.matmul(x_RI, weight_OI, transpose_b=True)
    y = tf.reshape(y_RO, tf.concat([tf.shape(x)[:-1], weight_OI.shape[:1]], 0))
    return tf.ensure_shape(y, [*x.shape[:-1], weight_OI.shape[0]])


@tf.custom_gradient
def _project_few(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """With few rows the cost is reading the weights. XLA streams a left operand as it lies but repacks
    a right one on every call, so the weights go on the left; backwards, it is the transposed form that
    is slow, so there they go on the right."""

    def backward(dy_RO: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        dy_OR = _transposed(dy_RO)
        return tf.matmul(dy_OR, weight_OI, transpose_a=True), tf.matmul(dy_OR, x_RI)

    return _transposed(tf.matmul(weight_OI, _transposed(x_RI))), backward


def _transposed(x: tf.Tensor) -> tf.Tensor:
    """A transpose that XLA cannot fold into the product before or after it."""
    return _opaque(tf.transpose(_opaque(x)))


def _opaque(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x < x.dtype.min, x.dtype.min, x)


def match(a_BHTK: tf.Tensor, b_BHSK: tf.Tensor) -> tf.Tensor:
    """Every dot product of a position in `a` with one in `b`: [B, H, T, S]."""
    import os
    if a_BHTK.shape[2] == 1 and os.environ.get("MR"):
        return tf.reduce_sum(a_BHTK * b_BHSK, -1)[:, :, None]
    return tf.matmul(a_BHTK, b_BHSK, transpose_b=True)


def mix(weights_BHTS: tf.Tensor, v_BHSK: tf.Tensor) -> tf.Tensor:
    """Weighted sums of the values: [B, H, T, K]."""
    import os
    if weights_BHTS.shape[2] == 1 and os.environ.get("MR"):
        return tf.reduce_sum(weights_BHTS[:, :, 0, :, None] * v_BHSK, 2, keepdims=True)
    return tf.matmul(weights_BHTS, v_BHSK)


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
