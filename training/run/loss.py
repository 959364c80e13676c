"""The masked cross-entropy and its gradients, a chunk of tokens at a time.

A token's logits are as large as the vocabulary, and are needed for one moment. So each chunk's are made,
turned into its loss and gradients, and dropped. C counts a chunk's tokens; the other axes are as in
`gpt_keras.shapes`.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from gpt_keras.backends.xla import real_transpose
from training.run.products import product

_CHUNK = 256  # Tokens. With far fewer, the time would go to reading the output matrix again and again.


def summed(
    output_VD: tf.Tensor, hidden_BTD: tf.Tensor, targets_BT: tf.Tensor, mask_BT: tf.Tensor
) -> tf.Tensor:
    """The cross-entropy of the unmasked targets, in nats. `output` is the model's output matrix."""

    def add_chunk(loss: tf.Tensor, hidden_CD: tf.Tensor, targets_C: tf.Tensor, mask_C: tf.Tensor) -> Any:
        losses_C, _ = _cross_entropy(output_VD, hidden_CD, targets_C)
        return loss + tf.reduce_sum(losses_C * mask_C), losses_C

    loss, _ = _over_chunks(add_chunk, tf.zeros(()), hidden_BTD, targets_BT, mask_BT)
    return loss


def with_gradients(
    output_VD: tf.Tensor,
    output_DV: tf.Tensor | None,
    hidden_BTD: tf.Tensor,
    targets_BT: tf.Tensor,
    weights_BT: tf.Tensor,
    learning_rows: int,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The weighted loss, and its gradients for the hidden states and the output's last `learning_rows`.

    The products are taken in the output matrix's precision. 16 bits are only fast given its transpose too.
    """
    hidden_BTD = tf.cast(hidden_BTD, output_VD.dtype)
    tokens_V1 = tf.range(output_VD.shape[0])[:, None]
    frozen_rows = output_VD.shape[0] - learning_rows

    def add_chunk(sums: Any, hidden_CD: tf.Tensor, targets_C: tf.Tensor, weights_C: tf.Tensor) -> Any:
        loss, for_output = sums
        losses_C, probs_VC = _cross_entropy(output_VD, hidden_CD, targets_C)
        logit_gradient_VC = tf.where(tf.equal(tokens_V1, targets_C), probs_VC - 1, probs_VC) * weights_C
        loss += tf.reduce_sum(losses_C * weights_C)
        logit_gradient_VC = tf.cast(logit_gradient_VC, output_VD.dtype)
        for_output += product(logit_gradient_VC[frozen_rows:], hidden_CD)
        if output_DV is None:
            return (loss, for_output), tf.matmul(logit_gradient_VC, output_VD, transpose_a=True)
        return (loss, for_output), real_transpose(product(output_DV, logit_gradient_VC))

    zeros = tf.zeros(()), tf.zeros([learning_rows, output_VD.shape[1]])
    (loss, for_output), gradient_BTD = _over_chunks(add_chunk, zeros, hidden_BTD, targets_BT, weights_BT)
    return loss, gradient_BTD, for_output


def _cross_entropy(
    output_VD: tf.Tensor, hidden_CD: tf.Tensor, targets_C: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each target's loss, and every token's probability."""
    # The vocabulary comes first, since XLA on a CPU would repack the whole matrix if it stood on the right.
    logits_VC = product(output_VD, real_transpose(hidden_CD))
    top_C = tf.reduce_max(logits_VC, 0)
    log_sum_C = top_C + tf.math.log(tf.reduce_sum(tf.exp(logits_VC - top_C), 0))
    target_logits_C = tf.gather_nd(logits_VC, tf.stack([targets_C, tf.range(targets_C.shape[0])], 1))
    # XLA would score a target past the vocabulary as the last token, without a word.
    known_C = (targets_C >= 0) & (targets_C < output_VD.shape[0])
    return tf.where(known_C, log_sum_C - target_logits_C, np.nan), tf.exp(logits_VC - log_sum_C)


def _over_chunks(add_chunk: Callable[..., Any], sums: Any, *tensors_BT: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """Call `add_chunk(sums, *a chunk of each tensor)`, which gives new sums and something for each token.

    Returns the last sums, and what was given for the tokens as [B, T, ...].
    """
    rows, steps = tensors_BT[0].shape[:2]
    tokens = rows * steps
    count = math.ceil(tokens / _CHUNK)
    size = math.ceil(tokens / count)

    def in_chunks(x_BT: tf.Tensor) -> tf.Tensor:
        """The last chunk is filled up with zeros, which the mask's own zeros leave out."""
        rest = x_BT.shape[2:]
        filling = tf.zeros([count * size - tokens, *rest], x_BT.dtype)
        return tf.reshape(tf.concat([tf.reshape(x_BT, [tokens, *rest]), filling], 0), [count, size, *rest])

    chunks = [in_chunks(tf.convert_to_tensor(tensor)) for tensor in tensors_BT]

    def next_chunk(index: tf.Tensor, sums: Any, given: tf.TensorArray) -> Any:
        sums, for_tokens = add_chunk(sums, *(chunk[index] for chunk in chunks))
        return index + 1, sums, given.write(index, for_tokens)

    # A loop in the graph, since XLA would run an unrolled one's chunks side by side.
    first = (0, sums, tf.TensorArray(tf.float32, count))
    _, sums, given = tf.while_loop(lambda index, *_: index < count, next_chunk, first, parallel_iterations=1)
    for_tokens = given.stack()
    rest = for_tokens.shape[2:]
    return sums, tf.reshape(tf.reshape(for_tokens, [-1, *rest])[:tokens], [rows, steps, *rest])
