"""From evidence to a change of the logits. Every goal steers through this one function."""

from typing import Any, NamedTuple

from gpt_keras.arrays import functions_for, softmax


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


def pace(tuning: Tuning, force_B: Any, shown_B: Any, count_B: Any) -> Any:
    """[B, 1]: the share of the full push that acts on the token after `count` new ones."""
    risen_B = functions_for(count_B).minimum((count_B + 1) / tuning.rise, 1.0)
    return (force_B * risen_B / (1 + (shown_B / tuning.enough) ** 2))[:, None]


def counted(tuning: Tuning, evidence_BV: Any) -> Any:
    """The part of the evidence, for a token or against it, that lies between the noise and the cap."""
    xp = functions_for(evidence_BV)
    clear_BV = evidence_BV - xp.maximum(-tuning.noise, xp.minimum(evidence_BV, tuning.noise))
    return tuning.cap * xp.tanh(clear_BV / tuning.cap)


def push(tuning: Tuning, evidence_BV: Any, logits_BV: Any, used_BV: Any) -> Any:
    """The nats to add to each logit at full pace, for its counted evidence. A token without any gets none."""
    xp = functions_for(logits_BV)
    for_BV, against_BV = xp.maximum(evidence_BV, 0.0), xp.maximum(-evidence_BV, 0.0)
    likely_BV = logits_BV + for_BV
    is_plausible_BV = (1 + xp.tanh(tuning.reach + likely_BV - xp.max(likely_BV, -1, keepdims=True))) / 2
    # A token that the text has gains nothing, so steering cannot feed a loop.
    gain_BV = xp.where(used_BV, 0.0, is_plausible_BV * for_BV)
    against_BV *= xp.where(used_BV, 1 - tuning.spare, 1.0)
    out = tuning.scale * (gain_BV - tuning.lowering * against_BV)
    if not tuning.unheat:
        return out
    p = softmax(logits_BV)
    c = logits_BV - xp.sum(p * logits_BV, -1, keepdims=True)
    slope = xp.minimum(xp.sum(p * c * out, -1) / (xp.sum(p * c * c, -1) + 1e-3), 0.0)
    return out - tuning.unheat * slope[:, None] * c
