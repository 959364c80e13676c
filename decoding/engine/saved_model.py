"""Generation as one TensorFlow graph, with the host's loop inside it, for a SavedModel."""

from pathlib import Path

import tensorflow as tf

from decoding.engine import reading
from decoding.engine.host_loop import drawable_tokens
from decoding.engine.job import Job
from decoding.engine.programs import compiled
from decoding.engine.row_settings import RowSettings, row_key, stack_rows
from decoding.engine.state import State, Text
from decoding.engine.token_step import MAX_STEPS, Given, advance
from decoding.settings import MAX_LENGTH, Settings
from gpt_keras import Memory, Transformer

MOST_ROTARY_SLOTS = 2048
_INPUTS = (
    tf.TensorSpec([None], tf.int32, "prompt_ids"),
    *(tf.TensorSpec([], tf.int32, name) for name in ("seed", "length", "top_k")),
    *(tf.TensorSpec([], tf.float32, name) for name in ("top_p", "temperature", "strength")),
)


def write_saved_model(model: Transformer, job: Job, folder: Path) -> None:
    """The job's steering is built in. The tokenizer's file goes beside the graph."""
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
        settings = RowSettings.of(job.settings)._replace(
            top_k=top_k, top_p=top_p, temperature=temperature, strength=strength
        )
        with tf.control_dependencies(_checks(model, prompt_ids, seed, length, settings)):
            opening = tf.concat([[model.tokenizer.start_id], prompt_ids], 0)
        given = Given(
            settings=stack_rows([settings._replace(key=row_key(seed, 0, opening))]),
            inputs=stack_rows([job.inputs]),
            allowed=tf.constant(drawable_tokens(model)[None]),
        )
        return {"token_ids": _write(model, job, given, opening, length)}

    module = tf.Module()
    module.weights = [weight.value for weight in model.weights]
    module.generate = tf.function(generate, _INPUTS, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), module.generate, options)
    model.tokenizer.write(folder)


def _write(model: Transformer, job: Job, given: Given, opening: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """What `host_loop.write` does, for one row. One size of memory serves every length."""
    window_size = reading.window_size(model, job.plan) - (model.config.context - _slots(model))
    program = compiled(advance, model, job.plan)

    def read(ids_BT: tf.Tensor, sizes_B: tf.Tensor) -> Text:
        return _with_fixed_shapes(model, reading.prefill(model, ids_BT, sizes_B, _slots(model)))

    def unfinished(written: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
        return ~ended & (tf.size(written) < length)

    def window_has_room(state: State, written: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
        return unfinished(written, ended) & (reading.room(state.text, window_size)[0] > 0)

    def one_call(state: State, written: tf.Tensor, ended: tf.Tensor) -> tuple[State, tf.Tensor, tf.Tensor]:
        wanted = tf.minimum(MAX_STEPS, length - tf.size(written))
        progress = program(state, given, tf.minimum(wanted, reading.room(state.text, window_size)))
        kept = progress.state.text.count[0] - state.text.count[0]  # The end token is not counted.
        state = tf.nest.map_structure(lambda new, old: tf.ensure_shape(new, old.shape), progress.state, state)
        return state, tf.concat([written, progress.drawn.token[:kept, 0]], 0), kept < progress.steps[0]

    def fill_window(written: tf.Tensor, ended: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        ids = reading.window(tf.concat([opening, written], 0), window_size)
        text = read(ids[None], tf.size(ids)[None])._replace(count=tf.size(written)[None])
        state = reading.start_methods(model, job.plan, given.inputs, text, read)
        _, written, ended = tf.while_loop(window_has_room, one_call, (state, written, ended))
        return written, ended

    start = (tf.zeros([0], tf.int32), tf.constant(False))
    written, _ = tf.while_loop(unfinished, fill_window, start, (tf.TensorShape([None]), tf.TensorShape([])))
    return written


def _slots(model: Transformer) -> int:
    """Every token reads all of the memory, so a rotary model's long context would make a short text slow."""
    config = model.config
    return min(config.context, MOST_ROTARY_SLOTS) if config.rotary_base else config.context


def _with_fixed_shapes(model: Transformer, text: Text) -> Text:
    """The compiled loop needs shapes that a graph cannot infer from a prompt of any length."""
    config, rows = model.config, text.memory.lengths.shape[0]
    like = Text(
        tokens=tf.zeros([rows, _slots(model) + 1]),
        memory=Memory.empty(config, rows, _slots(model)),
        hidden_sum=tf.zeros([rows, config.width]),
        count=tf.zeros([rows]),
    )
    return tf.nest.map_structure(lambda tensor, other: tf.ensure_shape(tensor, other.shape), text, like)


def _checks(
    model: Transformer, prompt_ids: tf.Tensor, seed: tf.Tensor, length: tf.Tensor, settings: RowSettings
) -> list[tf.Operation]:
    size = model.tokenizer.vocab_size
    rules = {
        f"prompt_ids must be from 0 to {size - 1:,}": tf.reduce_all((prompt_ids >= 0) & (prompt_ids < size)),
        f"length must be from 1 to {MAX_LENGTH:,}": (length >= 1) & (length <= MAX_LENGTH),
        "top_p must be in (0, 1]": (settings.top_p > 0) & (settings.top_p <= 1),
        "seed and top_k must be 0 or more": tf.minimum(seed, settings.top_k) >= 0,
        "temperature and strength must be 0 or more": (settings.temperature >= 0) & (settings.strength >= 0),
    }
    return [tf.debugging.Assert(holds, [message]) for message, holds in rules.items()]
