"""Plug and Play Language Models (Dathathri et al., 2020), as the authors' script runs it.

The perturbed memory is carried to the next token, so changes build up; p comes from a second, clean one.
"""

import tensorflow as tf

from decoding.engine.arguments import Numbers
from decoding.steering.topic import bag_loss
from decoding.steering.view import Steered, Stream, View, gradient_scale
from gpt_keras import Memory, ops
from gpt_keras.memory import Layers


def steer(view: View) -> Steered:
    """All attributes share one stream, whose logits are fused with the clean ones."""
    state, numbers = view.state, view.numbers
    window_B1S1 = window(state.memory.lengths, state.tokens.shape[1] - 1, numbers)[:, None, :, None]
    window_B1S1 /= gradient_scale(view.model)
    stepsize_B1 = tf.where(state.count < numbers.grad_length, numbers.stepsize, 0.0)[:, None]
    bags_only = all(loss is bag_loss for loss in view.plan.losses)

    def iterate(i: tf.Tensor, memory: Memory, norms_BL: tf.Tensor) -> tuple[tf.Tensor, Memory, tf.Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(memory[:2])
            loss_B = objective(view, memory, numbers.kl_scale) * gradient_scale(view.model)
        grads = tape.gradient(loss_B, memory[:2], unconnected_gradients="zero")
        least_BL = norms_BL if bags_only else tf.zeros_like(norms_BL)
        return i + 1, *_descend(memory, grads, window_B1S1, least_BL, stepsize_B1, numbers.gamma)

    iterations = tf.where(tf.reduce_any(stepsize_B1 > 0), numbers.num_iterations, 0)
    _, memory, norms_BL = tf.while_loop(
        lambda i, *_: i < iterations, iterate, (0, state.steered[0], state.norms)
    )

    # p̃^gm · p^(1 − gm). Temperature applies to p̃ alone, so p's share undoes the draw's division.
    steered, gm = view.run(memory), numbers.gm_scale
    temperature = tf.where(numbers.temperature > 0, numbers.temperature, 1.0)
    logits_BV = gm * steered.logits + (1 - gm) * temperature * view.clean.logits
    return Steered(logits_BV, (Stream(logits_BV, memory, steered.new),), norms_BL)


@ops.fused
def _descend(
    memory: Memory,
    grads: tuple[Layers, Layers],
    window_B1S1: tf.Tensor,
    least_BL: tf.Tensor,
    stepsize_B1: tf.Tensor,
    gamma: tf.Tensor,
) -> tuple[Memory, tf.Tensor]:
    """The memory after one step, and each layer's gradient norm, which is taken to be `least` or more."""
    grads = tf.nest.map_structure(lambda g: g * window_B1S1, grads)
    squares_2LB = tf.nest.map_structure(lambda g: tf.reduce_sum(g * g, [1, 2, 3]), grads)
    current_BL = tf.transpose(tf.sqrt(tf.reduce_sum(squares_2LB, 0)))  # Keys and values together.
    norms_BL = tf.maximum(current_BL + 1e-15, least_BL)
    rate_BL = stepsize_B1 / tf.maximum(norms_BL**gamma, 1e-30)
    rates = (tuple(tf.unstack(rate_BL[..., None, None, None], axis=1)),) * 2
    mem_k, mem_v = tf.nest.map_structure(lambda x, rate, g: x - rate * g, memory[:2], rates, grads)
    return Memory(mem_k, mem_v, memory.lengths), norms_BL


def objective(view: View, memory: Memory, kl_scale: tf.Tensor) -> tf.Tensor:
    """Attribute losses + kl_scale · KL(p̃ ‖ p), a value for each row."""
    run, horizon = view.run(memory), view.plan.horizon
    # As published, a head's gradient arrives through the look-ahead alone, if there is one.
    losses = view.losses(run, tf.stop_gradient(run.hidden) if horizon else run.hidden, horizon)
    kl_B = ops.kl(tf.nn.log_softmax(run.logits), tf.nn.log_softmax(view.clean.logits))
    return kl_scale * kl_B + sum(
        weight * loss for weight, loss in zip(view.steering.weights, losses, strict=True)
    )


def window(lengths_B: tf.Tensor, slots: int, numbers: Numbers) -> tf.Tensor:
    """How much of the gradient each slot takes: [B, S]. A memory no longer than the window takes it whole."""
    size, slot_S = numbers.window_length, tf.range(slots)
    place_BS = slot_S - tf.where(numbers.newest, lengths_B - size, 0)[:, None]
    ramp_BS = tf.where(
        numbers.decay, tf.cast(place_BS + 1, tf.float32) / tf.cast(tf.maximum(size, 1), tf.float32), 1.0
    )
    inside_BS = tf.where((place_BS >= 0) & (place_BS < size), ramp_BS, 0.0)
    return tf.where(((size > 0) & (lengths_B > size))[:, None], inside_BS, 1.0)
