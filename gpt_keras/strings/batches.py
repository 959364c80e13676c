"""The forms in which ids and their padding mask arrive, and the training batches that are made of them."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from gpt_keras.layers import input_error

_SHORTEST_COMPILED_ROW = 16


def is_pair(inputs: Any) -> bool:
    """Whether it is two arrays that could be ids and their mask."""
    is_two = isinstance(inputs, tuple | list) and len(inputs) == 2
    return is_two and all(len(getattr(part, "shape", ())) >= 2 for part in inputs)


def ids_and_mask(inputs: Any, padding_mask: Any = None) -> tuple[Any, Any]:
    """From a dict, a pair, or ids whose mask, if any, is given apart."""
    if isinstance(inputs, Mapping):
        if "token_ids" not in inputs or set(inputs) - {"token_ids", "padding_mask"}:
            raise input_error(
                f'the keys must be "token_ids" and, if wanted, "padding_mask", got {list(inputs)}'
            )
        ids, own_mask = inputs["token_ids"], inputs.get("padding_mask")
    else:
        ids, own_mask = inputs if is_pair(inputs) else (inputs, None)
    if getattr(ids, "dtype", None) is tf.string or (
        keras.backend.is_keras_tensor(ids) and ids.dtype == "string"
    ):
        raise input_error("the model reads token ids; for strings, call model(model.tokenizer(texts))")
    if own_mask is not None and padding_mask is not None:
        raise input_error("padding_mask was given twice: with the ids, and as an argument")
    return ids, padding_mask if own_mask is None else own_mask


def without_padding(ids_BT: Any, mask_BT: Any) -> tf.RaggedTensor:
    """Each row's real ids, wherever its padding was."""
    if isinstance(ids_BT, tf.RaggedTensor) and mask_BT is None:
        return tf.cast(ids_BT, tf.int32).with_row_splits_dtype(tf.int64)
    ids_BT = tf.cast(ids_BT, tf.int32)
    if ids_BT.shape.rank not in (2, None):
        raise ValueError(f"token ids must have the shape [batch, length], got {ids_BT.shape}; batch them")
    ids_BT = tf.ensure_shape(ids_BT, [None, None])
    mask_BT = tf.ones_like(ids_BT) if mask_BT is None else tf.cast(mask_BT, tf.int32)
    if not ids_BT.shape.is_compatible_with(mask_BT.shape):
        raise ValueError(f"padding_mask must have the ids' shape {ids_BT.shape}, got {mask_BT.shape}")
    message = "a padding mask holds only 0 and 1; to train on targets of your own, give compile a loss"
    is_mask = tf.reduce_all((mask_BT == 0) | (mask_BT == 1))
    if tf.executing_eagerly() and not is_mask:
        raise ValueError(message)
    with tf.control_dependencies([tf.debugging.Assert(is_mask, [message])]):
        real_BT = tf.ensure_shape(mask_BT == 1, ids_BT.shape)
    return tf.RaggedTensor.from_row_lengths(
        ids_BT[real_BT], tf.math.count_nonzero(real_BT, 1), validate=False
    )


def in_pieces(rows: tf.RaggedTensor, context: int) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """The rows, cut into the fewest even pieces that fit the context, and the row that each of the P is from.

    A piece opens with the last token of the one before, so every token is predicted once.
    """
    lengths_B = rows.row_lengths()
    counts_B = tf.maximum((lengths_B - 2) // context + 1, 1)
    numbered = tf.ragged.range(counts_B)
    row_P, number_P = numbered.value_rowids(), numbered.values
    length_P, count_P, offset_P = (tf.gather(x_B, row_P) for x_B in (lengths_B, counts_B, rows.row_starts()))
    start_P = number_P * (length_P - 1) // count_P
    end_P = (number_P + 1) * (length_P - 1) // count_P + 1
    return tf.gather(rows.values, tf.ragged.range(offset_P + start_P, offset_P + end_P)), row_P


def next_token_batch(rows: tf.RaggedTensor, context: int, few_shapes: bool) -> tuple[tf.Tensor, ...]:
    """Inputs, targets and weights, each [B, T]. The rows must fit the context.

    Padding goes on the right, where no real token attends to it, so the model needs no mask.
    With `few_shapes`, T is a power of two: XLA compiles a program for each shape.
    """
    targets_B = rows.row_lengths() - 1
    steps = tf.maximum(tf.reduce_max(targets_B), 1)
    if few_shapes:
        powers = tf.constant([_SHORTEST_COMPILED_ROW << doublings for doublings in range(32)], tf.int64)
        steps = tf.reduce_min(powers[powers >= steps])
    steps = tf.minimum(steps, context)
    ids_BS = tf.ensure_shape(rows.to_tensor(shape=tf.stack([rows.nrows(), steps + 1])), [None, None])
    return ids_BS[:, :-1], ids_BS[:, 1:], tf.cast(tf.range(steps) < targets_B[:, None], tf.float32)
