"""The arithmetic under the layers. Products with the weights are handed to the active backend."""

from typing import Any

import tensorflow as tf

from gpt_keras.backends import active
from gpt_keras.shapes import reshape, sizes


def project(x: tf.Tensor, weight_OI: Any) -> tf.Tensor:
    """Multiply the last axis of `x` by an [out, in] matrix."""
    outputs, inputs = weight_OI.shape
    y_RO = active.current().project(tf.reshape(x, [-1, inputs]), weight_OI)
    return reshape(y_RO, [*sizes(x)[:-1], outputs])


def kl(log_q: tf.Tensor, log_p: tf.Tensor) -> tf.Tensor:
    """KL(q ‖ p) over the last axis."""
    return tf.reduce_sum(tf.exp(log_q) * (log_q - log_p), -1)
