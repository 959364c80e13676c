"""From rows of token ids to the state that the step starts from, as `reading.read_texts` gives it."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from decoding.engine import reading
from decoding.engine.method import Plan
from decoding.engine.state import State, Text
from decoding.exports.graph.functions import in_groups, shaped_like, shared
from decoding.exports.graph.rows import ROWS, Rows, take
from gpt_keras import Memory, Transformer

# Reads rows into a memory with so many slots.
Prefill = Callable[[Rows, tf.Tensor], Text]


def prefill_of(model: Transformer) -> Prefill:
    """One graph for every plan. Long rows are read a few at a time, so that attention's scores stay small."""
    config = model.config
    layers = (tf.TensorSpec([None, config.memory_heads, None, config.key_width]),) * config.layers
    text = Text(ROWS.ids, Memory(layers, layers, ROWS.sizes), tf.TensorSpec([None, config.width]), ROWS.sizes)

    def prefill(rows: Rows, slots: tf.Tensor) -> Text:
        def read(numbers: tf.Tensor) -> Text:
            ids_BT, sizes_B = take(rows, numbers)
            return shaped_like(
                reading.prefill(model, ids_BT[:, : tf.reduce_max(sizes_B)], sizes_B, slots), text
            )

        at_a_time = tf.maximum(reading.TOKENS_IN_A_PASS // tf.reduce_max(rows.sizes), 1)
        return in_groups(read, tf.size(rows.sizes), at_a_time, text)

    return shared(prefill, ROWS, tf.TensorSpec([], tf.int32))


def slots_for(model: Transformer, plan: Plan, tokens: tf.Tensor) -> tf.Tensor:
    """`reading.slots_for`, looked up in a table of the most tokens that each size of memory takes."""
    context = model.config.context
    most_tokens = {reading.slots_for(model, plan, size): size for size in range(1, context + 1)}
    place = tf.searchsorted(list(most_tokens.values()), [tf.minimum(tokens, context)])[0]
    return tf.gather(list(most_tokens), place)


def read_state(
    model: Transformer,
    plan: Plan,
    prefill: Prefill,
    inputs: Any,
    texts: Rows,
    count_B: tf.Tensor,
    slots: tf.Tensor,
) -> State:
    """The state of rows that have these whole `texts`, of which they have generated `count` tokens."""
    size = reading.window_size(model, plan)

    def window(ids: tf.Tensor) -> Rows:
        kept = reading.window(ids, size)
        return Rows(tf.pad(kept, [[0, slots - tf.size(kept)]]), tf.size(kept))

    windows = texts.each(window, Rows(tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)))
    text = prefill(windows, slots)._replace(count=count_B)
    return reading.start_methods(model, plan, inputs, text, lambda *rows: prefill(Rows(*rows), slots))
