"""A model's matrices in 8 bits.

Each row of a matrix, and each row of its input, is rounded to 8 bits. Rounded as they are, a few channels of
GPT-2 would take all the levels. So both are centred first, and each input channel's spread is shared evenly
between the input and the weights (SmoothQuant: Xiao et al., arXiv 2211.10438).

Axis letters: R rows, I inputs, O outputs.
"""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import identity, lora
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import Backend
from gpt_keras.model import Transformer

# Model-written. Inputs' centres and spreads are measured on it.
_CALIBRATION = """By the time the ferry reached the island, the rain had stopped. "Is that your house?" she \
asked, and he laughed: it was only the lighthouse.

Officials said on Tuesday that prices rose 3.4% in 2015, the largest increase for nearly a decade. \
Researchers at the university (who were not involved) believe the data may be wrong. To try it yourself, \
open the file, choose a new name and click Save. I really loved this game, but the ending was awful!"""
_QUIET = 0.5  # A channel that this short text leaves quiet may not stay so: all gain this much of the mean.
_CHUNK = 2**18  # Weights rounded at a time, so that no float32 copy of a whole matrix is made.


class Levels(NamedTuple):
    """A matrix as whole numbers from -127 to 127, with a scale for each row."""

    levels_OI: np.ndarray
    scale_O: np.ndarray


class RoundedMatrix(NamedTuple):
    """Stands for the matrix scale · levels · smoothing + mean, of which the mean row is exact."""

    rows: Levels
    smoothing_I: np.ndarray
    mean_I: np.ndarray | None  # Only the output matrix has rows with much in common.
    centre_I: np.ndarray  # The usual input,
    offset_O: np.ndarray  # and the exact output for it.


def matrices(model: Transformer) -> list[keras.Variable]:
    """Those that a pass multiplies by."""
    return [model.output_matrix, *(layer.kernel for layer in lora.projections(model))]


def round_matrices(model: Transformer) -> list[RoundedMatrix]:
    """In the order of `matrices`, with any low-rank updates merged in."""
    inputs = _measure_inputs(model)
    output_VD = identity.values(model.merged_output_matrix())
    rounded = [_round(output_VD, *inputs[None], output_VD.mean(0))]
    for layer in lora.projections(model):
        kernel_OI = layer.merged_kernel().numpy()
        rounded.append(_round(kernel_OI, *inputs[id(layer.kernel)]))
    return rounded


def round_rows(matrix_OI: np.ndarray, mean_I: Any = 0.0, smoothing_I: Any = 1.0) -> Levels:
    """Each row gets the scale at which its largest weight is level 127."""
    rounded = Levels(np.empty(matrix_OI.shape, np.int8), np.empty(len(matrix_OI), np.float32))
    for chunk in _chunks(matrix_OI):
        smooth = (matrix_OI[chunk] - mean_I) / smoothing_I
        rounded.scale_O[chunk] = np.abs(smooth).max(1) / 127 + 1e-20
        rounded.levels_OI[chunk] = np.rint(smooth / rounded.scale_O[chunk, None])
    return rounded


def _measure_inputs(model: Transformer) -> dict[int | None, tuple[np.ndarray, np.ndarray]]:
    """The centre and spread of each matrix's input channels, by its id. None is the output matrix."""
    found: dict[int | None, tuple[np.ndarray, np.ndarray]] = {}
    in_blocks = {id(layer.kernel) for layer in lora.projections(model)}

    class Measuring(Backend):
        def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
            usual_RI = np.asarray(x_RI, np.float32)[1:]  # The first position is unlike any other.
            found[id(weight_OI) if id(weight_OI) in in_blocks else None] = usual_RI.mean(0), usual_RI.std(0)
            return super().project(x_RI, weight_OI)

    ids = [model.tokenizer.start_id, *model.tokenizer.encode(_CALIBRATION)][: model.config.context]
    with using(Measuring()):
        model(tf.constant([ids]))
    return found


def _round(
    weight_OI: np.ndarray, centre_I: np.ndarray, spread_I: np.ndarray, mean_I: np.ndarray | None = None
) -> RoundedMatrix:
    """For inputs whose channels have this centre and spread."""
    common_I = 0.0 if mean_I is None else mean_I
    squares_I = sum(np.square(weight_OI[chunk] - common_I).sum(0) for chunk in _chunks(weight_OI))
    weight_spread_I = np.sqrt(squares_I / len(weight_OI)) + 1e-12
    input_spread_I = spread_I + _QUIET * spread_I.mean() + 1e-12
    # Scaling each input channel by this, and its weights by the inverse, gives both the same spread.
    smoothing_I = np.sqrt(weight_spread_I / input_spread_I)
    rows = round_rows(weight_OI, common_I, smoothing_I)
    return RoundedMatrix(rows, smoothing_I, mean_I, centre_I, weight_OI @ centre_I)


def _chunks(matrix_OI: np.ndarray) -> list[slice]:
    rows_at_once = max(1, _CHUNK // matrix_OI.shape[1])
    return [slice(first, first + rows_at_once) for first in range(0, len(matrix_OI), rows_at_once)]
