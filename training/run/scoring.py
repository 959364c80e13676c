"""The masked loss, and perplexity."""

from collections.abc import Callable, Iterable

import numpy as np
import tensorflow as tf

from data.batches import Batch
from gpt_keras import Transformer


def row_length(model: Transformer, context: int | None, default: int) -> int:
    """`context` if the model can take it; if it is None, as much of `default` as the model can."""
    if context and context > model.config.context:
        raise ValueError(f"context must be at most this model's {model.config.context}, got {context}")
    return context or min(default, model.config.context)


def summed_loss(
    model: Transformer,
    inputs_BT: tf.Tensor,
    targets_BT: tf.Tensor,
    mask_BT: tf.Tensor,
    dropout_seed: tf.Tensor | None = None,
) -> tf.Tensor:
    """The cross-entropy of the unmasked targets, in nats. Dropout applies if it is given a seed."""
    # Padding lies to the right of every real token, so the causal mask already hides it.
    hidden_BTD = model.hidden_states(inputs_BT, training=dropout_seed is not None, seed=dropout_seed)
    logits_RV = model.logits(tf.reshape(hidden_BTD, [-1, hidden_BTD.shape[-1]]))
    return tf.reduce_sum(_cross_entropy(logits_RV, tf.reshape(targets_BT, [-1])) * tf.reshape(mask_BT, [-1]))


@tf.custom_gradient
def _cross_entropy(logits_RV: tf.Tensor, targets_R: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """The logits are the largest tensor of a step, and TensorFlow's own op keeps three of their size."""
    top_R1 = tf.reduce_max(logits_RV, -1, keepdims=True)
    log_sum_R1 = top_R1 + tf.math.log(tf.reduce_sum(tf.exp(logits_RV - top_R1), -1, keepdims=True))

    def backward(upstream_R: tf.Tensor) -> tuple[tf.Tensor, None]:
        one_hot_RV = tf.one_hot(targets_R, logits_RV.shape[-1])
        return (tf.exp(logits_RV - log_sum_R1) - one_hot_RV) * upstream_R[:, None], None

    loss_R = log_sum_R1[:, 0] - tf.gather(logits_RV, targets_R, batch_dims=1)
    # XLA would score a target past the vocabulary as the last token, without a word.
    known_R = (targets_R >= 0) & (targets_R < logits_RV.shape[-1])
    return tf.where(known_R, loss_R, np.nan), backward


class Scorer:
    """Perplexity per token under a model's current weights, compiled once for each batch shape."""

    def __init__(self, model: Transformer) -> None:
        self._loss = tf.function(lambda *batch: summed_loss(model, *batch), jit_compile=True, autograph=False)

    def perplexity(self, batches: Iterable[Batch]) -> float:
        loss = tokens = 0.0
        for inputs_BT, targets_BT, mask_BT in batches:
            loss += float(self._loss(inputs_BT, targets_BT, mask_BT))
            tokens += float(np.sum(mask_BT))
        with np.errstate(over="ignore"):
            return float(np.exp(loss / tokens))
