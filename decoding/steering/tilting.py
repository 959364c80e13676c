"""From the evidence that each token serves an attribute to a push on the model's own logits.

The push has a fixed price: a token gains so many nats for its evidence, and no more. Where no fitting word
is plausible, little happens, and where one is, it nearly always comes.

The constants were tuned on gpt2, on other prompts, bags and judges than those of the evaluation.
"""

from typing import NamedTuple

import tensorflow as tf

from gpt_keras import ops


class Tuning(NamedTuple):
    """How a kind of attribute pushes at strength 1."""

    # A token's evidence is a sum of three parts, each in standard deviations over the vocabulary:
    memory: float  # how much the perturbed memory raises it,
    kinship: float  # its kinship to the attribute,
    prompt: float  # and its kinship to the prompt, so that among fitting words those win that fit both.
    noise: float  # Less evidence than this is ignored,
    cap: float  # and more levels off at this.
    price: float  # The nats that a token gains for each unit of what is left.
    lowering: float  # Evidence against a token counts by this share.
    rise_tokens: int  # The push builds up over this many tokens, so that the prompt's own phrase can end.
    enough: float  # It is halved when the text has shown this much: see `showing`.
    remembered: float  # The share of what was shown that still counts a token later.


# A few plain words set a subject, and the model then keeps to it. So words get a hard push and a long rest.
WORDS = Tuning(
    memory=0.8,
    kinship=0.5,
    prompt=0.22,
    noise=1.5,
    cap=5.0,
    price=2.5,
    lowering=0.2,
    rise_tokens=6,
    enough=1.65,
    remembered=0.99,
)
# A tone has to be kept up, and its strongest evidence is for rare, gushing words. So it has a low cap.
OTHERS = Tuning(
    memory=1.4,
    kinship=0.25,
    prompt=0.3,
    noise=0.8,
    cap=3.0,
    price=1.4,
    lowering=0.5,
    rise_tokens=8,
    enough=6.0,
    remembered=0.95,
)

_MOST_LOWERED = 3.0  # Evidence against a token counts up to this.
_IMPLAUSIBLE = -11.0  # A token with this log-probability would break the sentence, and gains nothing.
_PLAUSIBLE = -9.0  # From this one on, it gains in full.


@ops.fused
def centred(x_BV: tf.Tensor, logits_BV: tf.Tensor) -> tf.Tensor:
    """With a mean of 0 under the distribution that the logits give."""
    return x_BV - tf.reduce_sum(tf.nn.softmax(logits_BV) * x_BV, -1, keepdims=True)


def showing(evidence_BV: tf.Tensor, tuning: Tuning) -> tf.Tensor:
    """How clearly each token would show the attribute, from 0 to 1."""
    return tf.tanh(tf.nn.relu(evidence_BV - tuning.noise) / tuning.cap)


@ops.fused
def raised(evidence_BV: tf.Tensor, log_p_BV: tf.Tensor, used_BV: tf.Tensor, tuning: Tuning) -> tf.Tensor:
    """The nats that each token gains. One that the text has gains none, so steering cannot feed a loop."""
    plausible_BV = tf.clip_by_value((log_p_BV - _IMPLAUSIBLE) / (_PLAUSIBLE - _IMPLAUSIBLE), 0.0, 1.0)
    return tf.where(used_BV, 0.0, tuning.price * tuning.cap * showing(evidence_BV, tuning) * plausible_BV)


@ops.fused
def lowered(evidence_BV: tf.Tensor, spared_BV: tf.Tensor, tuning: Tuning) -> tf.Tensor:
    """The nats that each token loses."""
    against_BV = tf.clip_by_value(-evidence_BV, 0.0, _MOST_LOWERED)
    return tf.where(spared_BV, 0.0, tuning.price * tuning.lowering * against_BV)


@ops.fused
def avoided(evidence_BV: tf.Tensor, tuning: Tuning) -> tf.Tensor:
    """The nats that each token loses for words to be kept away from. Those that the text has lose too."""
    # Lowering a token by mistake does less harm than raising one, so less evidence is enough.
    return tuning.price * tuning.cap * showing(evidence_BV, tuning._replace(noise=tuning.noise / 2))


def pace(force_B: tf.Tensor, shown_B: tf.Tensor, count_B: tf.Tensor, tuning: Tuning) -> tf.Tensor:
    """The share of the full push that acts now. `force` is strength times the size of the weight.

    It rests once the text has shown enough, and comes back as that is forgotten. More force raises both
    the price and what is enough, each by its root.
    """
    root_B = tf.sqrt(force_B)
    rested_B = 1 / (1 + tf.square(shown_B / (tuning.enough * root_B + 1e-6)))
    return root_B * rested_B * risen(count_B, tuning.rise_tokens)


def risen(count_B: tf.Tensor, tokens: tf.Tensor | int) -> tf.Tensor:
    """From nearly 0 at the first token to 1 after `tokens`."""
    return tf.minimum(tf.cast(count_B + 1, tf.float32) / tokens, 1.0)


@ops.fused
def without_heat(gain_BV: tf.Tensor, log_p_BV: tf.Tensor) -> tf.Tensor:
    """Gains favour rare tokens, which only raises the temperature. Take out their regression on log p."""
    p_BV = tf.exp(log_p_BV)
    centred_BV = log_p_BV - tf.reduce_sum(p_BV * log_p_BV, -1, keepdims=True)
    covariance_B = tf.reduce_sum(p_BV * centred_BV * gain_BV, -1)
    variance_B = tf.reduce_sum(p_BV * centred_BV * centred_BV, -1)
    slope_B = tf.minimum(covariance_B / (variance_B + 1e-3), 0.0)
    return gain_BV - slope_B[:, None] * centred_BV
