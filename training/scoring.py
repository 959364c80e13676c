"""The masked loss, and perplexity."""

from collections.abc import Iterable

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
    logits_BTV = tf.cast(model.logits(hidden_BTD), tf.float32)
    return tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(targets_BT, logits_BTV) * mask_BT)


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
