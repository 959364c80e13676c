"""A goal as the decoding step uses it. The library and the exports call the same functions here.

Beside the clean reading of the text, the model makes one or two more for each goal: after a description and
after its opposite, or with shifted values. The difference between two readings' hidden states, taken through
the output matrix, is the evidence for each token.

These functions take NumPy arrays or tensors, with the rows as their first axis.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from decoding.steering import entries, push
from decoding.steering.entries import Entries
from decoding.steering.push import Tuning
from gpt_keras.arrays import functions_for, softmax, standardised
from gpt_keras.deferred import is_tensor, tf

if TYPE_CHECKING:
    from decoding.steering.losses import Loss

RANGE = 10.0  # A token that lies more nats below the likeliest is left alone. That spares most of the work.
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

    steps_B: Any  # How many tokens it has had a say in, as a float. In a structure, that is the free text.
    mean_difference_BD: Any
    shown_B: Any  # A fading sum of the evidence of the tokens that were drawn.
    shifts_BLD: Any  # Added to the values that the goal's reading attends to.
    is_written_BN: Any  # For each line of a bag's table, whether the text has had its entry.


class Context(NamedTuple):
    """What is known of each row before its next token."""

    logits_BV: Any  # The clean ones.
    in_window_BV: Any  # Whether the model has the token in view.
    recent_BM: Any  # The newest `entries.RECENT` ids, newest first, and -1 before the text,
    recent_pushes_BM: Any  # and how far steering raised each.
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

    def start(self, width: int, prompt_ids: Any) -> State:
        """For one row."""
        bag, zero_1 = self.tables.entries, np.zeros(1, np.float32)
        is_written_N = entries.written_in(bag, prompt_ids) if bag else np.zeros(0, bool)
        return State(
            zero_1, np.zeros((1, width), np.float32), zero_1, self.shifts_LD[None], is_written_N[None]
        )


def compare(state: State, clean_BD: Any, own: list[Any]) -> tuple[State, Any]:
    """The state with this step's readings in its mean, and the hidden state whose logits `steer` needs.

    One step's difference is partly about grammar. In a mean over steps that cancels, and the meaning is left.
    The newest step says what fits here, so it counts as much as the mean.

    Logits are linear in the hidden state, so one product gives a difference, and not two. It rides on the
    clean state, because 8-bit products are accurate only for usual states.
    """
    difference_BD = own[0] - (own[1] if len(own) == 2 else clean_BD)
    steps_B = state.steps_B
    share_B1 = functions_for(steps_B).where(steps_B < MEAN_STEPS, 1 / (steps_B + 1), 0 * steps_B)[:, None]
    mean_BD = state.mean_difference_BD + share_B1 * (difference_BD - state.mean_difference_BD)
    return state._replace(mean_difference_BD=mean_BD), clean_BD + mean_BD + difference_BD


def steer(tables: Tables, state: State, compared_BV: Any, context: Context) -> tuple[Any, Any]:
    """What the goal adds to each logit, and how much each token would show the goal."""
    xp, tuning, logits_BV = functions_for(compared_BV), tables.tuning, context.logits_BV
    # Only the few tokens that might be drawn get evidence. They are the axis N.
    ids_N = xp.flatnonzero(xp.any(logits_BV > xp.max(logits_BV, -1, keepdims=True) - RANGE, 0))
    logits_BN, used_BN = xp.columns(logits_BV, ids_N), xp.columns(context.in_window_BV, ids_N)
    raised_BN = xp.cond(
        tables.in_deviations,
        lambda: xp.columns(standardised(compared_BV - logits_BV), ids_N),
        lambda: xp.columns(compared_BV, ids_N) - logits_BN,
    )
    evidence_BN = xp.sign(tables.weight) * (raised_BN + xp.take(tables.prior_V, ids_N))
    # It is measured from the token that the model would draw by itself.
    evidence_BN -= xp.sum(softmax(logits_BN) * evidence_BN, -1, keepdims=True)
    evidence_BN = push.counted(tuning, evidence_BN)

    pace_B1 = push.pace(tuning, context.strength_B * xp.abs(tables.weight), state.shown_B, state.steps_B)
    push_BN = pace_B1 * xp.take(tables.share_V, ids_N) * push.push(tuning, evidence_BN, logits_BN, used_BN)
    push_BV, evidence_BV = (_in_columns(x_BN, ids_N, logits_BV) for x_BN in (push_BN, evidence_BN))
    if tables.entries:
        arguments = tables.entries, state.is_written_BN, push_BV, pace_B1 * xp.sign(tables.weight), context
        push_BV = xp.compiled(entries.with_entries)(*arguments)
    return push_BV, evidence_BV


def after_token(tables: Tables, state: State, evidence_B: Any, recent_BM: Any) -> State:
    """The state once a token with this evidence has been drawn. It is the first of `recent`."""
    if tables.entries:
        has_ended_BN = entries.ends_with(recent_BM, tables.entries.whole_NM)
        state = state._replace(is_written_BN=state.is_written_BN | has_ended_BN)
    for_goal_B = (evidence_B + abs(evidence_B)) / 2
    return state._replace(
        steps_B=state.steps_B + 1, shown_B=tables.tuning.remembered * state.shown_B + for_goal_B
    )


def _in_columns(values_BN: Any, ids_N: Any, like_BV: Any) -> Any:
    """[B, V]: these values at their ids, and 0 elsewhere."""
    if is_tensor(values_BN):
        spread_VB = tf.math.unsorted_segment_sum(tf.transpose(values_BN), ids_N, like_BV.shape[1])
        return tf.ensure_shape(tf.transpose(spread_VB), like_BV.shape)
    spread_BV = np.zeros(like_BV.shape, np.float32)
    spread_BV[:, ids_N] = values_BN
    return spread_BV
