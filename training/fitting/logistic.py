"""Fitting a linear head: multinomial logistic regression with an L2 penalty.

It is written out because Keras imports scikit-learn and SciPy wherever they are installed, which would add
over a second and 70 MB to the start of every command.
"""

import numpy as np

_PENALTIES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
_STEPS = 300


def held_out(labels_N: np.ndarray, share: float, seed: int) -> np.ndarray:
    """A mask over about `share` of each class: at least one row of it, never all."""
    mask_N, rng = np.zeros(len(labels_N), bool), np.random.default_rng(seed)
    for label in np.unique(labels_N):
        rows = rng.permutation(np.flatnonzero(labels_N == label))
        mask_N[rows[: min(len(rows) - 1, max(1, round(share * len(rows))))]] = True
    return mask_N


def fit(features_ND: np.ndarray, labels_N: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The kernel [D, C] and bias [C]. The penalty is chosen on a fifth of these rows, not the dev set."""
    mean_D, scale_D = features_ND.mean(0), features_ND.std(0) + 1e-6
    x_ND = (features_ND - mean_D) / scale_D
    y_NC = np.eye(labels_N.max() + 1, dtype=np.float32)[labels_N]
    inner = held_out(labels_N, 0.2, seed)
    curvature = 0.5 * float(np.linalg.eigvalsh(x_ND.T @ x_ND / len(x_ND))[-1]) + 0.5

    def inner_loss(penalty: float) -> float:
        kernel_DC, bias_C = _descend(x_ND[~inner], y_NC[~inner], penalty, curvature)
        return -float((y_NC[inner] * np.log(_softmax(x_ND[inner] @ kernel_DC + bias_C) + 1e-9)).sum())

    kernel_DC, bias_C = _descend(x_ND, y_NC, min(_PENALTIES, key=inner_loss), curvature)
    kernel_DC /= scale_D[:, None]
    return kernel_DC, bias_C - mean_D @ kernel_DC


def _descend(
    x_ND: np.ndarray, y_NC: np.ndarray, penalty: float, curvature: float
) -> tuple[np.ndarray, np.ndarray]:
    """Nesterov's method, with the step that the loss's largest `curvature` allows."""
    x_ND = np.pad(x_ND, ((0, 0), (0, 1)), constant_values=1)
    weights = ahead = np.zeros((x_ND.shape[1], y_NC.shape[1]), np.float32)
    for step in range(_STEPS):
        gradient = x_ND.T @ (_softmax(x_ND @ ahead) - y_NC) / len(x_ND)
        gradient[:-1] += penalty * ahead[:-1]
        previous, weights = weights, ahead - gradient / (curvature + penalty)
        ahead = weights + step / (step + 3) * (weights - previous)
    return weights[:-1], weights[-1]


def _softmax(logits_NC: np.ndarray) -> np.ndarray:
    odds_NC = np.exp(logits_NC - logits_NC.max(1, keepdims=True))
    return odds_NC / odds_NC.sum(1, keepdims=True)
