"""One token for every row, and the compiled loop over many. Tensors go in and tensors come out."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.method import Outcome, Plan
from decoding.engine.row_settings import RowSettings
from decoding.engine.state import MethodState, State, Text
from decoding.engine.view import Adjustment, View
from gpt_keras import Memory, Transformer, randomness
from gpt_keras.shapes import sizes

MAX_STEPS = 64
# Gives a memory with the newest token's entry, in the rows that go on.
Append = Callable[[Memory, Memory, tf.Tensor], Memory]


class Given(NamedTuple):
    """What the host gives each row for one call."""

    settings: RowSettings
    inputs: tuple[Any, ...]  # For each method of the plan.
    allowed: tf.Tensor  # [B, V]: the tokens that may be drawn.
    bias: tf.Tensor | tuple[()] = ()  # [B, V], if any row has something to add to its logits.
    alarms: tf.Tensor | tuple[()] = ()  # [B, V]: the tokens that end the call, for the host to see them.


class Drawn(NamedTuple):
    """A token for each row."""

    token: tf.Tensor
    log_prob: tf.Tensor  # On the clean memory, before the filters.
    push: tf.Tensor  # How far steering raised that.
    losses: tuple[tf.Tensor, ...]  # Each ranked goal's loss before the token.


class Progress(NamedTuple):
    """What a call of `advance` has done."""

    state: State
    steps: tf.Tensor  # How many tokens each row drew.
    drawn: Drawn  # With time as a further, first axis.
    logits: tf.Tensor  # The clean logits of the last step.
    before: State | tuple[()] = ()  # With alarms: a bookmark of the state before the last step.


def no_progress(plan: Plan, state: State, given: Given, steps_B: tf.Tensor) -> Progress:
    zeros_TB = tf.zeros([MAX_STEPS, sizes(steps_B)[0]])
    no_losses = (zeros_TB,) * sum(method.ranked_goals for method in plan.methods)
    nothing_drawn = Drawn(tf.cast(zeros_TB, tf.int32), zeros_TB, zeros_TB, no_losses)
    before = state.bookmark() if tf.is_tensor(given.alarms) else ()
    return Progress(state, tf.zeros_like(steps_B), nothing_drawn, tf.zeros(sizes(given.allowed)), before)


def advance(model: Transformer, plan: Plan, state: State, given: Given, steps_B: tf.Tensor) -> Progress:
    """Draw `steps_B` tokens a row, `MAX_STEPS` at most, or fewer for a row that draws the end token."""
    start = no_progress(plan, state, given, steps_B)

    def one_step(time: tf.Tensor, writing_B: tf.Tensor, so_far: Progress) -> tuple[Any, Any, Progress]:
        view = look(model, plan, so_far.state, given, writing_B)
        state, drawn = conclude(plan, so_far.state, given, view, _append)
        log = tf.nest.map_structure(
            lambda earlier, new: tf.tensor_scatter_nd_update(earlier, [[time]], [new]), so_far.drawn, drawn
        )
        taken_B = so_far.steps + tf.cast(writing_B, tf.int32)
        progress = Progress(state, taken_B, log, view.clean.logits)
        if tf.is_tensor(given.alarms):
            writing_B &= ~tf.reduce_any(writing_B & tf.gather(given.alarms, drawn.token, batch_dims=1))
            progress = progress._replace(before=so_far.state.bookmark())
        return time + 1, writing_B & (taken_B < steps_B) & ~is_end(model, drawn.token), progress

    def any_writing(time: tf.Tensor, writing_B: tf.Tensor, so_far: Progress) -> tf.Tensor:
        return tf.reduce_any(writing_B)

    _, _, progress = tf.while_loop(any_writing, one_step, (0, steps_B > 0, start))
    return progress


def conclude(plan: Plan, state: State, given: Given, view: View, append: Append) -> tuple[State, Drawn]:
    """Steer and draw, once the step's pass is in `view`. Gives the state one token on, and that token."""
    text = state.text
    outcomes = _steer(plan, state, given, view)
    clean_BV = view.clean.logits
    steered_BV = add_pushes(clean_BV, [outcome.logits for outcome in outcomes if outcome.logits is not None])

    logits_BV = steered_BV + given.bias if tf.is_tensor(given.bias) else steered_BV
    logits_BV = filters.restrict(logits_BV, given.allowed, text.tokens, text.memory.lengths, given.settings)
    token_B = filters.draw(logits_BV, randomness.fold_in(given.settings.key, text.count), given.settings)
    log_prob_B = filters.log_prob(clean_BV, token_B)
    push_B = tf.zeros_like(log_prob_B)
    if steered_BV is not clean_BV:
        push_B = filters.log_prob(steered_BV, token_B) - log_prob_B
    losses = tuple(loss_B for outcome in outcomes for loss_B in outcome.losses)

    goes_on_B = view.writing & ~is_end(view.model, token_B)
    methods = [
        _next_method_state(before, outcome, token_B, goes_on_B, append)
        for before, outcome in zip(state.methods, outcomes, strict=True)
    ]
    state = State(_next_text(view, token_B, goes_on_B, append), tuple(methods))
    return state, Drawn(token_B, log_prob_B, push_B, losses)


