"""Which tokens are akin in meaning to some words, as the model's output matrix has it.

A logit is the product of a token's row in that matrix with the hidden state. So the tokens whose rows point
the same way as a word's are those that rise with it.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from decoding.engine.state import Text
from gpt_keras import Transformer, identity

_SAMPLED_TOKENS = 4096  # Enough to find the main axis of the rows,
_POWER_STEPS = 20  # in this many steps of power iteration.
_PROMPT_TOKENS = 24  # A prompt's subject is read from this many of its last tokens.


class Commonplace(NamedTuple):
    """What the rows of the output matrix have apart from meaning (Mu and Viswanath, arXiv 1702.01417)."""

    mean: tf.Tensor  # [D]
    frequency: tf.Tensor  # [D]: the axis along which they differ most, which tells how common a token is.

    @classmethod
    def of(cls, model: Transformer) -> "Commonplace":
        matrix_VD = identity.values(model.output_matrix)
        sample_ND = matrix_VD[:: max(1, len(matrix_VD) // _SAMPLED_TOKENS)]
        mean_D = sample_ND.mean(0)
        centred_ND = sample_ND - mean_D
        axis_D = np.ones_like(mean_D)
        for _ in range(_POWER_STEPS):
            axis_D = (centred_ND @ axis_D) @ centred_ND
            axis_D /= max(np.linalg.norm(axis_D), 1e-30)
        return cls(tf.constant(mean_D), tf.constant(axis_D))


def along(model: Transformer, commonplace: Commonplace, direction_BD: tf.Tensor) -> tf.Tensor:
    """[B, V]: how far each token lies along a direction of the hidden state, in standard deviations."""
    # Left in, frequency would make " the" and "," the closest kin of almost anything.
    frequent_B1 = tf.reduce_sum(direction_BD * commonplace.frequency, -1, keepdims=True)
    return standardised(model.logits(direction_BD - frequent_B1 * commonplace.frequency))


def to_tokens(
    model: Transformer, commonplace: Commonplace, ids_BN: tf.Tensor, counts_BN: tf.Tensor
) -> tf.Tensor:
    """[B, V]: each token's kinship to those of a row's `ids` that count. It is 0 where none does."""
    # Not from the variable itself: TensorFlow would then copy the whole of it at every later read.
    rows_BND = tf.gather(tf.convert_to_tensor(model.output_matrix), ids_BN) - commonplace.mean[..., None, :]
    direction_BD = tf.reduce_sum(tf.where(counts_BN[..., None], rows_BND, 0.0), 1)
    return along(model, commonplace, direction_BD)


def to_prompt(model: Transformer, commonplace: Commonplace, text: Text) -> tf.Tensor:
    """[B, V]: each token's kinship to the end of a text that has just been read."""
    after_start_BN = tf.range(_PROMPT_TOKENS) < text.memory.lengths[:, None]
    return to_tokens(model, commonplace, text.recent(_PROMPT_TOKENS), after_start_BN)


def standardised(x_BV: tf.Tensor) -> tf.Tensor:
    """Each row with a mean of 0 and a standard deviation of 1. A row that is nearly flat stays so."""
    centred_BV = x_BV - tf.reduce_mean(x_BV, -1, keepdims=True)
    deviation_B1 = tf.sqrt(tf.reduce_mean(tf.square(centred_BV), -1, keepdims=True))
    return centred_BV / tf.maximum(deviation_B1, 1e-3)
