"""Which tokens are akin in meaning to some words, as the model's output matrix has it.

A logit is the product of a token's row in that matrix with the hidden state. So the tokens whose rows point
the same way as a word's are those that rise with it.
"""

from collections.abc import Sequence

import numpy as np

from gpt_keras import Transformer, identity
from gpt_keras.arrays import standardised

_SAMPLED_TOKENS = 4096  # Enough to find the main axis of the rows,
_POWER_STEPS = 20  # in this many steps of power iteration.


def along(model: Transformer, direction_D: np.ndarray) -> np.ndarray:
    """[V]: how far each token lies along a direction of the hidden state, in standard deviations."""
    matrix_VD = identity.values(model.merged_output_matrix())
    # Left in, frequency would make " the" and "," the closest kin of almost anything.
    frequency_D = _main_axis(matrix_VD[:: max(1, len(matrix_VD) // _SAMPLED_TOKENS)])
    return standardised(matrix_VD @ (direction_D - (direction_D @ frequency_D) * frequency_D))


def to_tokens(model: Transformer, ids: Sequence[int]) -> np.ndarray:
    """[V]: each token's kinship to these."""
    matrix_VD = identity.values(model.merged_output_matrix())
    return along(model, (matrix_VD[list(ids)] - matrix_VD.mean(0)).sum(0))


def _main_axis(rows_ND: np.ndarray) -> np.ndarray:
    """Rows differ most by how common their tokens are (Mu and Viswanath, arXiv 1702.01417)."""
    centred_ND = rows_ND - rows_ND.mean(0)
    axis_D = np.ones_like(centred_ND[0])
    for _ in range(_POWER_STEPS):
        axis_D = (centred_ND @ axis_D) @ centred_ND
        axis_D /= max(np.linalg.norm(axis_D), 1e-30)
    return axis_D
