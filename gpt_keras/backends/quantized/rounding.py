"""A model's matrices in 8 or 4 bits, a layer at a time.

LiteRT rounds each row of a product's input to 8 bits. Rounded as they are, a few channels would take all the
levels. So inputs are centred first, and each input channel's spread is shared between the input and the
weights (SmoothQuant: Xiao et al., arXiv 2211.10438). That also spends a matrix's few levels on the channels
that matter (AWQ: Lin et al., arXiv 2306.00978). In 4 bits, each block of inputs and of weights is then turned
by a Hadamard matrix, which leaves the product as it is and evens out what is still loud (arXiv 2404.00456).

Axis letters: R rows, I inputs, O outputs, N blocks, W the weights of a block.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from gpt_keras import identity
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import Backend, compiled
from gpt_keras.layers import Conv1D
from gpt_keras.model import Transformer

# Model-written. Inputs' centres and spreads are measured on it.
_CALIBRATION = Path(__file__).with_name("calibration.txt")
_MOST_TOKENS = 512
_QUIET = 0.5  # A channel that this short text leaves quiet may not stay so: all gain this much of the mean.
_CHUNK = 2**20  # Weights rounded at a time, so that no float32 copy of a whole matrix is made.
_BLOCK_SIZES = (64, 32)  # In 4 bits, the first that divides a row. A matrix that none fits gets 8 bits.
_TOP_LEVELS = (6.5, 7.0, 7.5, 8.0, 8.5, 9.0)  # Where a block's largest weight may fall, before it is clipped.

# Gives a layer's weights their values, for as long as it is entered.
Filling = Callable[[keras.Layer], AbstractContextManager[Any]]


@dataclass(frozen=True, eq=False)
class Levels:
    """A matrix as whole numbers: from -127 to 127 with a scale for each row, or else from -8 to 7, two to a
    byte, with a scale for each block."""

    shape: tuple[int, ...]
    levels: np.ndarray
    scales: np.ndarray

    @property
    def is_in_blocks(self) -> bool:
        return self.scales.ndim == 2


class RoundedMatrix(NamedTuple):
    """Stands for the matrix scales · levels · turn · smoothing + mean, of which the mean row is exact."""

    rows: Levels
    smoothing_I: np.ndarray
    turn_WW: np.ndarray | None
    mean_I: np.ndarray | None  # Only the output matrix has rows with much in common.
    centre_I: np.ndarray  # The usual input,
    offset_O: np.ndarray  # and the exact output for it.


class Rounded(NamedTuple):
    """A model's weights, with any low-rank updates merged in. A layer's are in the order of `own_weights`."""

    table_VD: np.ndarray  # The tokens' embeddings, as levels,
    table_scales_V: np.ndarray  # and a scale for each.
    positions_SD: np.ndarray | None
    blocks: list[list[RoundedMatrix | np.ndarray]]
    final_norm: list[np.ndarray]
    output: RoundedMatrix  # Always in 8 bits.


def own_weights(layer: keras.Layer | None) -> list[keras.Variable]:
    """Without LoRA's."""
    return [weight for weight in (layer.weights if layer else ()) if not weight.name.startswith("lora_")]


def round_model(model: Transformer, bits: int, filling: Filling = nullcontext) -> Rounded:
    """One pass over a short text shows each block its inputs, and the block is rounded there and then."""
    blocks: list[list[RoundedMatrix | np.ndarray]] = []

    def run_block(block: keras.Layer, x_BTD: tf.Tensor, **inputs: Any) -> Any:
        with filling(block), using(seen := _Watching()):
            result = block(x_BTD, **inputs)
            dense: list[Conv1D] = [block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj]
            matrices = {
                id(layer.kernel): _round(identity.values(layer.merged_kernel()), inputs_RI, bits)
                for layer, inputs_RI in zip(dense, seen.inputs, strict=True)
            }
            blocks.append([matrices.get(id(weight)) or weight.numpy() for weight in own_weights(block)])
        bar.update()
        return result

    ids = [model.tokenizer.start_id, *model.tokenizer.encode(_CALIBRATION.read_text("utf-8"))]
    ids = ids[: min(model.config.context, _MOST_TOKENS)]
    with tqdm(total=len(model.blocks), unit="layer", leave=False, delay=2, disable=None) as bar:
        hidden_TD = model.forward(tf.constant([ids]), run_block=run_block)[0][0].numpy()
    table = _in_8_bits(identity.values(model.embedding.merged_tokens()))
    output_VD, positions = identity.values(model.merged_output_matrix()), model.embedding.positions
    return Rounded(
        table.levels,
        table.scales,
        None if positions is None else positions.numpy(),
        blocks,
        [weight.numpy() for weight in own_weights(model.ln_f)],
        _round(output_VD, hidden_TD, 8, output_VD.mean(0)),
    )


