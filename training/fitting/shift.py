"""Fit a control's shifts to examples with the model frozen, and calibrate their size."""

import functools

import numpy as np
import tensorflow as tf
from tqdm import trange

from gpt_keras import Transformer, ops
from gpt_keras.backends.xla import compiled
from training.fitting.examples import Examples

_ROWS = 4
_RATE = 0.02  # A step, in units of a layer's values.
_MEAN_KEPT, _SQUARE_KEPT = 0.9, 0.99  # Adam's two betas.
_KL_SCALE = 0.1
_CALIBRATED_KL = 0.22  # Nats a token on unsteered text. Tuned so that strength 1 is about live PPLM's.


def fit(model: Transformer, examples: Examples, steps: int, seed: int, progress: bool) -> np.ndarray:
    """Lower the examples' cross-entropy + `_KL_SCALE` · KL(p̃ ‖ p), by Adam with one scale for each layer."""
    size_L1 = _size_of_values(model, examples)
    batches = _shuffled_batches(len(examples.ids_NT), steps, seed)
    shifts_LD = np.zeros((model.config.layers, model.config.attention_width), np.float32)
    mean_LD, square_L1 = np.zeros_like(shifts_LD), np.zeros_like(size_L1)
    gradient = compiled(functools.partial(_gradient, model))
    for step in trange(steps, desc="training", disable=not progress):
        batch = [part[batches[step]] for part in examples]
        gradient_LD = gradient(shifts_LD, *batch).numpy()

        mean_LD = _MEAN_KEPT * mean_LD + (1 - _MEAN_KEPT) * gradient_LD
        square_L1 = _SQUARE_KEPT * square_L1 + (1 - _SQUARE_KEPT) * np.mean(gradient_LD**2, 1, keepdims=True)
        # Both averages start from 0, and so are too small at first.
        true_mean_LD = mean_LD / (1 - _MEAN_KEPT ** (step + 1))
        true_square_L1 = square_L1 / (1 - _SQUARE_KEPT ** (step + 1))

        rate = _RATE * (1 - step / steps)
        shifts_LD -= rate * size_L1 * true_mean_LD / np.sqrt(true_square_L1 + 1e-20)
    return shifts_LD


def _size_of_values(model: Transformer, examples: Examples) -> np.ndarray:
    """[L, 1]: the root mean square of each layer's values. The start token's are unusual, and left out."""
    _, memory = model.forward(examples.ids_NT[:_ROWS, :-1])
    return np.array([[np.sqrt(np.mean(values.numpy()[:, :, 1:] ** 2))] for values in memory.mem_v])


def _shuffled_batches(count: int, steps: int, seed: int) -> np.ndarray:
    """[steps, rows]: the examples' numbers, in a new order each time that they run out."""
    generator = np.random.default_rng(seed)
    rounds = [generator.permutation(count) for _ in range(steps * _ROWS // count + 1)]
    return np.concatenate(rounds)[: steps * _ROWS].reshape(steps, _ROWS)


def calibrate(model: Transformer, shifts_LD: np.ndarray, plain: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The shifts at strength 1, and the mean gain in each token's log-probability that they give."""
    effect = compiled(functools.partial(_effect, model))
    for _ in range(4):
        kl, _ = effect(shifts_LD, *plain)
        if not 0 < kl < np.inf:
            raise ValueError("training found no direction that moves this model")
        shifts_LD = shifts_LD * (_CALIBRATED_KL / float(kl)) ** 0.4  # The KL grows a little faster than x².
    _, gains_V = effect(shifts_LD, *plain)
    return shifts_LD, gains_V.numpy()


def _gradient(model: Transformer, shifts_LD: tf.Tensor, ids_BT: tf.Tensor, gate_BT: tf.Tensor) -> tf.Tensor:
    log_p_BTV = _log_probs(model, None, ids_BT, gate_BT)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(shifts_LD)
        log_q_BTV = _log_probs(model, shifts_LD, ids_BT, gate_BT)
        cross_entropy_BT = -tf.gather(log_q_BTV, ids_BT[:, 1:], batch_dims=2)
        loss = _mean(cross_entropy_BT + _KL_SCALE * ops.kl(log_q_BTV, log_p_BTV), gate_BT)
    return tape.gradient(loss, shifts_LD)


def _effect(
    model: Transformer, shifts_LD: tf.Tensor, ids_BT: tf.Tensor, gate_BT: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The mean KL divergence that the shifts cause, and each token's mean gain."""
    log_q_BTV = _log_probs(model, shifts_LD, ids_BT, gate_BT)
    log_p_BTV = _log_probs(model, None, ids_BT, gate_BT)
    kl = _mean(ops.kl(log_q_BTV, log_p_BTV), gate_BT)
    return kl, _mean(log_q_BTV - log_p_BTV, gate_BT[..., None])


def _log_probs(
    model: Transformer, shifts_LD: tf.Tensor | None, ids_BT: tf.Tensor, gate_BT: tf.Tensor
) -> tf.Tensor:
    gated = None if shifts_LD is None else [gate_BT[..., None] * shift_D for shift_D in tf.unstack(shifts_LD)]
    hidden_BTD, _ = model.forward(ids_BT[:, :-1], value_shifts=gated)
    return tf.nn.log_softmax(model.logits(hidden_BTD))


def _mean(x: tf.Tensor, gate: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x * gate, [0, 1]) / tf.reduce_sum(gate)
