"""PPLM with one knob: a gradient on the memory gives the direction, and a KL budget gives the distance.

The constants were tuned on gpt2, on prompts outside the evaluation protocol; see docs/steering.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.method import Method, Outcome, Read
from decoding.engine.state import MethodState, Text
from decoding.engine.token_step import add_pushes
from decoding.engine.view import Pass, View
from decoding.steering.losses import Loss, LossInputs, gradient_scale, step_of
from decoding.steering.tilting import tilted
from gpt_keras import Transformer, ops
from gpt_keras.backends.xla import after
from gpt_keras.memory import Layers

# The direction. Only values are perturbed: perturbing the keys too raised perplexity and not control.
_STEP = 0.25  # The norm of a gradient step on one layer's values.
_FIRST_STEPS = 3  # A step follows each of this many first tokens,
_TOKENS_A_STEP = 3  # and then one token in this many.
_KEEP = 0.95  # The share of the perturbation that outlives a step.
# A list of words is scored on flattened logits, so that all of it pulls and not just its likeliest word,
_WORDS_TEMPERATURE = 3.0
_USED_PENALTY = 10.0  # and with the tokens that the text already has lowered by this much.

# The distance. At strength 1, a token is drawn this many nats of KL divergence from the model's own choice.
_BUDGET = 1.25
# After a pushed token the budget shrinks, so that the model can finish its phrase, and then it recovers.
_REST = 0.2  # The budget is multiplied by exp(-_REST × the sum of the recent pushes).
_PUSH_FADE = 0.9  # The share of that sum that is left a token later.


@dataclass(frozen=True)
class Budgeted(Method):
    """Each group of losses has a perturbed memory and a budget, and the groups' pushes add up.

    Its notes are each group's fading sum of pushes.
    """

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

    def start(self, model: Transformer, inputs: Sequence[LossInputs], text: Text, read: Read) -> MethodState:
        memories = tuple(text.copy_of_memory() for _ in self.groups)
        return MethodState(memories, tuple(tf.zeros(text.count.shape) for _ in self.groups))

    def steer(self, inputs: Sequence[LossInputs], state: MethodState, view: View) -> Outcome:
        values, stepped = self._step_if_due(inputs, [memory.mem_v for memory in state.memories], view)
        # The token waits for the step, so that the step's reads are over when the memories are appended to.
        clean_BV = after(view.clean.logits, stepped)

        steered = []
        for group, perturbed, pushed_B in zip(self.groups, view.beside, state.notes, strict=True):
            largest_weight_B = tf.reduce_max([tf.abs(inputs[number].weight) for number in group], 0)
            budget_B = _BUDGET * (view.strength * largest_weight_B) * tf.exp(-_REST * pushed_B)
            # A head's largest gains go to rare, gushing words, so gains level off unless words are wanted.
            level_off = not self.losses[group[0]].of_words
            steered.append(tilted(clean_BV, perturbed.logits, view.used, budget_B, level_off))

        def faded_pushes(token_B: tf.Tensor) -> tuple[tf.Tensor, ...]:
            unsteered_B = filters.log_prob(view.clean.logits, token_B)
            pushes = [tf.nn.relu(filters.log_prob(logits_BV, token_B) - unsteered_B) for logits_BV in steered]
            return tuple(_PUSH_FADE * old + new for old, new in zip(state.notes, pushes, strict=True))

        return Outcome(
            logits=add_pushes(clean_BV, steered),
            memories=tuple(m._replace(mem_v=mem_v) for m, mem_v in zip(state.memories, values, strict=True)),
            entries=tuple(perturbed.entry for perturbed in view.beside),
            notes=faded_pushes,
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
            seen_BV = logits_BV
            if self.losses[group[0]].of_words:
                seen_BV = logits_BV / _WORDS_TEMPERATURE - _USED_PENALTY * tf.cast(view.used, tf.float32)
            step = step_of(view, hidden_BD, seen_BV, self.horizon)
            losses = [self.losses[number](step, inputs[number]) for number in group]

        pull_BD = tf.zeros_like(hidden_BD)
        for number, loss_B in zip(group, losses, strict=True):
            direct_BD, through_logits_BV = tape.gradient(loss_B, [hidden_BD, logits_BV])
            gradient_BD = tf.zeros_like(hidden_BD) if direct_BD is None else direct_BD
            if through_logits_BV is not None:
                gradient_BD += view.model.hidden_gradient(tf.convert_to_tensor(through_logits_BV))
            pull_BD += inputs[number].weight[:, None] * _unit(gradient_BD)
        return pull_BD * gradient_scale(view.model)


@ops.fused
def _descend(values: tf.Tensor, clean: tf.Tensor, gradient: tf.Tensor, due_B: tf.Tensor) -> tf.Tensor:
    """One layer's values after earlier steps have faded and a normalised step is taken, in the rows due."""
    stepped = clean + _KEEP * (values - clean) - _STEP * _unit(gradient)
    return tf.where(due_B[:, None, None, None], stepped, values)


def _unit(x: tf.Tensor) -> tf.Tensor:
    """Each row scaled to a norm of 1, or left at 0."""
    return tf.math.l2_normalize(x, list(range(1, x.shape.rank)), 1e-30)
