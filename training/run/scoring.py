"""Perplexity."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from data.batches import Batch
from gpt_keras import Transformer
from training.run.passes import Passes


def row_length(model: Transformer, context: int | None, default: int) -> int:
    """`context` if the model can take it; if it is None, as much of `default` as the model can."""
    if context and context > model.config.context:
        raise ValueError(f"context must be at most this model's {model.config.context}, got {context}")
    return context or min(default, model.config.context)


class Scorer:
    """Perplexity per token under a model's current weights, compiled once for each batch shape."""

    def __init__(self, model: Transformer) -> None:
        self._loss = tf.function(Passes(model).summed_loss, autograph=False)

    def perplexity(self, batches: Iterable[Batch]) -> float:
        loss = tokens = 0.0
        for inputs_BT, targets_BT, mask_BT in batches:
            loss += float(self._loss(inputs_BT, targets_BT, mask_BT))
            tokens += float(np.sum(mask_BT))
        with np.errstate(over="ignore"):
            return float(np.exp(loss / tokens))
