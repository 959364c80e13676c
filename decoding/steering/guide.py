"""A goal as the decoding step uses it. The library and the exports call the same functions here.

Beside the clean reading of the text, the model makes one or two more for each goal: after a description and
after its opposite, or with shifted values. The difference between two readings' hidden states, taken through
the output matrix, is the evidence for each token.

These functions take NumPy arrays or tensors, with the rows as their first axis.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from decoding.steering import entries, push
from decoding.steering.entries import Entries
from decoding.steering.kinship import standardised
from decoding.steering.losses import Loss
from decoding.steering.push import Tuning
from gpt_keras.arrays import functions_for, softmax

# One step's difference is partly about grammar. In a mean over steps that cancels, and the meaning is left.
NEWEST_SHARE = 0.5  # The newest step counts by this much, beside the mean.
MEAN_STEPS = 50  # Later, the text itself tells every reading the subject, and their difference fades.


class Tables(NamedTuple):
    """A goal's numbers. In an export they may be tensors."""

    tuning: Tuning
    weight: Any
    in_deviations: Any  # Whether evidence is counted in standard deviations, since its size means nothing.
    prior_V: Any  # Evidence that is known beforehand.
    share_V: Any  # How much of its push each token gets.
    entries: Entries | tuple[()] = ()  # A bag's.


class State(NamedTuple):
    """What a row keeps for a goal from one token to the next."""

    mean_difference_BD: Any
    shown_B: Any  # A fading sum of the evidence of the tokens that were drawn.
    shifts_BLD: Any  # Added to the values that the goal's reading attends to.


class Context(NamedTuple):
    """What is known of each row before its next token."""

    logits_BV: Any  # The clean ones.
    in_window_BV: Any  # Whether the model has the token in view,
    in_text_BV: Any  # and whether the text has had it at all.
    recent_BM: Any  # The newest `entries.RECENT` ids, newest first, and -1 before the text,
    recent_pushes_BM: Any  # and how far steering raised each.
    count_B: Any  # New tokens so far, as a float.
    strength_B: Any


@dataclass(frozen=True, eq=False)
class Guide:
    tables: Tables
    shifts_LD: Any  # At the start: a control's, or zeros.
    prefaces: tuple[str, str] | None = None  # A description's two sentences. Else it has one reading.
    loss: Loss | None = None  # An attribute's, whose gradient moves the shifts,
    loss_inputs: tuple[tf.Tensor, ...] = ()  # and that function's further arguments.

    @property
    def readings(self) -> int:
        return 2 if self.prefaces else 1

    def start(self, width: int) -> State:
        """For one row."""
        return State(np.zeros((1, width), np.float32), np.zeros(1, np.float32), self.shifts_LD[None])


def compare(state: State, clean_BD: Any, own: list[Any], count_B: Any) -> tuple[State, Any]:
    """The state with this step's readings in its mean, and the hidden state whose logits `steer` needs.

    Logits are linear in the hidden state, so one product gives a difference, and not two. It rides on the
    clean state, because 8-bit products are accurate only for usual states.
    """
    difference_BD = own[0] - (own[1] if len(own) == 2 else clean_BD)
    share_B1 = functions_for(count_B).where(count_B < MEAN_STEPS, 1 / (count_B + 1), 0 * count_B)[:, None]
    mean_BD = state.mean_difference_BD + share_B1 * (difference_BD - state.mean_difference_BD)
    return state._replace(mean_difference_BD=mean_BD), clean_BD + mean_BD + NEWEST_SHARE * difference_BD


def steer(tables: Tables, shown_B: Any, compared_BV: Any, context: Context) -> tuple[Any, Any]:
    """What the goal adds to each logit, and how much each token would show the goal."""
    xp, tuning, logits_BV = functions_for(compared_BV), tables.tuning, context.logits_BV
    raised_BV = compared_BV - logits_BV
    evidence_BV = xp.cond(tables.in_deviations, lambda: standardised(raised_BV), lambda: raised_BV)
    evidence_BV = xp.sign(tables.weight) * (evidence_BV + tables.prior_V)
    # It is measured from the token that the model would draw by itself.
    evidence_BV -= xp.sum(softmax(logits_BV) * evidence_BV, -1, keepdims=True)
    evidence_BV = push.counted(tuning, evidence_BV)

    pace_B1 = push.pace(tuning, context.strength_B * xp.abs(tables.weight), shown_B, context.count_B)
    push_BV = pace_B1 * tables.share_V * push.push(tuning, evidence_BV, logits_BV, context.in_window_BV)
    if tables.entries:
        arguments = tables.entries, push_BV, pace_B1 * xp.sign(tables.weight), context
        push_BV = xp.compiled(entries.with_entries)(*arguments)
    return push_BV, evidence_BV


def after_token(state: State, remembered: Any, evidence_B: Any) -> State:
    """The state once a token with this evidence has been drawn."""
    for_goal_B = (evidence_B + abs(evidence_B)) / 2
    return state._replace(shown_B=remembered * state.shown_B + for_goal_B)
