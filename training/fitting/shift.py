"""Fit a control's shifts to examples with the model frozen, and calibrate their size."""

import numpy as np
import tensorflow as tf
from tqdm import trange

from decoding.engine.programs import compiled
from gpt_keras import Transformer, ops
from training.fitting.examples import Examples

_ROWS = 4
_RATE = 0.02  # A step, in units of a layer's values.
_KL_SCALE = 0.1
_CALIBRATED_KL = 0.22  # Nats a token on unsteered text. Tuned so that strength 1 is about live PPLM's.


def fit(model: Transformer, examples: Examples, steps: int, seed: int, progress: bool) -> np.ndarray:
    """Lower the examples' cross-entropy + `_KL_SCALE` · KL(p̃ ‖ p), by Adam with one scale for each layer."""
    values = model.forward(examples.ids_NT[:_ROWS, :-1])[1].mem_v
    size_L1 = np.array([[np.sqrt(np.mean(v.numpy()[:, :, 1:] ** 2))] for v in values])
    generator, count = np.random.default_rng(seed), len(examples.ids_NT)
    order = np.concatenate([generator.permutation(count) for _ in range(steps * _ROWS // count + 1)])
    shifts_LD, mean_LD = np.zeros((2, model.config.layers, model.config.width), np.float32)
    square_L1 = np.zeros_like(size_L1)
    for step in trange(steps, desc="training", disable=not progress):
        rows = order[step * _ROWS :][:_ROWS]
        grad_LD = compiled(_gradient, model)(shifts_LD, *(part[rows] for part in examples)).numpy()
        mean_LD = 0.9 * mean_LD + 0.1 * grad_LD
        square_L1 = 0.99 * square_L1 + 0.01 * np.mean(grad_LD**2, 1, keepdims=True)
        unit_LD = mean_LD / (1 - 0.9 ** (step + 1)) / np.sqrt(square_L1 / (1 - 0.99 ** (step + 1)) + 1e-20)
        shifts_LD -= _RATE * (1 - step / steps) * size_L1 * unit_LD
    return shifts_LD


def calibrate(model: Transformer, shifts_LD: np.ndarray, plain: Examples) -> tuple[np.ndarray, np.ndarray]:
    """The shifts at strength 1, and the mean gain in each token's log-probability that they give."""
    for _ in range(4):
        kl, _ = compiled(_effect, model)(shifts_LD, *plain)
        if not 0 < kl < np.inf:
            raise ValueError("training found no direction that moves this model")
        shifts_LD = shifts_LD * (_CALIBRATED_KL / float(kl)) ** 0.4  # The KL grows a little faster than x².
    return shifts_LD, compiled(_effect, model)(shifts_LD, *plain)[1].numpy()


def _gradient(model: Transformer, shifts_LD: tf.Tensor, ids_BT: tf.Tensor, gate_BT: tf.Tensor) -> tf.Tensor:
    log_p_BTV = _log_probs(model, None, ids_BT, gate_BT)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(shifts_LD)
        log_q_BTV = _log_probs(model, shifts_LD, ids_BT, gate_BT)
        loss_BT = _KL_SCALE * ops.kl(log_q_BTV, log_p_BTV) - tf.gather(log_q_BTV, ids_BT[:, 1:], batch_dims=2)
        loss = _mean(loss_BT, gate_BT)
    return tape.gradient(loss, shifts_LD)


def _effect(
    model: Transformer, shifts_LD: tf.Tensor, ids_BT: tf.Tensor, gate_BT: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    log_q_BTV, log_p_BTV = (_log_probs(model, shifts, ids_BT, gate_BT) for shifts in (shifts_LD, None))
    return _mean(ops.kl(log_q_BTV, log_p_BTV), gate_BT), _mean(log_q_BTV - log_p_BTV, gate_BT[..., None])


def _log_probs(
    model: Transformer, shifts_LD: tf.Tensor | None, ids_BT: tf.Tensor, gate_BT: tf.Tensor
) -> tf.Tensor:
    gated = None if shifts_LD is None else [gate_BT[..., None] * shift_D for shift_D in tf.unstack(shifts_LD)]
    return tf.nn.log_softmax(model.logits(model.forward(ids_BT[:, :-1], value_shifts=gated)[0]))


def _mean(x: tf.Tensor, gate: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x * gate, [0, 1]) / tf.reduce_sum(gate)
