"""The arithmetic under the layers. The heavy operations are handed to the active backend."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gpt_keras.backends import active
from gpt_keras.shapes import sizes


def project(x: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Multiply the last axis of `x` by an [out, in] matrix."""
    outputs, inputs = weight_OI.shape
    y_RO = active.current().project(tf.reshape(x, [-1, inputs]), weight_OI)
    return tf.reshape(y_RO, [*sizes(x)[:-1], outputs])


def blend(y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Weighted sums of the rows of an [out, in] matrix: `project` in the other direction."""
    return active.current().blend(y_RO, weight_OI)


def write(old_BHSK: tf.Tensor, slots_BT: tf.Tensor, new_BHTK: tf.Tensor) -> tf.Tensor:
    """Put `new` in each row's slots. A backend may do so in place: nothing may need what they held."""
    return active.current().write(old_BHSK, slots_BT, new_BHTK)


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks arithmetic on large tensors that XLA should compile even where it cannot compile the products."""

    @functools.wraps(function)
    def run(*args: Any) -> Any:
        return active.current().fuse(function, *args)

    return run


def kl(log_q: tf.Tensor, log_p: tf.Tensor) -> tf.Tensor:
    """KL(q ‖ p) over the last axis."""
    return tf.reduce_sum(tf.exp(log_q) * (log_q - log_p), -1)
