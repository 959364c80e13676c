"""From evidence to a change of the logits. Every goal steers through these functions."""

from typing import Any, NamedTuple

from gpt_keras.arrays import functions_for


class Tuning(NamedTuple):
    """How a kind of goal pushes at strength 1. Evidence is in the goal's own unit."""

    scale: Any  # The nats that a token gains for each unit of evidence.
    noise: Any  # Less evidence than this is ignored: most tokens have a little by chance.
    cap: Any  # More levels off at this, since the strongest evidence is for rare and gushing words.
    lowering: Any  # Evidence against a token counts by this share.
    reach: Any  # A token gains only within about so many nats of the likeliest. Others break the sentence.
    rise: Any  # The push grows over so many tokens: the prompt's phrase can end, and a cheap way in can come.
    enough: Any  # The push is halved once the text has shown this much evidence,
    remembered: Any  # of which this share still counts a token later. So the push rests, and comes back.


def counted(tuning: Tuning, evidence_BV: Any) -> Any:
    """The part of the evidence, for a token or against it, that lies between the noise and the cap."""
    xp = functions_for(evidence_BV)
    clear_BV = evidence_BV - xp.maximum(-tuning.noise, xp.minimum(evidence_BV, tuning.noise))
    return tuning.cap * xp.tanh(clear_BV / tuning.cap)


def push(tuning: Tuning, evidence_BV: Any, logits_BV: Any, used_BV: Any) -> Any:
    """The nats to add to each logit at full pace, for its counted evidence. A token without any gets none."""
    xp = functions_for(logits_BV)
    likely_BV = logits_BV + xp.maximum(evidence_BV, 0.0)
    plausible_BV = (1 + xp.tanh(tuning.reach + likely_BV - xp.max(likely_BV, -1, keepdims=True))) / 2
    # A token that the text has gains nothing, so steering cannot feed a loop.
    gaining_BV = plausible_BV * xp.cast(~used_BV, "float32")
    return tuning.scale * evidence_BV * xp.where(evidence_BV > 0, gaining_BV, tuning.lowering)


def pace(tuning: Tuning, force_B: Any, shown_B: Any, count_B: Any) -> Any:
    """[B, 1]: the share of the full push that acts on the token after `count` new ones."""
    xp = functions_for(count_B)
    risen_B = xp.sqrt(xp.minimum((count_B + 1) / tuning.rise, 1.0))
    return (force_B * risen_B * rest(tuning, shown_B))[:, None]


def rest(tuning: Tuning, shown: Any) -> Any:
    """From 1, while the text has shown nothing of the goal, down toward 0."""
    return 1 / (1 + (shown / tuning.enough) ** 2)
