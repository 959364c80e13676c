"""What `host_loop.write` does: it calls the compiled step, collects the tokens and slides full windows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from decoding.engine import capacity, reading
from decoding.engine.host_loop import NOT_FINITE, drawable_tokens
from decoding.engine.job import Job
from decoding.engine.programs import compiled
from decoding.engine.row_settings import RowSettings, row_key
from decoding.engine.state import State
from decoding.engine.token_step import MAX_STEPS, Given, Progress, advance
from decoding.exports.graph.checks import checked
from decoding.exports.graph.functions import any_rows, shaped_like, shared
from decoding.exports.graph.reader import Prefill, read_state, slots_for
from decoding.exports.graph.rows import ROWS, Rows, take
from decoding.settings import Settings
from gpt_keras import Transformer
from gpt_keras.backends.xla import Backend, project_few

MOST_ROWS = Settings.batch_size


class Options(NamedTuple):
    """The settings that a call chooses. Each is one number."""

    seed: tf.Tensor
    length: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor
    temperature: tf.Tensor
    strength: tf.Tensor


OPTIONS = Options._make(tf.TensorSpec([], dtype) for dtype in ["uint32", *["int32"] * 2, *["float32"] * 3])


class Request(NamedTuple):
    """What to write, for 1 to `MOST_ROWS` rows."""

    openings: Rows  # The start token comes first.
    first_allowed: tf.Tensor  # [B, V]: which tokens may be a row's first.
    options: Options


# Takes a request and a job's inputs, and gives the new tokens, without any end token.
Writer = Callable[[Request, Any], Rows]


class _FewRows(Backend):
    """The step is traced for any number of rows. XLA compiles it for each actual number, which is small."""

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return project_few(x_RI, tf.convert_to_tensor(weight_OI))


_FEW_ROWS = _FewRows()


def writer(model: Transformer, job: Job, prefill: Prefill) -> Writer:
    """A graph for the job's plan. It takes inputs of the same shapes as the job's."""

    def write(request: Request, inputs: Any) -> Rows:
        # Copies of the first row fill a short batch, so that it has one of a few shapes. They take no steps.
        rows = tf.size(request.openings.sizes)
        size = tf.gather([capacity.batch_rows(n, MOST_ROWS) for n in range(1, MOST_ROWS + 1)], rows - 1)
        is_real_B = tf.range(size) < rows
        openings, first_BV = take(request[:2], tf.where(is_real_B, tf.range(size), 0))
        given = _given(model, job, openings, request.options, inputs)
        wanted_B = tf.where(is_real_B, request.options.length, 0)
        return take(_write(model, job, prefill, given, openings, first_BV, wanted_B), tf.range(rows))

    request = Request(ROWS, tf.TensorSpec([None, model.config.vocab_size], tf.bool), OPTIONS)
    return shared(
        write, request, tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), job.inputs)
    )


def _given(model: Transformer, job: Job, openings: Rows, options: Options, inputs: Any) -> Given:
    def for_each_row(value: Any) -> tf.Tensor:
        value = tf.convert_to_tensor(value)
        return tf.broadcast_to(value, [tf.size(openings.sizes), *value.shape])

    settings = RowSettings.of(job.settings)._replace(
        top_k=options.top_k, top_p=options.top_p, temperature=options.temperature, strength=options.strength
    )
    given = tf.nest.map_structure(for_each_row, Given(settings, inputs, drawable_tokens(model)))
    key_B = openings.each(lambda ids: row_key(options.seed, 0, ids), tf.TensorSpec([], tf.uint32))
    return given._replace(settings=given.settings._replace(key=key_B))


def _write(
    model: Transformer,
    job: Job,
    prefill: Prefill,
    given: Given,
    openings: Rows,
    first_BV: tf.Tensor,
    wanted_B: tf.Tensor,
) -> Rows:
    window_size = reading.window_size(model, job.plan)
    slots = slots_for(model, job.plan, tf.reduce_max(openings.sizes + wanted_B))
    step = compiled(advance, model, job.plan, backend=_FEW_ROWS)
    read = shared(
        lambda *rows: read_state(model, job.plan, prefill, *rows),
        *(any_rows(given.inputs), ROWS, ROWS.sizes, tf.TensorSpec([], tf.int32)),
    )

    def slid(state: State, written: Rows, left_B: tf.Tensor) -> State:
        full = tf.where((left_B > 0) & (reading.room(state.text, window_size) == 0))[:, 0]

        def read_again() -> State:
            rows = given.inputs, openings.extended(written), written.sizes
            return state.with_rows(full, read(*take(rows, full), slots))

        return shaped_like(tf.cond(tf.size(full) > 0, read_again, lambda: state), state)

    def one_call(before: State, written: Rows, left_B: tf.Tensor) -> tuple[State, Rows, tf.Tensor]:
        state = slid(before, written, left_B)
        allowed_BV = given.allowed & (first_BV | (written.sizes > 0)[:, None] | (left_B == 0)[:, None])
        # A mask that is only for the first token needs a call of its own.
        most_steps = tf.where(tf.reduce_all(allowed_BV == given.allowed), MAX_STEPS, 1)
        steps_B = tf.minimum(tf.minimum(left_B, most_steps), reading.room(state.text, window_size))
        progress = _finite(step(state, given._replace(allowed=allowed_BV), steps_B))

        kept_B = progress.state.text.count - state.text.count  # The end token is not counted.
        written = written.extended(Rows(tf.transpose(progress.drawn.token), kept_B))
        left_B = tf.where(kept_B < progress.steps, 0, left_B - kept_B)
        return shaped_like((progress.state, written, left_B), (before, ROWS, ROWS.sizes))

    nothing = Rows(openings.ids[:, :0], tf.zeros_like(wanted_B))
    state = read(given.inputs, openings, nothing.sizes, slots)
    shapes = tf.nest.map_structure(lambda x: x.shape, (state, ROWS, ROWS.sizes))
    _, written, _ = tf.while_loop(
        lambda state, written, left_B: tf.reduce_any(left_B > 0), one_call, (state, nothing, wanted_B), shapes
    )
    return written


def _finite(progress: Progress) -> Progress:
    is_unused_TB = tf.range(MAX_STEPS)[:, None] >= progress.steps
    is_finite_TB = tf.math.is_finite(progress.drawn.log_prob + progress.drawn.push)
    return progress._replace(steps=checked(progress.steps, is_finite_TB | is_unused_TB, NOT_FINITE))
