"""From token ids to a state: the sliding window, and the pass that reads a whole text at once.

Sampling, beam search and the exported graph all start, and slide their windows, through this file.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from decoding.engine.draft import Draft
from decoding.engine.method import Plan, Read
from decoding.engine.programs import traced, uncompiled
from decoding.engine.state import State, Text
from gpt_keras import Memory, Transformer
from gpt_keras.backends import active

_MIN_SLOTS = 64
TOKENS_IN_A_PASS = 1024
_PREFILL_INPUTS = (
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None], tf.int32),
    tf.TensorSpec([], tf.int32),
)


def window_size(model: Transformer, plan: Plan) -> int:
    """The most tokens of the text that the memory may hold."""
    return model.config.context - max((method.preface for method in plan.methods), default=0)


def slots_for(model: Transformer, plan: Plan, tokens: int) -> int:
    """The memory's size for a text of `tokens`: a power of two, so that lengths share programs."""
    needed = tokens + max((method.preface + method.look_ahead for method in plan.methods), default=0)
    return min(model.config.context, max(_MIN_SLOTS, 1 << (needed - 1).bit_length()))


def room(text: Text, size: int) -> tf.Tensor:
    """How many more tokens each row can draw before its window of `size` has to slide."""
    return size - text.memory.lengths


def window(ids: tf.Tensor, size: int, pinned: int = 1) -> tf.Tensor:
    """Positions are absolute, so a text that is too long starts afresh from its last three quarters."""
    newest = size * 3 // 4 + 1 - pinned
    first_kept = tf.where(tf.size(ids) > size, tf.size(ids) - newest, pinned)
    return tf.concat([ids[:pinned], ids[first_kept:]], 0)


def ids_in_window(model: Transformer, plan: Plan, draft: Draft) -> list[int]:
    """What the model reads of a draft, when it reads it afresh."""
    return window(tf.constant(draft.all_ids), window_size(model, plan), draft.opening.pinned).numpy().tolist()


def start_methods(model: Transformer, plan: Plan, inputs: Sequence[Any], text: Text, read: Read) -> State:
    pairs = zip(plan.methods, inputs, strict=True)
    return State(text, tuple(method.start(model, own, text, read) for method, own in pairs))


def read_texts(
    model: Transformer,
    plan: Plan,
    inputs: Sequence[Any],
    texts: Sequence[Sequence[int]],
    counts: Sequence[int],
    slots: int,
    eagerly: bool = False,
) -> State:
    """The state of rows that have these `texts` in their windows, and have generated `counts` tokens."""
    if eagerly:
        program = uncompiled(prefill, model, backend=plan.backend)
    else:
        program = traced(prefill, model, plan.backend, *_PREFILL_INPUTS)
    read_rows = functools.partial(_read_distinct, program, slots)
    text = read_rows(texts)._replace(count=tf.constant(counts, tf.int32))

    def read(ids_BT: tf.Tensor, sizes_B: tf.Tensor) -> Text:
        return read_rows(
            [ids[:size] for ids, size in zip(ids_BT.numpy().tolist(), sizes_B.numpy(), strict=True)]
        )

    return start_methods(model, plan, inputs, text, read)


def prefill(model: Transformer, ids_BT: tf.Tensor, sizes_B: tf.Tensor, slots: tf.Tensor | int) -> Text:
    """Read texts that are padded on the right. Each one's newest token is left for the next step to run."""
    steps, lengths_B = tf.shape(ids_BT)[1], sizes_B - 1
    hidden_BTD, entries = read_in_pieces(model, ids_BT)
    spare_slots = [[0, 0], [0, 0], [0, slots - steps], [0, 0]]
    mem_k, mem_v = tf.nest.map_structure(lambda x: tf.pad(x, spare_slots), entries.tensors)
    in_memory_BT = tf.sequence_mask(lengths_B, steps, tf.float32)
    return Text(
        tokens=tf.pad(ids_BT, [[0, 0], [0, slots + 1 - steps]]),
        memory=Memory(mem_k, mem_v, lengths_B),
        hidden_sum=tf.reduce_sum(hidden_BTD * in_memory_BT[..., None], 1),
        count=tf.zeros_like(sizes_B),
    )


def read_in_pieces(model: Transformer, ids_BT: tf.Tensor) -> tuple[tf.Tensor, Memory]:
    """What `model.forward` gives. Read whole, a long text's attention would take the square of its length."""
    config, forward = model.config, active.current().forward
    if config.context <= TOKENS_IN_A_PASS:
        return forward(model, ids_BT, [])

    def read_on(hidden_BTD: tf.Tensor, memory: Memory) -> tuple[tf.Tensor, Memory]:
        done = tf.shape(hidden_BTD)[1]
        more_BTD, new = forward(model, ids_BT[:, done : done + TOKENS_IN_A_PASS], [memory])
        mem_k, mem_v = tf.nest.map_structure(lambda *both: tf.concat(both, 2), memory.tensors, new.tensors)
        return tf.concat([hidden_BTD, more_BTD], 1), Memory(mem_k, mem_v, memory.lengths + new.lengths)

    rows = tf.shape(ids_BT)[0]
    layers = (tf.TensorShape([None, config.memory_heads, None, config.key_width]),) * config.layers
    return tf.while_loop(
        lambda hidden_BTD, _: tf.shape(hidden_BTD)[1] < tf.shape(ids_BT)[1],
        read_on,
        (tf.zeros([rows, 0, config.width]), Memory.empty(config, rows, 0)),
        (tf.TensorShape([None, None, config.width]), Memory(layers, layers, tf.TensorShape([None]))),
    )


def _read_distinct(program: Callable[..., Text], slots: int, rows: Sequence[Sequence[int]]) -> Text:
    """Read each distinct row once, in a pass with others of about its length."""
    distinct = sorted(set(map(tuple, rows)), key=lambda ids: (len(ids), ids))
    parts = []
    for longest, similar in itertools.groupby(distinct, key=lambda ids: 1 << max(16, len(ids)).bit_length()):
        while batch := list(itertools.islice(similar, max(1, TOKENS_IN_A_PASS // longest))):
            sizes = [len(ids) for ids in batch]
            ids_BT = np.stack([np.pad(ids, (0, max(sizes) - len(ids))) for ids in batch])
            parts.append(program(*(tf.constant(value, tf.int32) for value in (ids_BT, sizes, slots))))
    order = tf.constant([distinct.index(tuple(ids)) for ids in rows])
    return tf.nest.map_structure(lambda *pieces: tf.gather(tf.concat(pieces, 0), order), *parts)
