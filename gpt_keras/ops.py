"""The arithmetic under the layers, arranged for XLA on a CPU.

Axis letters: B batch, H heads, T new positions, S memory slots, K head width, D width, V vocabulary.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf

FEW_ROWS = 64


class Backend:
    """How the heavy arithmetic is done. Within `using`, a subclass does it instead."""

    def program(self, function: Callable[..., Any], inputs: tuple | None) -> Callable[..., Any]:
        """Compiled for each shape, or else one plain graph for all shapes of the given `inputs`."""
        return tf.function(function, inputs, jit_compile=not inputs, autograph=False)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        if x_RI.shape[0] is None or tf.executing_eagerly():
            # Outside XLA: TensorFlow's own kernel is two to four times as fast with the weights on the left.
            return tf.transpose(tf.matmul(weight_OI, x_RI, transpose_b=True))
        if x_RI.shape[0] <= FEW_ROWS:
            return _project_few(x_RI, tf.convert_to_tensor(weight_OI))
        return tf.matmul(x_RI, weight_OI, transpose_b=True)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _blend_few(y_RO, tf.convert_to_tensor(weight_OI))

    def write(self, old_BHSK: tf.Tensor, slots_BT: tf.Tensor, new_BHTK: tf.Tensor) -> tf.Tensor:
        row, head, _ = tf.meshgrid(*map(tf.range, sizes(new_BHTK)[:3]), indexing="ij")
        index_BHT3 = tf.stack([row, head, slots_BT[:, None] + 0 * head], -1)
        return tf.tensor_scatter_nd_update(old_BHSK, index_BHT3, new_BHTK)

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any:
        return function(*args)


EXACT = Backend()
_backend = ContextVar("backend", default=EXACT)


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    token = _backend.set(backend)
    try:
        yield
    finally:
        _backend.reset(token)


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks arithmetic on large tensors that XLA should compile even where it cannot compile the products."""
    return functools.wraps(function)(lambda *args: _backend.get().fuse(function, *args))


def sizes(x: tf.Tensor) -> list[Any]:
    """The shape, in plain numbers where they are known: they cost no operations to trace and compile."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def project(x: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Multiply the last axis of `x` by an [out, in] matrix."""
    y_RO = _backend.get().project(tf.reshape(x, [-1, weight_OI.shape[1]]), weight_OI)
    return tf.reshape(y_RO, [*sizes(x)[:-1], weight_OI.shape[0]])


def blend(y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Weighted sums of the rows of an [out, in] matrix: `project` in the other direction."""
    return _backend.get().blend(y_RO, weight_OI)


def write(old_BHSK: tf.Tensor, slots_BT: tf.Tensor, new_BHTK: tf.Tensor) -> tf.Tensor:
    """Put `new` in each row's slots. A backend may do so in place: nothing may need what they held."""
    return _backend.get().write(old_BHSK, slots_BT, new_BHTK)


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
