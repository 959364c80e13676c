"""Generation as one TensorFlow graph, with the host's loop inside it, for a SavedModel."""

import functools
from pathlib import Path

import tensorflow as tf

from decoding.engine.arguments import Numbers
from decoding.engine.programs import compiled
from decoding.engine.state import State, first_state, prefill, row_key, window
from decoding.engine.token_step import MAX_STEPS, advance
from decoding.settings import MAX_LENGTH, Settings
from decoding.steering.binding import Binding, Steer, bind
from gpt_keras import Transformer

_INPUTS = (
    tf.TensorSpec([None], tf.int32, "prompt_ids"),
    *(tf.TensorSpec([], tf.int32, name) for name in ("seed", "length", "top_k")),
    *(tf.TensorSpec([], tf.float32, name) for name in ("top_p", "temperature", "strength")),
)


def write_saved_model(model: Transformer, steer: Steer, folder: Path) -> None:
    """The tokenizer's file goes beside the graph."""
    run = functools.partial(_generate, model, bind(model, steer, Settings()))
    usual_k, usual_p = Settings().filters

    def generate(
        prompt_ids: tf.Tensor,
        seed: tf.Tensor,
        length: tf.Tensor = Settings.length,
        top_k: tf.Tensor = usual_k,
        top_p: tf.Tensor = usual_p,
        temperature: tf.Tensor = Settings.temperature,
        strength: tf.Tensor = 1.0,
    ) -> dict[str, tf.Tensor]:
        numbers = Numbers.of(Settings())._replace(
            top_k=top_k, top_p=top_p, temperature=temperature, strength=strength
        )
        return {"token_ids": run(prompt_ids, seed, length, numbers)}

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    module.generate = tf.function(generate, _INPUTS, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), module.generate, options)
    model.tokenizer.write(folder)


def _generate(
    model: Transformer,
    binding: Binding,
    prompt_ids: tf.Tensor,
    seed: tf.Tensor,
    length: tf.Tensor,
    numbers: Numbers,
) -> tf.Tensor:
    """What `loop.write` does, for one row. One memory of the full context serves every length."""
    context, (plan, steering, *_) = model.config.context, binding
    with tf.control_dependencies(_checks(model, prompt_ids, seed, length, numbers)):
        opening = tf.concat([[model.tokenizer.start_id], prompt_ids], 0)

    def read(written: tf.Tensor) -> State:
        ids = window(tf.concat([opening, written], 0), context)
        tokens, memory, hidden_sum = prefill(model, ids[None], tf.size(ids)[None], context)
        shape = [1, model.config.heads, context, model.config.width // model.config.heads]
        mem_k, mem_v = tf.nest.map_structure(lambda x: tf.ensure_shape(x, shape), memory[:2])
        memory = memory._replace(mem_k=mem_k, mem_v=mem_v)
        hidden_sum = tf.ensure_shape(hidden_sum, [1, model.config.width])
        state = first_state(plan, tf.ensure_shape(tokens, [1, context + 1]), memory, hidden_sum)
        return state._replace(key=row_key(seed, 0, opening)[None], count=tf.size(written)[None])

    def unfinished(state: State) -> tf.Tensor:
        return ~state.done[0] & (state.count[0] < length)

    def chunk(state: State, written: tf.Tensor) -> tuple[State, tf.Tensor]:
        steps = tf.reduce_min([MAX_STEPS, length - state.count[0], context - state.memory.lengths[0]])
        after, drawn = compiled(advance, model, plan)(state, steering, numbers, steps)
        kept = after.count[0] - state.count[0] - tf.cast(after.done[0], tf.int32)  # Not the end token.
        after = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), after, state)
        return after, tf.concat([written, drawn.token[:kept, 0]], 0)

    def fill_window(_: tf.Tensor, written: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        state, written = tf.while_loop(
            lambda state, _: unfinished(state) & (state.memory.lengths[0] < context),
            chunk,
            (read(written), written),
        )
        return unfinished(state), written

    start = (tf.constant(True), tf.zeros([0], tf.int32))
    return tf.while_loop(
        lambda more, _: more, fill_window, start, (tf.TensorShape([]), tf.TensorShape([None]))
    )[1]


def _checks(
    model: Transformer, prompt_ids: tf.Tensor, seed: tf.Tensor, length: tf.Tensor, numbers: Numbers
) -> list[tf.Operation]:
    size = model.config.vocab_size
    rules = {
        f"prompt_ids must be from 0 to {size - 1:,}": tf.reduce_all((prompt_ids >= 0) & (prompt_ids < size)),
        f"length must be from 1 to {MAX_LENGTH:,}": (length >= 1) & (length <= MAX_LENGTH),
        "top_p must be in (0, 1]": (numbers.top_p > 0) & (numbers.top_p <= 1),
        "seed and top_k must be 0 or more": tf.minimum(seed, numbers.top_k) >= 0,
        "temperature and strength must be 0 or more": (numbers.temperature >= 0) & (numbers.strength >= 0),
    }
    return [tf.debugging.Assert(holds, [message]) for message, holds in rules.items()]
