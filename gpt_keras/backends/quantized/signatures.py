"""The functions that LiteRT's programs are converted from: the model's own layers, with rounded products.

Axis letters: R rows, I inputs, O outputs. The others are as in `gpt_keras.shapes`.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from gpt_keras.attention import Elsewhere
from gpt_keras.backends.active import using
from gpt_keras.backends.quantized.rounding import Rounded, RoundedMatrix, own_weights
from gpt_keras.backends.xla import Backend
from gpt_keras.config import Config
from gpt_keras.memory import Memory
from gpt_keras.model import Transformer

Tensors = dict[str, tf.Tensor]


class Signature(NamedTuple):
    """`function(weights, **inputs)`. Signatures that have the same function are converted only once."""

    function: Callable[..., Tensors]
    inputs: dict[str, tf.TensorSpec]
    weights: Any = ()  # Arrays and `Levels`, nested. They are inputs while it is converted, then constants.


def in_stages(config: Config, rounded: Rounded) -> dict[str, Signature]:
    """What `passes` runs. Each stage goes from one attention to the next, and the host attends in between.

    Inputs and outputs are flat, since LiteRT shares only flat arrays with NumPy.
    """
    twin = Transformer(replace(config, layers=2), stddev=0, dtype="float32")
    earlier, later = twin.blocks

    def up_to_attention(weights: Any, x_B1D: tf.Tensor, positions_B: tf.Tensor) -> Tensors:
        attention = Elsewhere(tf.zeros([1, 1, config.attention_width]))
        with _holding([later], [weights]):
            later(x_B1D, past=[attention], positions=tf.reshape(positions_B, [-1, 1]))
        return _flat(x_out=x_B1D, **dict(zip("qkv", attention.asked, strict=True)))

    def from_attention(weights: Any, x: tf.Tensor, read: tf.Tensor) -> tf.Tensor:
        attention = Elsewhere(tf.reshape(read, [-1, 1, config.attention_width]))
        with _holding([earlier], [weights]):
            return earlier(tf.reshape(x, [-1, 1, config.width]), past=[attention])[0]

    def first(weights: Any, ids: tf.Tensor, positions: tf.Tensor) -> Tensors:
        table, positions_SD, block = weights
        with keras.StatelessScope(_position_table(twin, positions_SD)):
            places_B1 = tf.cast(tf.reshape(positions, [-1, 1]), tf.int32)
            x_B1D = twin.embedding(_embedded(table, tf.reshape(ids, [-1, 1])), positions=places_B1)
        return up_to_attention(block, x_B1D, positions)

    def middle(weights: Any, x: tf.Tensor, read: tf.Tensor, positions: tf.Tensor) -> Tensors:
        return up_to_attention(weights[1], from_attention(weights[0], x, read), positions)

    def last(weights: Any, x: tf.Tensor, read: tf.Tensor) -> Tensors:
        x_B1D = from_attention(weights[0], x, read)
        with _holding([twin.ln_f], [weights[1]]):
            return _flat(x_out=twin.ln_f(x_B1D) if twin.ln_f else x_B1D)

    def logits(output: RoundedMatrix, hidden: tf.Tensor) -> Tensors:
        return _flat(logits=_product(tf.reshape(hidden, [-1, config.width]), output))

    blocks, table = rounded.blocks, (rounded.table_VD, rounded.table_scales_V)
    ids = {"ids": tf.TensorSpec([None], tf.int32)}
    return {
        "stage_0": Signature(first, ids | _floats("positions"), (table, rounded.positions_SD, blocks[0])),
        **{
            f"stage_{n}": Signature(middle, _floats("x read positions"), (blocks[n - 1], blocks[n]))
            for n in range(1, config.layers)
        },
        f"stage_{config.layers}": Signature(last, _floats("x read"), (blocks[-1], rounded.final_norm)),
        "logits": Signature(logits, _floats("hidden"), rounded.output),
        "attend": Signature(functools.partial(_attend, config), _floats("q k v q_places k_places")),
    }


def whole(config: Config, rounded: Rounded) -> dict[str, Signature]:
    """What an export has: the whole pass in one call, for any number of rows, tokens and slots."""
    twin, names = Transformer(config, stddev=0, dtype="float32"), range(2 * config.layers)

    def forward(weights: Any, **given: tf.Tensor) -> Tensors:
        positions_SD, layers = weights
        tensors = tuple(given[f"memory_{number}"] for number in names)
        memory = Memory(tensors[: config.layers], tensors[config.layers :], given["lengths"])
        shifts = tf.split(given["shifts"], config.layers, 1)
        with _holding([*twin.blocks, twin.ln_f], layers, _position_table(twin, positions_SD)):
            hidden_BTD, new = twin.forward(given["embeddings"], memory, value_shifts=shifts)
        return {"hidden": hidden_BTD, "entries": tf.stack([*new.mem_k, *new.mem_v])}

    memory = tf.TensorSpec([None, config.memory_heads, None, config.key_width])
    inputs = {f"memory_{number}": memory for number in names} | {
        "embeddings": tf.TensorSpec([None, None, config.width]),
        "lengths": tf.TensorSpec([None], tf.int32),
        "shifts": tf.TensorSpec([None, config.layers, config.attention_width]),
    }
    return {
        "forward": Signature(forward, inputs, (rounded.positions_SD, [*rounded.blocks, rounded.final_norm])),
        "embed": Signature(
            lambda table, ids: {"embeddings": _embedded(table, ids)},
            {"ids": tf.TensorSpec([None, None], tf.int32)},
            (rounded.table_VD, rounded.table_scales_V),
        ),
        "logits": Signature(
            lambda output, hidden: {"logits": _product(hidden, output)},
            {"hidden": tf.TensorSpec([None, config.width])},
            rounded.output,
        ),
    }


def _attend(config: Config, weights: Any, q_places: tf.Tensor, k_places: tf.Tensor, **qkv: tf.Tensor) -> Any:
    """For many new tokens of one text. A query sees the keys whose places are not after its own."""
    q_HTK, k_HSK, v_HSK = (tf.reshape(qkv[n], [config.memory_heads, -1, config.key_width]) for n in "qkv")
    unseen_TS = tf.minimum(tf.reshape(q_places, [-1, 1]) - k_places, 0) * 1e30
    scores_HTS = tf.matmul(q_HTK * config.key_width**-0.5, k_HSK, transpose_b=True)
    return _flat(read=tf.nn.softmax(scores_HTS + unseen_TS) @ v_HSK)


@contextmanager
def _holding(layers: Sequence[Any], weights: Sequence[Any], others: Sequence[Any] = ()) -> Iterator[None]:
    """Meanwhile each layer has these weights, and its products take the rounded matrices."""
    pairs = [
        pair
        for layer, own in zip(layers, weights, strict=True)
        for pair in zip(own_weights(layer), own, strict=True)
    ]
    matrices = {id(variable): value for variable, value in pairs if isinstance(value, RoundedMatrix)}

    class Products(Backend):
        def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
            return _product(x_RI, matrices[id(weight_OI)])

    small = [(variable, value) for variable, value in pairs if id(variable) not in matrices]
    with keras.StatelessScope([*small, *others]), using(Products()):
        yield


def _position_table(twin: Transformer, positions_SD: tf.Tensor | None) -> list[Any]:
    return [] if positions_SD is None else [(twin.embedding.positions, positions_SD)]


def _embedded(table: tuple[tf.Tensor, tf.Tensor], ids_BT: tf.Tensor) -> tf.Tensor:
    levels_BTD, scales_BT = (tf.gather(part, ids_BT) for part in table)
    return tf.cast(levels_BTD, tf.float32) * tf.expand_dims(scales_BT, -1)


def _product(x_RI: tf.Tensor, matrix: RoundedMatrix) -> tf.Tensor:
    """LiteRT rounds each row of a product's input by itself."""
    centred_RI = x_RI - matrix.centre_I
    smooth_RI = centred_RI * matrix.smoothing_I
    if matrix.turn_WW is not None:
        blocks = tf.reshape(smooth_RI, [-1, matrix.turn_WW.shape[0]])
        smooth_RI = tf.reshape(tf.matmul(blocks, matrix.turn_WW, transpose_b=True), [-1, x_RI.shape[1]])
    y_RO = tf.matmul(smooth_RI, matrix.rows, transpose_b=True) + matrix.offset_O
    if matrix.mean_I is not None:
        y_RO += tf.reduce_sum(centred_RI * matrix.mean_I, -1, keepdims=True)
    return y_RO


def _floats(names: str) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec([None]) for name in names.split()}


def _flat(**tensors: tf.Tensor) -> Tensors:
    return {name: tf.reshape(tensor, [-1]) for name, tensor in tensors.items()}
