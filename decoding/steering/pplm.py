"""Plug and Play Language Models (Dathathri et al., 2020), as the authors' script runs it.

The perturbed memory is carried to the next token, so changes build up; p comes from the clean one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from decoding.engine.method import Method, Outcome, Read
from decoding.engine.state import MethodState, Text
from decoding.engine.view import View
from decoding.settings import Settings
from decoding.steering.losses import Loss, LossInputs, gradient_scale, step_of
from gpt_keras import Memory, Transformer, ops
from gpt_keras.memory import Layers


class Knobs(NamedTuple):
    """The authors' settings, under their names. Inside the step each has a value for each row."""

    stepsize: tf.Tensor
    num_iterations: tf.Tensor
    gamma: tf.Tensor
    kl_scale: tf.Tensor
    gm_scale: tf.Tensor
    window_length: tf.Tensor
    decay: tf.Tensor
    window_is_newest: tf.Tensor

    @classmethod
    def of(cls, settings: Settings) -> "Knobs":
        return cls(
            stepsize=tf.constant(float(settings.knob("stepsize"))),
            num_iterations=tf.constant(int(settings.knob("num_iterations"))),
            gamma=tf.constant(float(settings.knob("gamma"))),
            kl_scale=tf.constant(float(settings.knob("kl_scale"))),
            gm_scale=tf.constant(float(settings.knob("gm_scale"))),
            window_length=tf.constant(int(settings.knob("window_length"))),
            decay=tf.constant(bool(settings.knob("decay"))),
            window_is_newest=tf.constant(settings.knob("window") == "newest"),
        )


Inputs = tuple[Knobs, Sequence[LossInputs]]


@dataclass(frozen=True)
class Published(Method):
    """All attributes share one perturbed memory. Its notes are each layer's gradient norm: [B, L]."""

    losses: tuple[Loss, ...]
    horizon: int

    takes_gradients = True

    @property
    def memory_copies(self) -> float:
        return 6

    @property
    def look_ahead(self) -> int:
        return self.horizon

    def start(self, model: Transformer, inputs: Inputs, text: Text, read: Read) -> MethodState:
        norms_BL = tf.zeros([text.tokens.shape[0], model.config.layers])
        return MethodState((text.copy_of_memory(),), norms_BL)

    def steer(self, inputs: Inputs, state: MethodState, view: View) -> Outcome:
        knobs, _ = inputs
        memory, norms_BL = self._perturb(inputs, state, view)
        (perturbed,) = view.run([memory])
        # The fusion is p̃^gm · p^(1 − gm). Temperature applies to p̃ alone, so p's share undoes the draw's.
        gm_B1 = knobs.gm_scale[:, None]
        temperature_B1 = tf.where(view.settings.temperature > 0, view.settings.temperature, 1.0)[:, None]
        logits_BV = gm_B1 * perturbed.logits + (1 - gm_B1) * temperature_B1 * view.clean.logits
        return Outcome(logits_BV, (memory,), (perturbed.entry,), notes=lambda token_B: norms_BL)

    def objective(self, inputs: Inputs, memory: Memory, view: View) -> tf.Tensor:
        """The weighted attribute losses + kl_scale · KL(p̃ ‖ p), a value for each row."""
        knobs, loss_inputs = inputs
        (perturbed,) = view.run([memory])
        # As published, a head's gradient arrives through the look-ahead alone, if there is one.
        step = step_of(view, perturbed.hidden, perturbed.logits, self.horizon, detach_newest=self.horizon > 0)
        weighted = [own.weight * loss(step, own) for loss, own in zip(self.losses, loss_inputs, strict=True)]
        kl_B = ops.kl(step.log_probs, tf.nn.log_softmax(view.clean.logits))
        return knobs.kl_scale * kl_B + sum(weighted)

    def _perturb(self, inputs: Inputs, state: MethodState, view: View) -> tuple[Memory, tf.Tensor]:
        """The memory and the norms after each row's `num_iterations` gradient steps."""
        knobs, _ = inputs
        scale = gradient_scale(view.model)
        window_B1S1 = window(view.text.memory.lengths, view.text.slots, knobs)[:, None, :, None] / scale
        steers_B = view.writing & (view.text.count < view.settings.grad_length) & (knobs.stepsize > 0)
        iterations_B = tf.where(steers_B, knobs.num_iterations, 0)
        # As published, bags divide by the largest norm so far, and anything else by the present one.
        keeps_largest = all(loss.of_words for loss in self.losses)

        def iterate(
            done: tf.Tensor, memory: Memory, norms_BL: tf.Tensor
        ) -> tuple[tf.Tensor, Memory, tf.Tensor]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(memory.tensors)
                loss_B = self.objective(inputs, memory, view) * scale
            gradients = tape.gradient(loss_B, memory.tensors, unconnected_gradients="zero")
            goes_on_B1 = (done < iterations_B)[:, None]
            stepsize_B1 = tf.where(goes_on_B1, knobs.stepsize[:, None], 0.0)
            least_BL = norms_BL if keeps_largest else tf.zeros_like(norms_BL)
            memory, new_BL = _descend(memory, gradients, window_B1S1, least_BL, stepsize_B1, knobs.gamma)
            return done + 1, memory, tf.where(goes_on_B1, new_BL, norms_BL)

        most = tf.reduce_max(iterations_B)
        start = (0, state.memories[0], state.notes)
        _, memory, norms_BL = tf.while_loop(lambda done, *_: done < most, iterate, start)
        return memory, norms_BL


