"""From evidence to a change of the logits. Every goal steers through this one function."""

from typing import Any, NamedTuple

import tensorflow as tf


class Tuning(NamedTuple):
    """How a kind of goal pushes at strength 1. Evidence is in the goal's own unit."""

    scale: Any  # The nats that a token gains for each unit of evidence.
    noise: Any  # Less evidence than this is ignored: most tokens have a little by chance.
    cap: Any  # More levels off at this, since the strongest evidence is for rare and gushing words.
    lowering: Any  # Evidence against a token counts by this share.
    enough: Any  # The push is halved once the text has shown this much evidence,
    remembered: Any  # of which this share still counts a token later. So the push rests, and comes back.
    reach: Any = 6.0
    rise: Any = 6.0
    unheat: Any = 0.0
    spare: Any = 0.0


def pace(tuning: Tuning, force_B: tf.Tensor, shown_B: tf.Tensor, count_B: tf.Tensor) -> tf.Tensor:
    """[B, 1]: the share of the full push that acts on the token after `count` new ones."""
    risen_B = tf.minimum((count_B + 1) / tuning.rise, 1.0)
    rested_B = 1 / (1 + tf.square(shown_B / tuning.enough))
    return (force_B * risen_B * rested_B)[:, None]


def clear(tuning: Tuning, evidence_BV: tf.Tensor) -> tf.Tensor:
    """The part of the evidence for each token that counts: from 0 to the cap."""
    return tuning.cap * tf.tanh(tf.nn.relu(evidence_BV - tuning.noise) / tuning.cap)


def push(tuning: Tuning, evidence_BV: tf.Tensor, logits_BV: tf.Tensor, used_BV: tf.Tensor) -> tf.Tensor:
    """The nats to add to each logit at full pace. A token without evidence gets none."""
    for_BV, against_BV = clear(tuning, evidence_BV), clear(tuning, -evidence_BV)
    likely_BV = logits_BV + for_BV
    is_plausible_BV = tf.sigmoid(2 * (tuning.reach + likely_BV - tf.reduce_max(likely_BV, -1, keepdims=True)))
    # A token that the text has gains nothing, so steering cannot feed a loop.
    gain_BV = tf.where(used_BV, 0.0, is_plausible_BV * for_BV)
    against_BV *= tf.where(used_BV, 1 - tuning.spare, 1.0)
    out = tuning.scale * (gain_BV - tuning.lowering * against_BV)
    log_p = tf.nn.log_softmax(logits_BV)
    p = tf.exp(log_p)
    c = log_p - tf.reduce_sum(p * log_p, -1, keepdims=True)
    slope = tf.minimum(tf.reduce_sum(p * c * out, -1) / (tf.reduce_sum(p * c * c, -1) + 1e-3), 0.0)
    return out - tuning.unheat * slope[:, None] * c
