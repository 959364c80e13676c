"""The default backend: float arithmetic arranged for XLA on a CPU, and the tricks that only XLA needs.

Axis letters: R rows, I inputs, O outputs. The others are as in `gpt_keras.shapes`.
"""

import weakref
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gpt_keras.shapes import sizes

FEW_ROWS = 64


class Backend:
    """How the heavy arithmetic is done. Another backend is a subclass, chosen with `active.using`."""

    def program(self, function: Callable[..., Any], inputs: tuple | None) -> Callable[..., Any]:
        """`function` compiled for each shape or, given its `inputs`' specs, one graph for all shapes."""
        return tf.function(function, inputs, jit_compile=not inputs, autograph=False)

    def forward(
        self, model: Any, inputs: tf.Tensor, memories: Any, shifts_BLD: tf.Tensor | None = None
    ) -> Any:
        """`model.forward` for decoding: the hidden states, and the new positions' memory."""
        shifts = None if shifts_BLD is None else tf.split(shifts_BLD, model.config.layers, 1)
        return model.forward(inputs, memories, value_shifts=shifts)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        if x_RI.shape[0] is None or tf.executing_eagerly():
            # Outside XLA: TensorFlow's own kernel is two to four times as fast with the weights on the left.
            return tf.transpose(tf.matmul(weight_OI, x_RI, transpose_b=True))
        if x_RI.shape[0] <= FEW_ROWS:
            return project_few(x_RI, tf.convert_to_tensor(weight_OI))
        return tf.matmul(x_RI, weight_OI, transpose_b=True)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _blend_few(y_RO, tf.convert_to_tensor(weight_OI))

    def write(self, old_BHSK: tf.Tensor, slots_BT: tf.Tensor, new_BHTK: tf.Tensor) -> tf.Tensor:
        rows, heads, steps = sizes(new_BHTK)[:3]
        row_BHT, head_BHT, _ = tf.meshgrid(tf.range(rows), tf.range(heads), tf.range(steps), indexing="ij")
        slot_BHT = tf.broadcast_to(slots_BT[:, None], [rows, heads, steps])
        return tf.tensor_scatter_nd_update(old_BHSK, tf.stack([row_BHT, head_BHT, slot_BHT], -1), new_BHTK)

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any:
        """The whole program is compiled here, so there is nothing more to do."""
        return function(*args)


EXACT = Backend()


def barrier(x: tf.Tensor) -> tf.Tensor:
    """`x` itself for any finite value, in a form that XLA cannot fold into the operations around it."""
    return tf.where(x < x.dtype.min, x.dtype.min, x)


def after(x: tf.Tensor, dependency: tf.Tensor) -> tf.Tensor:
    """`x` itself, but XLA computes `dependency`, a finite float, first.

    XLA writes into a tensor in place only when it can prove that every read of it is over. It ignores
    control dependencies, so the order has to be spelled as arithmetic.
    """
    return x + 0 * dependency


# With few rows the cost is reading the weights. XLA streams a left operand as it lies but repacks a right
# one on every call, so the weights go on the left. In the other direction that would need them transposed,
# which is several times slower still, so there they go on the right.
def _in_to_out(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return _real_transpose(tf.matmul(weight_OI, _real_transpose(x_RI)))


def _out_to_in(y_RO: tf.Tensor, weight_OI: tf.Tensor) -> tf.Tensor:
    return tf.matmul(_real_transpose(y_RO), weight_OI, transpose_a=True)


def _real_transpose(x: tf.Tensor) -> tf.Tensor:
    """Without the barriers, XLA would fold the transpose into the product and swap its operands back."""
    return barrier(tf.transpose(barrier(x)))


@tf.custom_gradient
def project_few(x_RI: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    x, weight = for_backward(x_RI), for_backward(weight_OI)

    def backward(upstream_RO: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _out_to_in(upstream_RO, weight()), tf.matmul(upstream_RO, x(), transpose_a=True)

    return _in_to_out(x_RI, weight_OI), backward


@tf.custom_gradient
def _blend_few(y_RO: tf.Tensor, weight_OI: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    y, weight = for_backward(y_RO), for_backward(weight_OI)

    def backward(upstream_RI: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return _in_to_out(upstream_RI, weight()), tf.matmul(y(), upstream_RI, transpose_a=True)

    return _out_to_in(y_RO, weight_OI), backward


def for_backward(tensor: tf.Tensor) -> Callable[[], tf.Tensor]:
    """Gives `tensor` back to a custom gradient, without keeping its graph alive.

    TensorFlow keeps each custom gradient that it has traced for as long as the process lives. One that held a
    tensor would hold the whole program, and the model's weights with it.
    """
    return weakref.ref(tensor) if tf.is_symbolic_tensor(tensor) else lambda: tensor
