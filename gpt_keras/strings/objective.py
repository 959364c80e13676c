"""The loss and the metric of a language model. Both take logits, and a weight of 0 at padding."""

from typing import Any

import keras
import tensorflow as tf

from gpt_keras.layers import register


@register
class NextTokenLoss(keras.losses.Loss):
    """The cross-entropy of a token in nats, averaged over the tokens that are not padding."""

    def __init__(
        self, name: str = "next_token_loss", reduction: str = "mean_with_sample_weight", **kwargs: Any
    ) -> None:
        super().__init__(name=name, reduction=reduction, **kwargs)

    def call(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        return _surprise(y_true, y_pred)


@register
class Perplexity(keras.metrics.Mean):
    """e to the mean cross-entropy of every token so far, however they fell into batches."""

    def __init__(self, name: str = "perplexity", dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self._direction = "down"  # For EarlyStopping and the other callbacks that monitor a metric.

    def update_state(self, y_true: tf.Tensor, y_pred: tf.Tensor, sample_weight: Any = None) -> None:
        surprise_BT = _surprise(y_true, y_pred)
        if sample_weight is not None:
            sample_weight = tf.reshape(sample_weight, [tf.shape(surprise_BT)[0], -1])
            sample_weight = tf.reshape(tf.broadcast_to(sample_weight, tf.shape(surprise_BT)), [-1])
        # Given rows, Keras would average each first, and the tokens of a short batch would count for more.
        super().update_state(tf.reshape(surprise_BT, [-1]), sample_weight)

    def result(self) -> tf.Tensor:
        return tf.exp(super().result())


def _surprise(targets_BT: tf.Tensor, logits_BTV: tf.Tensor) -> tf.Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(
        tf.cast(targets_BT, tf.int32), tf.cast(logits_BTV, tf.float32)
    )