def adjustment_of(plan: Plan, given: Given, view: View) -> Adjustment | None:
    """The sum of what the methods change in the model itself."""
    offered = (method.adjust(inputs, view) for method, inputs in zip(plan.methods, given.inputs, strict=True))
    adjustments = [adjustment for adjustment in offered if adjustment is not None]
    return tf.nest.map_structure(lambda *parts: tf.add_n(parts), *adjustments) if adjustments else None


def look(model: Transformer, plan: Plan, state: State, given: Given, writing_B: tf.Tensor) -> View:
    """The step's one shared pass over the weights: the clean memory, and those that run beside it."""
    view = View.of(model, state.text, given.settings, writing_B)
    view = replace(view, adjustment=adjustment_of(plan, given, view))

    memories, watched = [state.text.memory], []
    for method, kept in zip(plan.methods, state.methods, strict=True):
        for memory in kept.memories if method.runs_beside_clean else ():
            memories.append(memory)
            if method.takes_gradients:
                watched.append(memory.mem_v)
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(watched)
        clean, *beside = view.run(memories, lambda hidden: to_project(plan, state, hidden))
    return replace(view, clean=clean, beside=tuple(beside), tape=tape)


def to_project(plan: Plan, state: State, hidden: list[tf.Tensor]) -> list[tf.Tensor | None]:
    """The clean hidden state, then what each method makes of its own."""
    clean_BD, beside = hidden[0], iter(hidden[1:])
    wanted = [clean_BD]
    for method, kept in zip(plan.methods, state.methods, strict=True):
        if method.runs_beside_clean:
            wanted += method.to_project(kept, clean_BD, list(itertools.islice(beside, len(kept.memories))))
    return wanted


def is_end(model: Transformer, token_B: tf.Tensor) -> tf.Tensor:
    return tf.reduce_any(token_B[:, None] == tf.constant(model.tokenizer.end_ids or [-1]), -1)


def _steer(plan: Plan, state: State, given: Given, view: View) -> list[Outcome]:
    """Each method's outcome, from a view that holds only its own share of the passes."""
    passes, outcomes = iter(view.beside), []
    for method, inputs, kept in zip(plan.methods, given.inputs, state.methods, strict=True):
        own = itertools.islice(passes, len(kept.memories) if method.runs_beside_clean else 0)
        outcomes.append(method.steer(inputs, kept, replace(view, beside=tuple(own))))
    return outcomes


def add_pushes(clean_BV: tf.Tensor, steered: list[tf.Tensor]) -> tf.Tensor:
    """Logits that differ from the clean ones by the sum of what each of `steered` does."""
    logits_BV = steered[0] if steered else clean_BV
    for other_BV in steered[1:]:
        logits_BV += other_BV - clean_BV
    return logits_BV


def _next_text(view: View, token_B: tf.Tensor, goes_on_B: tf.Tensor, append: Append) -> Text:
    text = view.text
    memory = append(text.memory, view.clean.entry, goes_on_B)
    is_next_slot_BS = (tf.range(text.slots + 1) == memory.lengths[:, None]) & goes_on_B[:, None]
    return Text(
        tokens=tf.where(is_next_slot_BS, token_B[:, None], text.tokens),
        memory=memory,
        hidden_sum=text.hidden_sum + view.clean.hidden,
        count=text.count + tf.cast(goes_on_B, tf.int32),
    )


def _next_method_state(
    before: MethodState, outcome: Outcome, token_B: tf.Tensor, goes_on_B: tf.Tensor, append: Append
) -> MethodState:
    pairs = zip(outcome.memories, outcome.entries, strict=True)
    memories = tuple(append(memory, entry, goes_on_B) for memory, entry in pairs)
    return MethodState(memories, before.notes if outcome.notes is None else outcome.notes(token_B))


def _append(memory: Memory, entry: Memory, goes_on_B: tf.Tensor) -> Memory:
    """A row that does not go on keeps its length, and its entry goes to the last slot, where it is not read.

    So the slot depends on the token that was drawn. That tells XLA that every read of the memory is over,
    and it writes in place where it would otherwise copy.
    """
    last_slot = sizes(memory.mem_k[0])[2] - 1
    written = memory._replace(lengths=tf.where(goes_on_B, memory.lengths, last_slot)).append(entry)
    return written._replace(lengths=memory.lengths + tf.cast(goes_on_B, tf.int32))
