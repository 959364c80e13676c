"""The floor of decoding in float32: one pass over the weights a token, and nothing else."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gpt_keras import Transformer, lora, ops
from gpt_keras.backends import xla


def weight_passes(model: Transformer, rows: int, passes: int) -> int:
    return int(_program(model)(tf.ones([rows, 1]), tf.constant(passes))[0])


@functools.cache
def _program(model: Transformer) -> Callable[..., Any]:
    return xla.compiled(functools.partial(_passes, model))


def _passes(model: Transformer, x_B1: tf.Tensor, passes: tf.Tensor) -> tf.Tensor:
    def one(done: tf.Tensor, x_B1: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for weight_OI in (model.output_matrix, *(layer.kernel for layer in lora.projections(model))):
            y_BO = ops.project(x_B1 + tf.linspace(0.0, 1.0, weight_OI.shape[1]), weight_OI)
            x_B1 = tf.tanh(tf.reduce_mean(y_BO, -1, keepdims=True))  # Each waits for all of the last.
        return done + 1, x_B1

    return tf.while_loop(lambda done, _: done < passes, one, (0, x_B1))
