"""One token for every row, and the compiled loop over many. Tensors in, tensors out."""

from typing import NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.arguments import Numbers
from decoding.engine.state import Plan, State, Steering
from decoding.steering.view import View
from gpt_keras import Memory, Transformer, ops, randomness

MAX_STEPS = 64
_PUSH_FADE = 0.9


class Drawn(NamedTuple):
    """A token for each row, with what the unperturbed model thought of it."""

    token: tf.Tensor
    log_prob: tf.Tensor
    push: tf.Tensor  # How far steering raised the log-probability.
    losses: tuple[tf.Tensor, ...]  # Each attribute's loss before the token.


def step(
    model: Transformer, plan: Plan, state: State, steering: Steering, numbers: Numbers
) -> tuple[State, Drawn]:
    view = View(model, plan, state, steering, numbers)
    clean, logits_BV, last_B = view.clean, view.clean.logits, state.memory.lengths
    if plan.method:
        logits_BV, streams, norms = plan.method(view)

    allowed_BV = filters.discourage_repeats(logits_BV, state.tokens, last_B, numbers)
    token_B = filters.draw(allowed_BV, randomness.fold_in(state.key, state.count), numbers)
    log_prob_B = _log_prob(clean.logits, token_B)
    drawn = Drawn(
        token=token_B,
        log_prob=log_prob_B,
        push=_log_prob(logits_BV, token_B) - log_prob_B if plan.method else tf.zeros_like(log_prob_B),
        losses=tuple(view.losses(clean, clean.hidden, 0)),
    )

    end_id = model.tokenizer.end_id
    done_B = state.done | (token_B == (-1 if end_id is None else end_id))
    if plan.method:
        pushes = (tf.nn.relu(_log_prob(stream.logits, token_B) - log_prob_B) for stream in streams)
        state = state._replace(
            steered=tuple(_append(stream.memory, stream.new, done_B) for stream in streams),
            norms=state.norms if norms is None else norms,
            pushed=tuple(_PUSH_FADE * old + new for old, new in zip(state.pushed, pushes, strict=True)),
        )
    memory = _append(state.memory, clean.new, done_B)
    slot_S = tf.range(state.tokens.shape[1])
    state = state._replace(
        tokens=tf.where(slot_S == memory.lengths[:, None], token_B[:, None], state.tokens),
        memory=memory,
        hidden_sum=state.hidden_sum + clean.hidden,
        count=state.count + 1,
        done=done_B,
    )
    return state, drawn


def advance(
    model: Transformer,
    plan: Plan,
    state: State,
    steering: Steering,
    numbers: Numbers,
    steps: tf.Tensor,
) -> tuple[State, Drawn]:
    """Up to `steps` tokens (MAX_STEPS at most) in one call. What is drawn gains a first axis, time."""
    zeros_TB = tf.zeros([MAX_STEPS, state.tokens.shape[0]])
    log = Drawn(tf.cast(zeros_TB, tf.int32), zeros_TB, zeros_TB, (zeros_TB,) * len(plan.losses))

    def body(i: tf.Tensor, state: State, log: Drawn) -> tuple[tf.Tensor, State, Drawn]:
        state, drawn = step(model, plan, state, steering, numbers)
        return (
            i + 1,
            state,
            tf.nest.map_structure(lambda a, b: tf.tensor_scatter_nd_update(a, [[i]], [b]), log, drawn),
        )

    def unfinished(i: tf.Tensor, state: State, _: Drawn) -> tf.Tensor:
        return (i < steps) & ~tf.reduce_all(state.done)

    return tf.while_loop(unfinished, body, (0, state, log))[1:]


def _append(memory: Memory, new: Memory, done_B: tf.Tensor) -> Memory:
    # A finished row rewinds, so it never overflows. And as the slot depends on the token drawn, XLA knows
    # that every read of the memory is over, and writes in place where it would otherwise copy.
    return memory._replace(lengths=tf.where(done_B, 0, memory.lengths)).append(new)


@ops.fused
def _log_prob(logits_BV: tf.Tensor, token_B: tf.Tensor) -> tf.Tensor:
    return tf.gather(logits_BV, token_B, batch_dims=1) - tf.reduce_logsumexp(logits_BV, -1)