class _Watching(Backend):
    """Keeps the inputs of each product."""

    def __init__(self) -> None:
        self.inputs: list[np.ndarray] = []

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        self.inputs.append(np.asarray(x_RI, np.float32))
        return super().project(x_RI, weight_OI)


def _round(weight_OI: np.ndarray, inputs_RI: np.ndarray, bits: int, mean_I: Any = None) -> RoundedMatrix:
    usual_RI = inputs_RI[1:]  # The first position is unlike any other.
    centre_I, spread_I = usual_RI.mean(0), usual_RI.std(0)
    common_I = np.float32(0) if mean_I is None else mean_I
    squares_I = sum(np.square(weight_OI[chunk] - common_I).sum(0) for chunk in _chunks(weight_OI))
    weight_spread_I = np.sqrt(squares_I / len(weight_OI)) + 1e-12
    input_spread_I = spread_I + _QUIET * spread_I.mean() + 1e-12
    # Scaling each input channel by this, and its weights by the inverse, gives both the same spread.
    smoothing_I = np.sqrt(weight_spread_I / input_spread_I)
    smoothing_I *= np.mean(weight_spread_I / smoothing_I)  # Weights of about 1 suit scales in float16.
    block_size = next((size for size in _BLOCK_SIZES if weight_OI.shape[1] % size == 0), None)
    if bits == 4 and block_size:
        turn_WW = _hadamard(block_size)
        rows = _in_4_bits(weight_OI, smoothing_I, turn_WW)
    else:
        turn_WW, rows = None, _in_8_bits(weight_OI, common_I, smoothing_I)
    return RoundedMatrix(rows, smoothing_I, turn_WW, mean_I, centre_I, weight_OI @ centre_I)


def _in_8_bits(matrix_OI: np.ndarray, mean_I: Any = 0.0, smoothing_I: Any = 1.0) -> Levels:
    """Each row gets the scale at which its largest weight is level 127."""
    levels_OI, scales_O = np.empty(matrix_OI.shape, np.int8), np.empty(len(matrix_OI), np.float32)
    for chunk in _chunks(matrix_OI):
        smooth_OI = (matrix_OI[chunk] - mean_I) / smoothing_I
        scales_O[chunk] = np.abs(smooth_OI).max(1) / 127 + 1e-20
        levels_OI[chunk] = np.rint(smooth_OI / scales_O[chunk, None])
    return Levels(matrix_OI.shape, levels_OI, scales_O)


@functools.cache
def _hadamard(size: int) -> np.ndarray:
    """It is its own inverse. The size is a power of two."""
    if size == 1:
        return np.ones((1, 1), np.float32)
    return np.kron(np.array([[1, 1], [1, -1]], np.float32) * 0.5**0.5, _hadamard(size // 2))


def _in_4_bits(matrix_OI: np.ndarray, smoothing_I: np.ndarray, turn_WW: np.ndarray) -> Levels:
    pairs, scales = [], []
    for chunk in _chunks(matrix_OI):
        smooth_NW = (matrix_OI[chunk] / smoothing_I).reshape(-1, len(turn_WW))
        levels_NW, scales_N = map(np.asarray, _best_levels(smooth_NW, turn_WW))
        nibbles = levels_NW.view(np.uint8).ravel()
        pairs.append(nibbles[::2] & 15 | nibbles[1::2] << 4)
        scales.append(scales_N.astype(np.float16))
    return Levels(matrix_OI.shape, np.concatenate(pairs), np.concatenate(scales).reshape(len(matrix_OI), -1))


@compiled
def _best_levels(weights_NW: tf.Tensor, turn_WW: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Of a few scales for each block, the one that loses least."""
    weights_NW @= turn_WW

    def levels(scales_N: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(tf.round(weights_NW / scales_N[..., None]), -8, 7)

    def error(scales_N: tf.Tensor) -> tf.Tensor:
        lost_NW = weights_NW - levels(scales_N) * scales_N[..., None]
        return tf.reduce_sum(tf.square(lost_NW), -1)

    largest_N = tf.maximum(tf.reduce_max(tf.abs(weights_NW), -1), 1e-3)
    tried = [_as_bfloat16(largest_N / top) for top in _TOP_LEVELS]
    best_N = tf.argmin(tf.stack([error(scales_N) for scales_N in tried], -1), -1)
    scales_N = tf.gather(tf.stack(tried, -1), best_N, batch_dims=1)
    return tf.cast(levels(scales_N), tf.int8), scales_N


def _as_bfloat16(x: tf.Tensor) -> tf.Tensor:
    """The file holds a block's scale in float16, but XNNPACK keeps only these bits of it."""
    return tf.bitcast(tf.bitcast(x, tf.uint32) & 0xFFFF0000, tf.float32)


def _chunks(matrix_OI: np.ndarray) -> list[slice]:
    rows_at_once = max(1, _CHUNK // matrix_OI.shape[1])
    return [slice(first, first + rows_at_once) for first in range(0, len(matrix_OI), rows_at_once)]
