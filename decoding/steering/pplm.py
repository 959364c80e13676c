"""Plug and Play Language Models (Dathathri et al., 2020), as the authors' script runs it.

The perturbed memory is carried to the next token, so changes build up; p comes from the clean one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from decoding.settings import Settings
from decoding.steering.losses import LookAhead, Loss, Text, gradient_scale, step_of
from gpt_keras import Memory, Transformer, ops
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import FEW
from gpt_keras.memory import Layers
from gpt_keras.shapes import sizes


class Knobs(NamedTuple):
    """The authors' settings, under their names."""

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


class Clean(NamedTuple):
    """What the unperturbed model makes of each row's newest token."""

    text: Text
    memory: Memory  # With that token.
    logits_BV: tf.Tensor


class Published(NamedTuple):
    """A call's attributes, which share one perturbed memory."""

    losses: tuple[Loss, ...]
    horizon: int
    knobs: Knobs
    inputs: tuple[tuple[tf.Tensor, Sequence[tf.Tensor]], ...]  # Each loss's weight and further arguments.


def step(
    model: Transformer,
    losses: tuple[Loss, ...],
    horizon: int,
    knobs: Knobs,
    inputs: tuple,
    clean: Clean,
    memory: Memory,
    norms_BL: tf.Tensor,
    steers_B: tf.Tensor,
) -> tuple[tf.Tensor, Memory, tf.Tensor]:
    """The perturbed logits, the perturbed memory with the newest token, and each layer's gradient norm."""
    published = Published(losses, horizon, knobs, inputs)
    with using(FEW):
        memory, norms_BL = _perturb(model, published, clean, memory, norms_BL, steers_B)
        hidden_B1D, entry = model.forward(_newest(clean), memory)
        return model.logits(hidden_B1D[:, 0]), memory.append(entry), norms_BL


def objective(model: Transformer, published: Published, clean: Clean, memory: Memory) -> tf.Tensor:
    """The weighted attribute losses + kl_scale · KL(p̃ ‖ p), a value for each row."""
    hidden_BD = model.forward(_newest(clean), memory)[0][:, 0]
    ahead = LookAhead(model, clean.memory, published.horizon) if published.horizon else None
    # As published, a head's gradient arrives through the look-ahead alone, if there is one.
    perturbed = step_of(clean.text, hidden_BD, model.logits(hidden_BD), ahead, detach_newest=bool(ahead))
    pairs = zip(published.losses, published.inputs, strict=True)
    weighted = [weight * loss(perturbed, inputs) for loss, (weight, inputs) in pairs]
    kl_B = ops.kl(perturbed.log_probs, tf.nn.log_softmax(clean.logits_BV))
    return published.knobs.kl_scale * kl_B + sum(weighted)


def _perturb(
    model: Transformer,
    published: Published,
    clean: Clean,
    memory: Memory,
    norms_BL: tf.Tensor,
    steers_B: tf.Tensor,
) -> tuple[Memory, tf.Tensor]:
    """The memory and the norms after `num_iterations` gradient steps in the rows that are steered."""
    knobs, scale = published.knobs, gradient_scale(model)
    window_B1S1 = window(memory.lengths, sizes(memory.mem_k[0])[2], knobs)[:, None, :, None] / scale
    stepsize_B1 = tf.where(steers_B, knobs.stepsize, 0.0)[:, None]
    # As published, bags divide by the largest norm so far, and anything else by the present one.
    keeps_largest = all(loss.of_words for loss in published.losses)

    def iterate(done: tf.Tensor, memory: Memory, norms_BL: tf.Tensor) -> tuple[tf.Tensor, Memory, tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(memory.tensors)
            loss_B = objective(model, published, clean, memory) * scale
        gradients = tape.gradient(loss_B, memory.tensors, unconnected_gradients="zero")
        least_BL = norms_BL if keeps_largest else tf.zeros_like(norms_BL)
        moved, new_BL = _descend(memory, gradients, window_B1S1, least_BL, stepsize_B1, knobs.gamma)
        moved = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), moved, memory)
        return done + 1, moved, tf.where(steers_B[:, None], new_BL, norms_BL)

    iterations = tf.where(tf.reduce_any(stepsize_B1 > 0), knobs.num_iterations, 0)
    _, memory, norms_BL = tf.while_loop(lambda done, *_: done < iterations, iterate, (0, memory, norms_BL))
    return memory, norms_BL


def _descend(
    memory: Memory,
    gradients: tuple[Layers, Layers],
    window_B1S1: tf.Tensor,
    least_BL: tf.Tensor,
    stepsize_B1: tf.Tensor,
    gamma: tf.Tensor,
) -> tuple[Memory, tf.Tensor]:
    """The memory after one step, and each layer's gradient norm, which is taken to be `least` or more."""
    gradients = tf.nest.map_structure(lambda gradient: gradient * window_B1S1, gradients)
    key_squares, value_squares = tf.nest.map_structure(lambda g: tf.reduce_sum(g * g, [1, 2, 3]), gradients)
    present_BL = tf.sqrt(tf.stack(key_squares, 1) + tf.stack(value_squares, 1))
    norms_BL = tf.maximum(present_BL + 1e-15, least_BL)

    rates_BL = stepsize_B1 / tf.maximum(norms_BL**gamma, 1e-30)
    rate_of_layer = tuple(tf.unstack(rates_BL[..., None, None, None], len(memory.mem_k), axis=1))
    mem_k, mem_v = tf.nest.map_structure(
        lambda x, rate, gradient: x - rate * gradient,
        memory.tensors,
        (rate_of_layer, rate_of_layer),
        gradients,
    )
    return Memory(mem_k, mem_v, memory.lengths), norms_BL


def window(lengths_B: tf.Tensor, slots: int, knobs: Knobs) -> tf.Tensor:
    """How much of the gradient each slot takes: [B, S]. A memory no longer than the window takes it whole."""
    size, length_B1 = knobs.window_length, lengths_B[:, None]
    place_BS = tf.range(slots) - tf.where(knobs.window_is_newest, length_B1 - size, 0)
    ramp_BS = tf.cast(place_BS + 1, tf.float32) / tf.cast(tf.maximum(size, 1), tf.float32)
    inside_BS = tf.where((place_BS >= 0) & (place_BS < size), tf.where(knobs.decay, ramp_BS, 1.0), 0.0)
    return tf.where((size > 0) & (length_B1 > size), inside_BS, 1.0)


def _newest(clean: Clean) -> tf.Tensor:
    return tf.ensure_shape(clean.text.recent(1), [None, 1])
