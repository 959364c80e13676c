"""Steering by one knob: a gradient on the memory gives the direction, and a KL budget the distance.

The constants were tuned on gpt2, on prompts outside the evaluation protocol; see docs/steering.md.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from decoding.steering.topic import bag_loss
from decoding.steering.view import Pass, Steered, Stream, View, gradient_scale
from gpt_keras import ops
from gpt_keras.memory import Layers

# The direction.
_STEP = 0.25  # The norm of a step on one layer's values.
_FIRST, _EVERY = 3, 3  # A step follows each of the first few tokens, then one token in this many.
_KEEP = 0.95  # How much of the perturbation outlives a step.
_LOSS_TEMPERATURE = 3.0  # Losses see flattened logits, so that a whole bag pulls and not its likeliest word.
_USED_PENALTY = 10.0  # And they hardly see tokens that the text already has.
# The distance.
_BUDGET = 1.25  # Nats of KL a token at strength 1, when rested.
_REST = 0.2  # How fast recent pushes shrink the budget.
_FULL_GAIN, _MAX_LIFT = 1.5, 100.0  # A step hardly moves a small model: its largest gain is lifted to this.
_NOISE = 0.3  # A smaller gain in log-probability is ignored.
_LEVEL = 0.7  # Except for bags, gains level off past this: the largest go to rare, gushing words.
_MAX_TILT = 5.0
_SHORTLIST = 256  # Only this many likely tokens can gain.


def groups(losses: Sequence[Callable[..., tf.Tensor]]) -> list[list[int]]:
    """The losses that share a perturbed memory: the bags, and the rest. In one, a bag would drown a head."""
    both = ([i for i, loss in enumerate(losses) if (loss is bag_loss) == is_bag] for is_bag in (True, False))
    return [group for group in both if group]


def steer(view: View) -> Steered:
    """Each stream spends a budget of its own, and their pushes add up."""
    state, clean_BV, grouped = view.state, view.clean.logits, groups(view.plan.losses)
    values = [memory.mem_v for memory in state.steered]
    due = (view.count < _FIRST) | (view.count % _EVERY == 0)
    values, stepped = tf.cond(due, lambda: (_descend(view, grouped, values), 1.0), lambda: (values, 0.0))
    # The token waits for the step, so XLA knows that its reads are over too: see `step._append`.
    clean_BV += 0 * stepped

    streams = []
    for i, (group, run) in enumerate(zip(grouped, view.beside, strict=True)):
        strength = view.strength * tf.reduce_max(tf.abs([view.steering.weights[n] for n in group]))
        budget_B = _BUDGET * strength * tf.exp(-_REST * state.pushed[i])
        level = view.plan.losses[group[0]] is not bag_loss
        logits_BV = spend(clean_BV, run.logits, view.used, budget_B, level)
        streams.append(Stream(logits_BV, state.steered[i]._replace(mem_v=values[i]), run.new))
    return Steered(sum((s.logits - clean_BV for s in streams[1:]), streams[0].logits), tuple(streams))


def _descend(view: View, grouped: list[list[int]], values: list[Layers]) -> list[Layers]:
    """One normalised step on each stream's values, for the tokens to come, after earlier steps fade."""
    pulls = [_pull(view, group, run) for group, run in zip(grouped, view.beside, strict=True)]
    return tf.nest.map_structure(
        lambda v, clean, g: _stepped(v, clean, tf.ensure_shape(g, v.shape)),
        values,
        [view.state.memory.mem_v] * len(values),
        view.tape.gradient([run.hidden for run in view.beside], values, pulls),
    )


@ops.fused
def _stepped(values: tf.Tensor, clean: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
    return clean + _KEEP * (values - clean) - _STEP * _unit(gradient)


def _pull(view: View, group: list[int], run: Pass) -> tf.Tensor:
    """The gradient at the final hidden state. Scaled alike, the attributes count by their weights."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch([run.hidden, run.logits])
        logits_BV = run.logits / _LOSS_TEMPERATURE - _USED_PENALTY * tf.cast(view.used, tf.float32)
        losses = view.losses(run._replace(logits=logits_BV), run.hidden, view.plan.horizon, group)
    pull_BD = tf.zeros_like(run.hidden)
    for i, loss_B in zip(group, losses, strict=True):
        grad_BD, grad_BV = tape.gradient(loss_B, [run.hidden, run.logits])
        grad_BD = tf.zeros_like(run.hidden) if grad_BD is None else grad_BD
        if grad_BV is not None:
            grad_BD += view.model.expected_embedding(tf.convert_to_tensor(grad_BV))
        pull_BD += view.steering.weights[i] * _unit(grad_BD)
    return pull_BD * gradient_scale(view.model)


def _unit(x: tf.Tensor) -> tf.Tensor:
    """Each row scaled to a norm of 1, or left at 0."""
    return tf.math.l2_normalize(x, list(range(1, x.shape.rank)), 1e-30)


@ops.fused
def spend(
    clean_BV: tf.Tensor, steered_BV: tf.Tensor, used_BV: tf.Tensor, budget_B: tf.Tensor, level: bool
) -> tf.Tensor:
    """Logits of q ∝ p · exp(t · direction), with the t at which KL(q ‖ p) meets the budget."""
    log_p_BV, log_steered_BV = tf.nn.log_softmax(clean_BV), tf.nn.log_softmax(steered_BV)
    best_BN, tokens_BN = tf.math.top_k(
        tf.maximum(log_p_BV, log_steered_BV), min(_SHORTLIST, clean_BV.shape[-1])
    )
    gain_BV = log_steered_BV - log_p_BV
    gain_BV /= tf.clip_by_value(tf.reduce_max(gain_BV, -1, keepdims=True) / _FULL_GAIN, 1 / _MAX_LIFT, 1.0)
    gain_BV = tf.nn.relu(gain_BV - _NOISE)
    gain_BV = tf.tanh(gain_BV / _LEVEL) if level else gain_BV
    gain_BV = tf.where(used_BV | (log_steered_BV < best_BN[:, -1:]), 0.0, gain_BV)

    # Gains favour rare tokens, which would only heat the text: take out their regression on log p.
    p_BV = tf.exp(log_p_BV)
    centred_BV = log_p_BV - tf.reduce_sum(p_BV * log_p_BV, -1, keepdims=True)
    covariance_B, variance_B = (tf.reduce_sum(p_BV * centred_BV * x, -1) for x in (gain_BV, centred_BV))
    direction_BV = gain_BV - tf.minimum(covariance_B / (variance_B + 1e-3), 0.0)[:, None] * centred_BV

    # The KL on the shortlist, at a ladder of tilts T; t is interpolated between two rungs.
    log_p_B1N = tf.nn.log_softmax(tf.gather(log_p_BV, tokens_BN, batch_dims=1))[:, None]
    tilts_T = _MAX_TILT * tf.linspace(0.0, 1.0, 33) ** 2
    log_q_BTN = tf.nn.log_softmax(
        log_p_B1N + tilts_T[:, None] * tf.gather(direction_BV, tokens_BN, batch_dims=1)[:, None]
    )
    kl_BT = tf.nn.relu(ops.kl(log_q_BTN, log_p_B1N))
    climbed_BT = (budget_B[:, None] - kl_BT[:, :-1]) / tf.maximum(kl_BT[:, 1:] - kl_BT[:, :-1], 1e-9)
    tilt_B = tf.reduce_sum(tf.clip_by_value(climbed_BT, 0, 1) * (tilts_T[1:] - tilts_T[:-1]), -1)
    return clean_BV + tilt_B[:, None] * direction_BV