@ops.fused
def _descend(
    memory: Memory,
    gradients: tuple[Layers, Layers],
    window_B1S1: tf.Tensor,
    least_BL: tf.Tensor,
    stepsize_B1: tf.Tensor,
    gamma_B: tf.Tensor,
) -> tuple[Memory, tf.Tensor]:
    """The memory after one step, and each layer's gradient norm, which is taken to be `least` or more."""
    gradients = tf.nest.map_structure(lambda gradient: gradient * window_B1S1, gradients)
    key_squares, value_squares = tf.nest.map_structure(lambda g: tf.reduce_sum(g * g, [1, 2, 3]), gradients)
    present_BL = tf.sqrt(tf.stack(key_squares, 1) + tf.stack(value_squares, 1))
    norms_BL = tf.maximum(present_BL + 1e-15, least_BL)

    rates_BL = stepsize_B1 / tf.maximum(norms_BL ** gamma_B[:, None], 1e-30)
    rate_of_layer = tuple(tf.unstack(rates_BL[..., None, None, None], axis=1))
    mem_k, mem_v = tf.nest.map_structure(
        lambda x, rate, gradient: x - rate * gradient,
        memory.tensors,
        (rate_of_layer, rate_of_layer),
        gradients,
    )
    return Memory(mem_k, mem_v, memory.lengths), norms_BL


def window(lengths_B: tf.Tensor, slots: int, knobs: Knobs) -> tf.Tensor:
    """How much of the gradient each slot takes: [B, S]. A memory no longer than the window takes it whole."""
    size_B1, length_B1 = knobs.window_length[:, None], lengths_B[:, None]
    first_slot_B1 = tf.where(knobs.window_is_newest[:, None], length_B1 - size_B1, 0)
    place_BS = tf.range(slots) - first_slot_B1
    ramp_BS = tf.cast(place_BS + 1, tf.float32) / tf.cast(tf.maximum(size_B1, 1), tf.float32)
    share_BS = tf.where(knobs.decay[:, None], ramp_BS, 1.0)
    inside_BS = tf.where((place_BS >= 0) & (place_BS < size_B1), share_BS, 0.0)
    return tf.where((size_B1 > 0) & (length_B1 > size_B1), inside_BS, 1.0)
