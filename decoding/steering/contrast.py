"""Steering by description: the model reads the text after a description, and after its opposite.

The two readings give q and r. A token's contrast, log q − log r, says how much it speaks for the description,
as in classifier-free guidance (arXiv 2306.17806). Whatever the frame around both does to the text cancels.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.method import Method, Outcome, Read
from decoding.engine.state import MethodState, Text
from decoding.engine.view import Pass, View
from decoding.steering import pushing
from decoding.steering.pushing import Manner
from decoding.steering.tilting import centred
from gpt_keras import Transformer

# One step's contrast is partly about grammar. In a mean over steps that cancels, and the subject is left.
_NEWEST_SHARE = 0.5  # The newest step counts by this much, beside the mean.
# The mean is over this many first steps. Later the text itself tells r the subject, and the contrast fades.
_MEAN_STEPS = 50


class Preface(NamedTuple):
    """What a memory holds between the start token and the text."""

    ids: tf.Tensor  # Padded on the right.
    size: tf.Tensor


class Described(NamedTuple):
    """One description, as tensors."""

    toward: Preface
    away: Preface
    own_tokens: tf.Tensor  # [V]: whether a token is one of the description's own words.
    weight: tf.Tensor
    manner: Manner


class ContrastInputs(NamedTuple):
    descriptions: tuple[Described, ...]
    filler_tokens: tf.Tensor  # [V]: whether a token is a function word or a mark of punctuation.


class Notes(NamedTuple):
    """What is kept for each description."""

    mean_difference: tf.Tensor  # [B, D], between the hidden states that give q and r.
    steps: tf.Tensor  # Since the text was last read.
    shown: tf.Tensor  # How clearly the latest tokens have shown what is described: a fading sum.
    evidence: tf.Tensor  # How much the newest token spoke for the description, for ranking.


@dataclass(frozen=True)
class Contrast(Method):
    """Each description has two memories, one after the other, and its own notes. Their pushes add up."""

    descriptions: int
    preface_size: int
    ranks: bool

    runs_beside_clean = True

    @property
    def memory_copies(self) -> float:
        return 5 * self.descriptions  # Two memories, each as an input and an output, and one being read.

    @property
    def preface(self) -> int:
        return self.preface_size

    @property
    def ranked_goals(self) -> int:
        return self.descriptions if self.ranks else 0

    def start(self, model: Transformer, inputs: ContrastInputs, text: Text, read: Read) -> MethodState:
        prefaces = [preface for given in inputs.descriptions for preface in (given.toward, given.away)]
        memories = tuple(read(*_after_preface(preface, text)).memory for preface in prefaces)
        zeros_B = tf.zeros_like(text.count, tf.float32)
        # When the window slides, the text is under way and needs no fresh start.
        notes = [
            Notes(
                tf.zeros_like(text.hidden_sum),
                zeros_B,
                tf.where(text.count > 0, given.manner.enough, 0.0),
                zeros_B,
            )
            for given in inputs.descriptions
        ]
        return MethodState(memories, tuple(notes))

    def to_project(
        self, state: MethodState, clean_BD: tf.Tensor, beside: Sequence[tf.Tensor]
    ) -> list[tf.Tensor | None]:
        """Logits are linear in the hidden state, so one projection gives a contrast, and not two.

        The difference rides on the clean state, because 8-bit products are accurate only for usual states.
        """
        wanted: list[tf.Tensor | None] = []
        for notes, described_BD, opposite_BD in zip(state.notes, beside[::2], beside[1::2], strict=True):
            difference_BD = described_BD - opposite_BD
            wanted += [clean_BD + _new_mean(notes, difference_BD) + _NEWEST_SHARE * difference_BD, None]
        return wanted

    def steer(self, inputs: ContrastInputs, state: MethodState, view: View) -> Outcome:
        parts = zip(inputs.descriptions, state.notes, view.beside[::2], view.beside[1::2], strict=True)
        pushes, note_takers = zip(*(_steer_by_one(*part, view) for part in parts), strict=True)
        weights = [given.weight for given in inputs.descriptions]
        manners = [given.manner for given in inputs.descriptions]
        safeguards_BV = pushing.safeguards(weights, manners, inputs.filler_tokens, view)
        return Outcome(
            logits=view.clean.logits + sum(pushes) + safeguards_BV,
            memories=state.memories,
            entries=tuple(run.entry for run in view.beside),
            notes=lambda token_B: tuple(take_notes(token_B) for take_notes in note_takers),
            losses=tuple(-notes.evidence for notes in state.notes) if self.ranks else (),
        )


def _steer_by_one(
    given: Described, notes: Notes, described: Pass, opposite: Pass, view: View
) -> tuple[tf.Tensor, Callable[[tf.Tensor], Notes]]:
    """One description's push, and a function that gives its next notes once the tokens are drawn."""
    manner = given.manner
    contrast_BV = centred(described.logits - view.clean.logits, view.clean.logits)
    push_BV = pushing.push(contrast_BV, given.weight, manner, given.own_tokens, notes.shown, view)

    def next_notes(token_B: tf.Tensor) -> Notes:
        contrast_B = tf.gather(contrast_BV, token_B, batch_dims=1)
        was_used_B = tf.gather(view.used, token_B, batch_dims=1)
        return Notes(
            mean_difference=_new_mean(notes, described.hidden - opposite.hidden),
            steps=notes.steps + 1,
            shown=pushing.shown_after(notes.shown, tf.sign(given.weight) * contrast_B, manner),
            evidence=tf.where(was_used_B, 0.0, tf.clip_by_value(contrast_B, -manner.cap, manner.cap)),
        )

    return push_BV, next_notes


def _new_mean(notes: Notes, difference_BD: tf.Tensor) -> tf.Tensor:
    share_B = tf.where(notes.steps < _MEAN_STEPS, 1 / (notes.steps + 1), 0.0)
    return notes.mean_difference + share_B[:, None] * (difference_BD - notes.mean_difference)


def _after_preface(preface: Preface, text: Text) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's start token, preface and text, padded on the right, and how many tokens that makes."""
    sizes_B = preface.size + text.memory.lengths + 1
    # In `joined`, the preface's padding lies between it and the text. Positions past the preface skip it.
    joined_BN = tf.concat([text.tokens[:, :1], preface.ids, text.tokens[:, 1:]], 1)
    padding_B1 = preface.ids.shape[1] - preface.size[:, None]
    position_T = tf.range(tf.reduce_max(sizes_B))
    source_BT = position_T + tf.where(position_T > preface.size[:, None], padding_B1, 0)
    return tf.gather(joined_BN, source_BT, batch_dims=1), sizes_B
