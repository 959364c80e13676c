"""From evidence to a change of the logits. Every goal steers through these functions."""

from typing import Any, NamedTuple

from gpt_keras.arrays import functions_for

REACH = 5.0  # A token gains only within about so many nats of the likeliest. Others would break the sentence.
RISE_TOKENS = 6  # The push builds up over so many tokens, so that the prompt's own phrase can end.


class Tuning(NamedTuple):
    """How a kind of goal pushes at strength 1. Evidence is in the goal's own unit."""

    scale: Any  # The nats that a token gains for each unit of evidence.
    noise: Any  # Less evidence than this is ignored: most tokens have a little by chance.
    cap: Any  # More levels off at this, since the strongest evidence is for rare and gushing words.
    lowering: Any  # Evidence against a token counts by this share.
    enough: Any  # The push is halved once the text has shown this much evidence,
    remembered: Any  # of which this share still counts a token later. So the push rests, and comes back.
    avoids: Any = 0.0  # 1 for leaving a subject: that starts at once, and lowers the text's own words too.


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
    plausible_BV = (1 + xp.tanh(REACH + likely_BV - xp.max(likely_BV, -1, keepdims=True))) / 2
    gain_BV, loss_BV = plausible_BV * for_BV, tuning.lowering * against_BV
    # A token that the text has gains nothing, so steering cannot feed a loop. Nor does it lose, so that the
    # text keeps its people and things.
    return tuning.scale * xp.where(used_BV, -tuning.avoids * loss_BV, gain_BV - loss_BV)


def pace(tuning: Tuning, force_B: Any, shown_B: Any, count_B: Any) -> Any:
    """[B, 1]: the share of the full push that acts on the token after `count` new ones."""
    risen_B = functions_for(count_B).minimum((count_B + 1) / RISE_TOKENS + tuning.avoids, 1.0)
    return (force_B * risen_B * rest(tuning, shown_B))[:, None]


def rest(tuning: Tuning, shown: Any) -> Any:
    """From 1, while the text has shown nothing of the goal, down toward 0."""
    return 1 / (1 + (shown / tuning.enough) ** 2)
