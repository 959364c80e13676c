"""One decoding step's passes through the model, as a steering method uses them."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.arguments import Numbers
from decoding.engine.state import Plan, State, Steering
from decoding.steering import control
from decoding.steering.attribute import Step
from gpt_keras import Memory, Transformer


class Pass(NamedTuple):
    hidden: tf.Tensor  # [B, D]
    logits: tf.Tensor  # [B, V]
    new: Memory


class Stream(NamedTuple):
    """A perturbed memory's part in a step."""

    logits: tf.Tensor  # As this stream alone would steer them.
    memory: Memory  # H + ΔH,
    new: Memory  # and the newest token's entry for it.


class Steered(NamedTuple):
    """What a steering method returns."""

    logits: tf.Tensor
    streams: tuple[Stream, ...]
    norms: tf.Tensor | None = None  # As in `State`, if they have changed.


class View:
    """Runs each row's newest token on any memory. `clean` is that pass on the one that PPLM leaves alone.

    Where the plan asks for it, `beside` has the perturbed memories' passes, and `tape` their values' record.
    Learned controls act in every pass, so PPLM steers on from where they lead.
    """

    def __init__(
        self, model: Transformer, plan: Plan, state: State, steering: Steering, numbers: Numbers
    ) -> None:
        self.model, self.plan, self.state, self.steering = model, plan, state, steering
        self.numbers = numbers
        # Rows that are still being written all have this count.
        self.count = tf.reduce_max(state.count)
        self.strength = tf.where(self.count < numbers.grad_length, numbers.strength, 0.0)
        self.used = filters.repeats(state.tokens, state.memory.lengths, 1, model.config.vocab_size)
        self._shifts, self._taken_back = None, 0.0
        if steering.control:
            self._shifts, self._taken_back = control.now(
                steering.control, self.strength, self.count, self.used
            )
        others = state.steered if plan.beside_clean else ()
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as self.tape:
            self.tape.watch([memory.mem_v for memory in others])
            self.clean, *self.beside = self._run_together([state.memory, *others])

    def recent(self, n: int) -> tf.Tensor:
        slots_BN = tf.maximum(self.state.memory.lengths[:, None] - tf.range(n), 0)
        return tf.gather(self.state.tokens, slots_BN, batch_dims=1)

    def run(self, memory: Memory) -> Pass:
        return self._run_together([memory])[0]

    def _run_together(self, memories: Sequence[Memory]) -> list[Pass]:
        count = len(memories)
        hidden, new = self.model.forward(
            tf.tile(self.recent(1), [count, 1]), memories, value_shifts=self._shifts
        )
        whole = Pass(hidden[:, 0], self.model.logits(hidden[:, 0]), new)
        shares = zip(*(tf.split(x, count) for x in tf.nest.flatten(whole)), strict=True)
        passes = [tf.nest.pack_sequence_as(whole, share) for share in shares]
        return [run._replace(logits=run.logits - self._taken_back) for run in passes]

    def losses(
        self, run: Pass, current_BD: tf.Tensor, horizon: int, only: Sequence[int] | None = None
    ) -> list[tf.Tensor]:
        """The attributes' losses. A head's mean is of the clean past, `current_BD` and `horizon` steps."""

        def mean_hidden(step: Step) -> tf.Tensor:
            total_BD = (
                self.state.hidden_sum + current_BD + (self._look_ahead(step, horizon) if horizon else 0)
            )
            return total_BD / tf.cast(self.state.memory.lengths[:, None] + 1 + horizon, tf.float32)

        step = Step(run.hidden, run.logits, mean_hidden, self.recent)
        losses = [
            self.plan.losses[i](step, *self.steering.tensors[i]) for i in only or range(len(self.plan.losses))
        ]
        for loss_B in losses:
            if loss_B.shape != run.hidden.shape[:1]:
                raise ValueError(
                    f"an attribute's loss must give one value a row, got the shape {loss_B.shape}"
                )
        return losses

    def _look_ahead(self, step: Step, horizon: int) -> tf.Tensor:
        """The summed hidden states of steps on the clean memory, each fed the expected embedding."""
        expected_BD = self.model.expected_embedding(tf.exp(step.log_probs))
        memory = self.state.memory.append(self.clean.new)
        inputs_BTD = tf.repeat(expected_BD[:, None], horizon, 1)
        return tf.reduce_sum(self.model.forward(inputs_BTD, memory, value_shifts=self._shifts)[0], 1)


def gradient_scale(model: Transformer) -> float:
    """What to multiply a loss by, and divide its gradient by, so that float16 does not round it to zero."""
    return 128.0 if model.compute_dtype == "float16" else 1.0
