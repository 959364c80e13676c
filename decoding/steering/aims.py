"""One attribute's part in a step of the default method: its push, and what it notes of the token drawn."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.view import View
from decoding.steering import entries, tilting
from decoding.steering.entries import Entries, Progress
from decoding.steering.losses import LossInputs
from decoding.steering.tilting import Tuning

_AN_ENTRY_SHOWS = 0.6  # At least, on the scale of `tilting.showing`: the last piece of a name says little.
_AVOIDED_ENTRY = 5.0  # The nats that the last piece of an entry to be avoided loses, beside its evidence.


class Aim(NamedTuple):
    """What the default method knows of an attribute."""

    loss: LossInputs  # For the gradient on the memory.
    kinship: tf.Tensor  # [V]: which tokens are akin to it, in standard deviations, or zeros if unknown.
    entries: Entries | tuple[()] = ()  # A bag's.


class Tally(NamedTuple):
    """What the text has had of an attribute."""

    shown: tf.Tensor  # [B]: a fading sum of `tilting.showing`, whether the tokens were pushed or not.
    progress: Progress | tuple[()]

    @classmethod
    def none(cls, aim: Aim) -> "Tally":
        return cls(tf.zeros_like(aim.loss.weight), Progress.none(aim.entries) if aim.entries else ())


class Clues(NamedTuple):
    """What a step knows about each token, [B, V]."""

    log_p: tf.Tensor  # On the clean memory.
    memory: tf.Tensor  # How much the perturbed memory raises it, in standard deviations.
    prompt: tf.Tensor  # Its kinship to the prompt, likewise.


class Push(NamedTuple):
    nats: tf.Tensor  # [B, V], to add to the logits.
    tally: Callable[[tf.Tensor], Tally]  # Gives the new tally, from the tokens that were drawn.


def push(aim: Aim, tally: Tally, clues: Clues, tuning: Tuning, view: View) -> Push:
    weight_B = aim.loss.weight
    force_B, away_B1 = view.strength * tf.abs(weight_B), weight_B[:, None] < 0
    # The memory was pulled in the direction that the weight's sign asks for. The kinship has to be turned.
    served_BV = tuning.memory * clues.memory + tuning.kinship * tf.sign(weight_B)[:, None] * aim.kinship
    evidence_BV = tilting.centred(served_BV + tuning.prompt * clues.prompt, clues.log_p)

    pace_B1 = tilting.pace(force_B, tally.shown, view.text.count, tuning)[:, None]
    raised_BV = pace_B1 * tilting.raised(evidence_BV, clues.log_p, view.used, tuning)
    # The text's own words are spared, so that it keeps to its prompt, unless they may be what is unwanted.
    lowered_BV = pace_B1 * tilting.lowered(evidence_BV, view.used & ~away_B1, tuning)
    if aim.entries:
        offered_BV = pace_B1 * entries.offered(aim.entries, tally.progress, view.used)
        # There is no one way to be off a subject, so away from a bag nothing is raised. Nor is there a rest.
        raised_BV = tf.where(away_B1, 0.0, tf.maximum(raised_BV, offered_BV))
        lowered_BV = tf.where(offered_BV > 0, 0.0, lowered_BV)
        avoided_BV = tilting.avoided(-tilting.centred(served_BV, clues.log_p), tuning)
        avoided_BV += _AVOIDED_ENTRY * entries.ending(aim.entries, tally.progress, view.used.shape[1])
        lowered_BV = tf.where(away_B1, tf.sqrt(force_B)[:, None] * avoided_BV, lowered_BV)

    def next_tally(token_B: tf.Tensor) -> Tally:
        shows_B = tilting.showing(tf.gather(evidence_BV, token_B, batch_dims=1), tuning)
        progress = tally.progress
        if aim.entries and progress:
            raised_B = tf.gather(raised_BV, token_B, batch_dims=1)
            progress, ended_B = entries.advanced(aim.entries, progress, token_B, raised_B)
            shows_B = tf.maximum(shows_B, tf.where(ended_B, _AN_ENTRY_SHOWS, 0.0))
        return Tally(tuning.remembered * tally.shown + shows_B, progress)

    return Push(tilting.without_heat(raised_BV - lowered_BV, clues.log_p), next_tally)
