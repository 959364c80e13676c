"""What the decoding step carries from token to token, and how a prompt becomes it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from decoding.engine.programs import traced
from gpt_keras import Memory, Transformer, randomness
from gpt_keras.backends.xla import Backend

_MIN_SLOTS = 64
_PREFILL_TOKENS = 1024
_PREFILL_INPUTS = tuple(tf.TensorSpec([None] * rank, tf.int32) for rank in (2, 1, 0))


@dataclass(frozen=True)
class Plan:
    """The part of steering that shapes the compiled program. Equal plans share one."""

    method: Callable[..., Any] | None = None  # One of `pplm.steer` and `budget.steer`.
    losses: tuple[Callable[..., tf.Tensor], ...] = ()
    horizon: int = 0
    streams: int = 0  # How many perturbed memories the method keeps,
    beside_clean: bool = False  # and whether they run in one pass with the clean one.


class Steering(NamedTuple):
    """The part of steering that is data."""

    weights: tuple[tf.Tensor, ...] = ()  # For each of the plan's losses: its weight,
    tensors: tuple[tuple[tf.Tensor, ...], ...] = ()  # and its arguments.
    control: tuple[tf.Tensor, ...] = ()  # The learned controls' summed shifts and gains, if there are any.


class State(NamedTuple):
    """Every field has the batch as its first axis."""

    tokens: tf.Tensor  # The window. Its newest token, at `memory.lengths`, is not yet in the memory.
    memory: Memory
    hidden_sum: tf.Tensor  # Of the positions in the memory.
    steered: tuple[Memory, ...]  # The perturbed memories.
    norms: tf.Tensor  # The largest gradient norm so far, a layer.
    pushed: tuple[tf.Tensor, ...]  # How hard each stream pushed the last few tokens: a fading sum.
    key: tf.Tensor
    count: tf.Tensor  # Tokens generated so far.
    done: tf.Tensor


def slots_for(needed: int, context: int) -> int:
    """Memory sizes are powers of two, so that all lengths share a few compiled shapes."""
    return min(context, max(_MIN_SLOTS, 1 << (needed - 1).bit_length()))


def window(ids: tf.Tensor, context: int) -> tf.Tensor:
    """Positions are absolute, so a text past the context starts afresh from its last three quarters."""
    size = tf.size(ids)
    return tf.concat([ids[:1], ids[tf.where(size > context, size - context * 3 // 4, 1) :]], 0)


def row_key(seed: tf.Tensor | int, sample: tf.Tensor | int, prompt_ids: tf.Tensor) -> tf.Tensor:
    """Randomness depends on the seed, the prompt and the sample's number, and never on the batch."""
    mixed = randomness.fold_in(tf.cast(prompt_ids, tf.uint32), tf.range(tf.size(prompt_ids)))
    digest = tf.reduce_sum(tf.cast(mixed, tf.int64)) % 2**32
    return randomness.fold_in(randomness.fold_in(tf.cast(seed, tf.uint32), digest), sample)


def read_texts(
    model: Transformer, backend: Backend, plan: Plan, texts: Sequence[Sequence[int]], slots: int
) -> State:
    """Read each distinct text once, with others of about its length. The caller sets `key` and `count`."""
    windows = {
        text: window(tf.constant(text), model.config.context).numpy() for text in set(map(tuple, texts))
    }
    order, parts = sorted(windows, key=lambda text: (len(windows[text]), text)), []
    for bits, group in itertools.groupby(order, key=lambda text: max(16, len(windows[text])).bit_length()):
        while batch := [windows[text] for text in itertools.islice(group, max(1, _PREFILL_TOKENS >> bits))]:
            ids_BT = np.stack([np.pad(ids, (0, len(batch[-1]) - len(ids))) for ids in batch])
            inputs = (tf.constant(x, tf.int32) for x in (ids_BT, list(map(len, batch)), slots))
            parts.append(traced(prefill, model, backend, *_PREFILL_INPUTS)(*inputs))
    rows = tf.constant([order.index(tuple(text)) for text in texts])
    return first_state(plan, *tf.nest.map_structure(lambda *xs: tf.gather(tf.concat(xs, 0), rows), *parts))


def prefill(
    model: Transformer, ids_BT: tf.Tensor, sizes_B: tf.Tensor, slots: tf.Tensor
) -> tuple[tf.Tensor, Memory, tf.Tensor]:
    """A state's first three fields, from windows that are padded on the right."""
    steps, last_B = tf.shape(ids_BT)[1], sizes_B - 1
    hidden_BTD, new = model.forward(ids_BT)
    padding = [[0, 0], [0, 0], [0, slots - steps], [0, 0]]
    mem_k, mem_v = tf.nest.map_structure(lambda x: tf.pad(x, padding), new[:2])
    hidden_sum_BD = tf.reduce_sum(hidden_BTD * tf.sequence_mask(last_B, steps, tf.float32)[..., None], 1)
    return tf.pad(ids_BT, [[0, 0], [0, slots + 1 - steps]]), Memory(mem_k, mem_v, last_B), hidden_sum_BD


def first_state(plan: Plan, tokens_BS: tf.Tensor, memory: Memory, hidden_sum_BD: tf.Tensor) -> State:
    rows = tokens_BS.shape[0]
    return State(
        tokens=tokens_BS,
        memory=memory,
        hidden_sum=hidden_sum_BD,
        # Copies, since a backend may write in place.
        steered=tf.nest.map_structure(lambda x: x + 0, (memory,) * plan.streams),
        norms=tf.zeros([rows, len(memory.mem_k)]),
        pushed=(tf.zeros([rows]),) * plan.streams,
        key=tf.zeros([rows], tf.uint32),
        count=tf.zeros([rows], tf.int32),
        done=tf.zeros([rows], tf.bool),
    )
