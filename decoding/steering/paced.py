"""PPLM with one knob: a gradient on the memory finds the words that serve an attribute, and they are pushed.

This file has the gradient. `aims.py` and `tilting.py` turn what it finds into a push, which is paced: it
rests as the text shows the attribute. The constants were tuned as those of `tilting.py` were.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.method import Method, Outcome, Read
from decoding.engine.state import MethodState, Text
from decoding.engine.view import Pass, View
from decoding.steering import aims, entries, kinship, tilting
from decoding.steering.aims import Aim, Clues, Tally
from decoding.steering.losses import Loss, LossInputs, gradient_scale, step_of
from gpt_keras import Transformer, ops
from gpt_keras.backends.xla import after
from gpt_keras.memory import Layers

# The gradient step. Only values are perturbed: perturbing the keys too raised perplexity and not control.
_STEP = 0.17  # Its norm on one layer's values. A longer one blurs the memory of the prompt.
_FIRST_STEPS = 3  # A step follows each of this many first tokens,
_TOKENS_A_STEP = 3  # and then one token in this many.
_KEEP = 0.95  # The share of the perturbation that outlives a step.
# A list of words is scored on flattened logits, so that all of it pulls and not just its likeliest word,
_WORDS_TEMPERATURE = 3.0
_USED_PENALTY = 10.0  # and, if it is wanted, with the tokens that the text already has lowered by this much.

# What the perturbation does at one token is partly about grammar. In a sum over tokens that cancels.
_EFFECT_KEPT = 0.9  # The share of that sum that is left a token later.
_NEWEST_EFFECT = 2.0  # The newest effect counts this many times more.


class Inputs(NamedTuple):
    aims: tuple[Aim, ...]  # One for each loss.
    commonplace: kinship.Commonplace


class Notes(NamedTuple):
    effects: tuple[tf.Tensor, ...]  # For each group, [B, V]: the fading sum of its effects on the logits.
    tallies: tuple[Tally, ...]  # For each loss.
    prompt_kinship: tf.Tensor  # [B, V]


@dataclass(frozen=True)
class Paced(Method):
    """Each group of losses has a perturbed memory. Each loss has a push of its own, and the pushes add up."""

    losses: tuple[Loss, ...]
    horizon: int

    runs_beside_clean = True
    takes_gradients = True

    @property
    def groups(self) -> list[list[int]]:
        """The numbers of the losses on words, and of the others. In one memory, a bag would drown a head."""
        on_words = [number for number, loss in enumerate(self.losses) if loss.of_words]
        others = [number for number, loss in enumerate(self.losses) if not loss.of_words]
        return [group for group in (on_words, others) if group]

    @property
    def memory_copies(self) -> float:
        return 3 * len(self.groups) + (self.horizon > 0)

    @property
    def look_ahead(self) -> int:
        return self.horizon

    def start(self, model: Transformer, inputs: Inputs, text: Text, read: Read) -> MethodState:
        prompt_BV = kinship.to_prompt(model, inputs.commonplace, text)
        effects = tuple(tf.zeros_like(prompt_BV) for _ in self.groups)
        notes = Notes(effects, tuple(map(Tally.none, inputs.aims)), prompt_BV)
        return MethodState(tuple(text.copy_of_memory() for _ in self.groups), notes)

    def steer(self, inputs: Inputs, state: MethodState, view: View) -> Outcome:
        notes: Notes = state.notes
        loss_inputs = [aim.loss for aim in inputs.aims]
        values, stepped = self._step_if_due(loss_inputs, [memory.mem_v for memory in state.memories], view)
        # The token waits for the step, so that the step's reads are over when the memories are appended to.
        clean_BV = after(view.clean.logits, stepped)
        log_p_BV = tf.nn.log_softmax(clean_BV)

        effects, pushes = [], {}
        for group, perturbed, earlier_BV in zip(self.groups, view.beside, notes.effects, strict=True):
            effect_BV, raises_BV = _effect(earlier_BV, perturbed.logits, clean_BV)
            effects.append(effect_BV)
            clues = Clues(log_p_BV, raises_BV, notes.prompt_kinship)
            for number in group:
                tuning = tilting.WORDS if self.losses[number].of_words else tilting.OTHERS
                pushes[number] = aims.push(inputs.aims[number], notes.tallies[number], clues, tuning, view)

        logits_BV = clean_BV + tf.add_n([push.nats for push in pushes.values()])
        for aim, tally in zip(inputs.aims, notes.tallies, strict=True):
            if aim.entries:
                logits_BV = entries.finishing(aim.entries, tally.progress, logits_BV)

        def next_notes(token_B: tf.Tensor) -> Notes:
            tallies = tuple(pushes[number].tally(token_B) for number in sorted(pushes))
            return Notes(tuple(effects), tallies, notes.prompt_kinship)

        return Outcome(
            logits=logits_BV,
            memories=tuple(m._replace(mem_v=mem_v) for m, mem_v in zip(state.memories, values, strict=True)),
            entries=tuple(perturbed.entry for perturbed in view.beside),
            notes=next_notes,
        )

    def _step_if_due(
        self, inputs: Sequence[LossInputs], values: list[Layers], view: View
    ) -> tuple[list[Layers], tf.Tensor]:
        """Each group's values for the tokens to come, and a number that is ready when they are."""
        count_B = view.text.count
        due_B = view.writing & ((count_B < _FIRST_STEPS) | (count_B % _TOKENS_A_STEP == 0))

        def step() -> tuple[list[Layers], float]:
            pairs = zip(self.groups, view.beside, strict=True)
            pulls = [self._pull(inputs, group, perturbed, view) for group, perturbed in pairs]
            gradients = view.tape.gradient([perturbed.hidden for perturbed in view.beside], values, pulls)
            clean_values = [view.text.memory.mem_v] * len(values)

            def descend(old: tf.Tensor, clean: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
                return _descend(old, clean, tf.ensure_shape(gradient, old.shape), due_B)

            return tf.nest.map_structure(descend, values, clean_values, gradients), 1.0

        return tf.cond(tf.reduce_any(due_B), step, lambda: (values, 0.0))

    def _pull(self, inputs: Sequence[LossInputs], group: list[int], perturbed: Pass, view: View) -> tf.Tensor:
        """The group's gradient at the final hidden state. Scaled alike, attributes count by their weights."""
        hidden_BD, logits_BV = perturbed.hidden, perturbed.logits
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch([hidden_BD, logits_BV])
            true_step, losses = step_of(view, hidden_BD, logits_BV, self.horizon), []
            for number in group:
                loss, step = self.losses[number], true_step
                if loss.of_words:
                    step = step_of(view, hidden_BD, _flattened(logits_BV, view.used, inputs[number].weight))
                losses.append(loss(step, inputs[number]))

        pull_BD = tf.zeros_like(hidden_BD)
        for number, loss_B in zip(group, losses, strict=True):
            direct_BD, through_logits_BV = tape.gradient(loss_B, [hidden_BD, logits_BV])
            gradient_BD = tf.zeros_like(hidden_BD) if direct_BD is None else direct_BD
            if through_logits_BV is not None:
                gradient_BD += view.model.hidden_gradient(tf.convert_to_tensor(through_logits_BV))
            pull_BD += inputs[number].weight[:, None] * _unit(gradient_BD)
        return pull_BD * gradient_scale(view.model)


def _flattened(logits_BV: tf.Tensor, used_BV: tf.Tensor, weight_B: tf.Tensor) -> tf.Tensor:
    """The logits that a list of words is scored on."""
    return logits_BV / _WORDS_TEMPERATURE - tf.where(used_BV & (weight_B[:, None] > 0), _USED_PENALTY, 0.0)


@ops.fused
def _effect(earlier_BV: tf.Tensor, perturbed_BV: tf.Tensor, clean_BV: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The new sum of a perturbation's effects, and how much it raises each token.

    That is in standard deviations, so it is the same on a model that a step moves much or little.
    """
    newest_BV = perturbed_BV - clean_BV
    sum_BV = _EFFECT_KEPT * earlier_BV + newest_BV
    return sum_BV, kinship.standardised(sum_BV + _NEWEST_EFFECT * newest_BV)


@ops.fused
def _descend(values: tf.Tensor, clean: tf.Tensor, gradient: tf.Tensor, due_B: tf.Tensor) -> tf.Tensor:
    """One layer's values after earlier steps have faded and a normalised step is taken, in the rows due."""
    stepped = clean + _KEEP * (values - clean) - _STEP * _unit(gradient)
    return tf.where(due_B[:, None, None, None], stepped, values)


def _unit(x: tf.Tensor) -> tf.Tensor:
    """Each row scaled to a norm of 1, or left at 0."""
    return tf.math.l2_normalize(x, list(range(1, x.shape.rank)), 1e-30)
