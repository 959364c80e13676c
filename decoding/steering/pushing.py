"""From a description's contrast to a push on the model's own logits.

The constants were tuned on gpt2, on other prompts, subjects and judges than those of the evaluation.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.token_step import is_end
from decoding.engine.view import View
from decoding.steering.tilting import risen, without_heat
from gpt_keras import ops


class Manner(NamedTuple):
    """How a kind of description pushes. These are numbers for each row, so all kinds share one program."""

    scale: Any  # Of the whole push, at strength 1.
    noise: Any  # A smaller contrast than this is ignored.
    cap: Any  # A larger one levels off at this.
    reach: Any  # Tokens gain only within about this many nats of the likeliest.
    raising: Any  # How much of its contrast a token gains, if the text does not have it yet,
    lowering: Any  # how much of a contrast against it a token loses,
    lowering_used: Any  # and the same for a token that the text has.
    rise_tokens: Any  # The push builds up over this many tokens, so that the prompt's own phrase can end.
    enough: Any  # It is halved when the text has shown this much of what is described,
    remembered: Any  # of which this share still counts a token later.
    harping: Any  # While it rests, a token that the text has loses this share of its contrast.
    cooling: Any  # Pushing spreads the choice, so the model's own logits grow by this share.
    prompt_bonus: Any  # For taking up a word of the prompt again.


SUBJECT = Manner(
    scale=5.5,
    noise=0.2,
    cap=5.0,
    reach=7.0,
    raising=1.0,
    lowering=0.5,
    lowering_used=0.35,
    rise_tokens=7,
    enough=9.0,
    remembered=0.995,
    harping=1.5,
    cooling=0.2,
    prompt_bonus=1.5,
)
# A tone's largest contrasts go to rare, gushing words, so it has a low cap.
TONE = Manner(
    scale=8.5,
    noise=0.0,
    cap=1.0,
    reach=6.0,
    raising=1.0,
    lowering=0.5,
    lowering_used=0.35,
    rise_tokens=6,
    enough=8.0,
    remembered=0.95,
    harping=0.5,
    cooling=0.08,
    prompt_bonus=1.5,
)
# Lowering a subject's words is not enough to leave it, so tokens that speak against it are raised too.
AVOIDING = Manner(
    scale=5.0,
    noise=0.2,
    cap=5.0,
    reach=7.0,
    raising=1.0,
    lowering=1.0,
    lowering_used=1.0,
    rise_tokens=1,
    enough=16.0,
    remembered=0.95,
    harping=0.0,
    cooling=0.1,
    prompt_bonus=0.0,
)

_MOST_LOWERED = 3.0  # A contrast against a token counts up to this.
_OWN_WORDS = 0.6  # The description's own words gain this share, or the text would only name its subject.
_UNREMARKABLE = 0.3  # A drawn token shows what is described by as much as its contrast exceeds this.
_EASING = 2.5  # How gradually the push rests around `Manner.enough`.
_PROMPT_TOKENS = 16  # The bonus is for this many of the prompt's last tokens,
_PROMPT_RISE_TOKENS = 10  # and builds up over this many.
_LOOP_TOKENS = 6  # A token that would repeat a run of this many
_LOOP_PENALTY = 10.0  # loses this much.


def push(
    contrast_BV: tf.Tensor,
    weight_B: tf.Tensor,
    manner: Manner,
    own_BV: tf.Tensor,
    shown_B: tf.Tensor,
    view: View,
) -> tf.Tensor:
    """What one description adds to the logits."""
    resting_B = tf.sigmoid((shown_B - manner.enough) / _EASING)
    force_B = view.strength * tf.abs(weight_B) * risen(view.text.count, manner.rise_tokens)
    # The end of the text says nothing about a subject, however the frame changes its chance.
    is_end_V = is_end(view.model, tf.range(contrast_BV.shape[1]))
    contrast_BV = tf.where(is_end_V, 0.0, tf.sign(weight_B)[:, None] * contrast_BV)
    manner_B1 = Manner._make(value_B[:, None] for value_B in manner)
    full_BV = _full_push(contrast_BV, view.clean.logits, view.used, own_BV, resting_B[:, None], manner_B1)
    return force_B[:, None] * full_BV


@ops.fused
def _full_push(
    contrast_BV: tf.Tensor,
    clean_BV: tf.Tensor,
    used_BV: tf.Tensor,
    own_BV: tf.Tensor,
    resting_B1: tf.Tensor,
    manner: Manner,
) -> tf.Tensor:
    log_p_BV = tf.nn.log_softmax(clean_BV)
    for_BV = manner.cap * tf.tanh(tf.nn.relu(contrast_BV - manner.noise) / manner.cap)
    against_BV = tf.minimum(tf.nn.relu(-contrast_BV - manner.noise), _MOST_LOWERED)

    # A token that the text already has gains nothing, so steering cannot feed a loop.
    share_BV = tf.where(used_BV, 0.0, tf.where(own_BV, _OWN_WORDS, 1.0))
    plausible_BV = _plausible(log_p_BV + tf.minimum(contrast_BV, manner.cap), manner.reach)
    raised_BV = manner.raising * share_BV * plausible_BV * for_BV
    lowered_BV = tf.where(used_BV, manner.lowering_used, manner.lowering) * against_BV
    active_BV = manner.scale * without_heat(raised_BV - lowered_BV, log_p_BV) + manner.cooling * log_p_BV

    harping_BV = tf.where(used_BV, manner.harping * for_BV, 0.0)
    return (1 - resting_B1) * active_BV - resting_B1 * harping_BV


def _plausible(logits_BV: tf.Tensor, reach_B1: tf.Tensor) -> tf.Tensor:
    """Near 1 for tokens that could come next, and near 0 for those that would break the sentence."""
    below_best_BV = tf.reduce_max(logits_BV, -1, keepdims=True) - logits_BV
    return tf.sigmoid(2 * (reach_B1 - below_best_BV))


def shown_after(shown_B: tf.Tensor, contrast_B: tf.Tensor, manner: Manner) -> tf.Tensor:
    """How clearly the text shows what is described, after a token with this contrast."""
    return manner.remembered * shown_B + tf.nn.relu(contrast_B - _UNREMARKABLE)


def safeguards(
    weights: Sequence[tf.Tensor], manners: Sequence[Manner], filler_BV: tf.Tensor, view: View
) -> tf.Tensor:
    """What keeps a pushed text to its prompt and out of loops. It is added once for all descriptions.

    `filler_BV` marks the tokens that say nothing about a prompt's subject.
    """
    shares = [tf.minimum(view.strength * tf.abs(weight_B), 1.0) for weight_B in weights]
    bonuses = [share_B * manner.prompt_bonus for share_B, manner in zip(shares, manners, strict=True)]
    bonus_B = tf.reduce_max(bonuses, 0) * risen(view.text.count, _PROMPT_RISE_TOKENS)
    penalty_B = tf.reduce_max(shares, 0) * _LOOP_PENALTY

    text, vocab_size = view.text, view.model.config.vocab_size
    loops_BV = filters.repeats(text.tokens, text.memory.lengths, _LOOP_TOKENS, vocab_size)
    # No bonus after the token that it followed before, or the text would echo its prompt word for word.
    echoes_BV = filters.repeats(text.tokens, text.memory.lengths, 2, vocab_size)
    bonus_BV = tf.where(_left_in_prompt(view) & ~filler_BV & ~echoes_BV, bonus_B[:, None], 0.0)
    return bonus_BV - tf.where(loops_BV, penalty_B[:, None], 0.0)


def _left_in_prompt(view: View) -> tf.Tensor:
    """[B, V]: the tokens near the prompt's end that the new text has not taken up yet."""
    text, vocab_size = view.text, view.model.config.vocab_size
    slot_S, newest_B1 = tf.range(text.slots + 1), text.memory.lengths[:, None]
    prompt_end_B1 = newest_B1 - text.count[:, None]
    in_prompt_BS = (slot_S > tf.maximum(prompt_end_B1 - _PROMPT_TOKENS, 0)) & (slot_S <= prompt_end_B1)
    is_new_BS = (slot_S > prompt_end_B1) & (slot_S <= newest_B1)
    in_prompt_BV = filters.tokens_among(text.tokens, in_prompt_BS, vocab_size)
    return in_prompt_BV & ~filters.tokens_among(text.tokens, is_new_BS, vocab_size)
