"""From a perturbed model's logits to those that a token is drawn from, within a budget of KL divergence.

The constants were tuned on gpt2, on prompts outside the evaluation protocol.
"""

import tensorflow as tf

from gpt_keras import ops

# A gradient step hardly moves a small model. Its gains are scaled until the largest is this big,
_FULL_GAIN = 1.5
_MAX_SCALING = 100.0  # but by no more than this.
_NOISE = 0.3  # A smaller gain in log-probability than this is ignored.
_LEVEL = 0.7  # Gains that level off do so past this.
_SHORTLIST = 256  # Only this many likely tokens can gain.
_MAX_TILT = 5.0
_RUNGS = 33  # The KL divergence is measured at this many tilts.


@ops.fused
def tilted(
    clean_BV: tf.Tensor, perturbed_BV: tf.Tensor, used_BV: tf.Tensor, budget_B: tf.Tensor, level_off: bool
) -> tf.Tensor:
    """Logits of q ∝ p · exp(t · direction), with the tilt t at which KL(q ‖ p) meets the budget."""
    log_p_BV, log_perturbed_BV = tf.nn.log_softmax(clean_BV), tf.nn.log_softmax(perturbed_BV)
    size = min(_SHORTLIST, clean_BV.shape[-1])
    likeliest_BN, shortlist_BN = tf.math.top_k(tf.maximum(log_p_BV, log_perturbed_BV), size)

    gain_BV = _gains(log_p_BV, log_perturbed_BV, level_off)
    # A token that the text already has gains nothing, so steering cannot feed a loop.
    gain_BV = tf.where(used_BV | (log_perturbed_BV < likeliest_BN[:, -1:]), 0.0, gain_BV)
    direction_BV = without_heat(gain_BV, log_p_BV)

    log_p_BN = tf.nn.log_softmax(tf.gather(log_p_BV, shortlist_BN, batch_dims=1))
    tilt_B = _tilt_for(budget_B, log_p_BN, tf.gather(direction_BV, shortlist_BN, batch_dims=1))
    return clean_BV + tilt_B[:, None] * direction_BV


def _gains(log_p_BV: tf.Tensor, log_perturbed_BV: tf.Tensor, level_off: bool) -> tf.Tensor:
    """How much likelier the perturbation makes each token, where it clearly does."""
    gain_BV = log_perturbed_BV - log_p_BV
    share_of_full_B1 = tf.reduce_max(gain_BV, -1, keepdims=True) / _FULL_GAIN
    gain_BV /= tf.clip_by_value(share_of_full_B1, 1 / _MAX_SCALING, 1.0)
    gain_BV = tf.nn.relu(gain_BV - _NOISE)
    return tf.tanh(gain_BV / _LEVEL) if level_off else gain_BV


def without_heat(gain_BV: tf.Tensor, log_p_BV: tf.Tensor) -> tf.Tensor:
    """Gains favour rare tokens, which only raises the temperature. Take out their regression on log p."""
    p_BV = tf.exp(log_p_BV)
    centred_BV = log_p_BV - tf.reduce_sum(p_BV * log_p_BV, -1, keepdims=True)
    covariance_B = tf.reduce_sum(p_BV * centred_BV * gain_BV, -1)
    variance_B = tf.reduce_sum(p_BV * centred_BV * centred_BV, -1)
    slope_B = tf.minimum(covariance_B / (variance_B + 1e-3), 0.0)
    return gain_BV - slope_B[:, None] * centred_BV


def _tilt_for(budget_B: tf.Tensor, log_p_BN: tf.Tensor, direction_BN: tf.Tensor) -> tf.Tensor:
    """Measure the KL on a ladder of tilts, R, and interpolate between the rungs around the budget."""
    tilts_R = _MAX_TILT * tf.linspace(0.0, 1.0, _RUNGS) ** 2
    log_p_B1N = log_p_BN[:, None]
    log_q_BRN = tf.nn.log_softmax(log_p_B1N + tilts_R[:, None] * direction_BN[:, None])
    kl_BR = tf.nn.relu(ops.kl(log_q_BRN, log_p_B1N))
    # The share of each gap between rungs that the budget pays for: all of the lower ones, none of the higher.
    paid_BR = (budget_B[:, None] - kl_BR[:, :-1]) / tf.maximum(kl_BR[:, 1:] - kl_BR[:, :-1], 1e-9)
    return tf.reduce_sum(tf.clip_by_value(paid_BR, 0, 1) * (tilts_R[1:] - tilts_R[:-1]), -1)
