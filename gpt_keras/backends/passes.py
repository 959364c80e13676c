"""The passes over the weights that decoding needs, as functions of NumPy arrays and paged memories.

Axis letters: R rows, 2 keys and values. The others are as in `gpt_keras.shapes`.
"""

import functools
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from gpt_keras.attention import PagedPast
from gpt_keras.backends import xla
from gpt_keras.backends.active import using
from gpt_keras.backends.pages import MOST_ROWS, PAGE_SIZE, Output, PagedMemory, PagePool
from gpt_keras.memory import Memory
from gpt_keras.model import Transformer

# Rows are padded to one of these. Each is compiled, and XLA's products are slow for the numbers between.
ROW_COUNTS = (1, 2, 3, 4, 8, 10, 16, 24, 32, 48, MOST_ROWS)
_READ_MULTIPLE = 8  # TensorFlow's own products are twice as fast for a multiple of this many rows.
_MOST_PROGRAMS = 32  # For one model. Each of a user's own losses has one.

_lock = threading.RLock()
_programs: weakref.WeakKeyDictionary[Transformer, dict[Hashable, Any]] = weakref.WeakKeyDictionary()


class Passes:
    """In the model's own precision. `QuantizedPasses` has the same methods."""

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._layers: np.ndarray | None = None  # The pool's, when they were last made tensors.
        self._tensors: list[tf.Tensor] = []

    def step(
        self, pool: PagePool, memories: Sequence[PagedMemory], ids_R: np.ndarray, shifts_RLD: np.ndarray
    ) -> Output:
        """One more token for each memory, which is read where it lies."""
        config, rows = pool.config, len(memories)
        pages_RM = np.zeros((rows, math.ceil(config.context / PAGE_SIZE)), np.int32)
        for pages_M, memory in zip(pages_RM, memories, strict=True):
            pages_M[: len(memory.pages)] = [page.number for page in memory.pages]
        lengths_R = np.array([memory.length for memory in memories], np.int32)
        inputs = [_padded(array) for array in (ids_R[:, None], shifts_RLD, pages_RM, lengths_R)]
        if pool.layers is not self._layers:
            self._layers, self._tensors = pool.layers, _as_tensors(pool)
        found = program(_step, self._model)(*inputs, self._tensors)
        return Output(*(as_array(tensor)[:rows] for tensor in found))

    def read(self, pool: PagePool, memories: Sequence[PagedMemory], ids_RT: np.ndarray) -> Output:
        """Several tokens for each memory. It is a plain graph, since XLA would compile each length."""
        steps = ids_RT.shape[1]
        ids_RT = np.pad(ids_RT, ((0, 0), (0, -steps % _READ_MULTIPLE)))
        found = program(_read, self._model)(tf.constant(ids_RT), dense(pool, memories))
        return Output(*(as_array(tensor)[:, :steps] for tensor in found))

    def logits(self, hidden_RD: np.ndarray) -> np.ndarray:
        if len(hidden_RD) > MOST_ROWS:
            return np.concatenate([self.logits(part) for part in np.split(hidden_RD, [MOST_ROWS])])
        return as_array(program(_logits, self._model)(_padded(hidden_RD)))[: len(hidden_RD)]


class Program:
    """`function(model, *static, *tensors)` as one graph for any number of rows and slots.

    Of each tensor the first axis may vary, and the slots of a memory and the tokens of a row too.
    """

    def __init__(self, function: Callable[..., Any], model: Transformer, *static: Hashable) -> None:
        # A program that held its model would keep both alive for ever.
        self._function = functools.partial(function, weakref.proxy(model), *static)
        self._graph: Any = None

    def __call__(self, *tensors: Any) -> Any:
        flat = tf.nest.flatten(tensors)
        with _lock:
            self._graph = self._graph or self._trace(tf.nest.map_structure(lambda _: None, tensors), flat)
        return self._graph(*flat)

    def _trace(self, structure: Any, flat: list[tf.Tensor]) -> Any:
        def run(*given: tf.Tensor) -> Any:
            return self._function(*tf.nest.pack_sequence_as(structure, given))

        return tf.function(run, autograph=False).get_concrete_function(*map(_any_size, flat))


def program(function: Callable[..., Any], model: Transformer, *static: Hashable) -> Program:
    """It is kept while the model lives."""
    with _lock:
        kept, key = _programs.setdefault(model, {}), (model.revision, function, static)
        kept[key] = kept.pop(key, None) or Program(function, model, *static)  # The latest used comes last.
        if len(kept) > _MOST_PROGRAMS:
            del kept[next(iter(kept))]
        return kept[key]


def forward(
    model: Transformer,
    ids_RT: tf.Tensor,
    memory: Any,
    shifts_RLD: tf.Tensor | None = None,
    xla_on: bool = True,
) -> tuple[tf.Tensor, Memory]:
    """`model.forward`, with one function for all the blocks. So compiling takes as long as for one layer."""
    shared = tf.function(
        functools.partial(xla.run_like, model.blocks[0]), jit_compile=xla_on, autograph=False
    )

    def run_block(block: Any, x_BTD: tf.Tensor, **inputs: Any) -> Any:
        return shared(xla.weights_of(block), x_BTD, inputs)

    shifts = None if shifts_RLD is None else tf.split(shifts_RLD, model.config.layers, 1)
    with using(xla.INSIDE_XLA if xla_on else xla.EXACT):
        return model.forward(ids_RT, [memory], value_shifts=shifts, run_block=run_block)


def dense(pool: PagePool, memories: Sequence[PagedMemory]) -> Memory:
    """A copy of the memories as tensors: what gradients are taken on."""
    dense_L2BHSK = pool.dense(memories)
    mem_k, mem_v = (tuple(map(tf.constant, dense_L2BHSK[:, part])) for part in (0, 1))
    return Memory(mem_k, mem_v, tf.constant([memory.length for memory in memories]))


def _as_tensors(pool: PagePool) -> list[tf.Tensor]:
    """Each layer's pages, as a tensor of bits that shows what the host writes."""
    return [tf.experimental.dlpack.from_dlpack(layer.__dlpack__()) for layer in pool.layers.view(np.uint32)]


def as_array(tensor: tf.Tensor) -> np.ndarray:
    """Without the copy that `numpy()` makes. It cannot be written to."""
    return np.asarray(memoryview(tensor))


def stacked(memory: Memory) -> tf.Tensor:
    """[R, T, L, 2, H, K]: a memory's keys and values, as a pool takes them."""
    entries_2LRHTK = tf.stack([tf.stack(memory.mem_k), tf.stack(memory.mem_v)])
    return tf.transpose(entries_2LRHTK, [2, 4, 1, 0, 3, 5])


class _Paged(NamedTuple):
    """Stands for a `Memory` in the forward pass."""

    layers: Sequence[tf.Tensor]
    pages: tf.Tensor
    lengths: tf.Tensor

    def pasts(self) -> list[PagedPast]:
        return [PagedPast(layer, self.pages, self.lengths) for layer in self.layers]


def _step(
    model: Transformer, ids_R1: tf.Tensor, shifts_RLD: tf.Tensor, pages_RM: tf.Tensor, *others: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    lengths_R, layers = others
    memory = _Paged(layers, pages_RM, lengths_R)
    hidden_R1D, new = forward(model, tf.ensure_shape(ids_R1, [None, 1]), memory, shifts_RLD)
    return hidden_R1D, stacked(new)


def _read(model: Transformer, ids_RT: tf.Tensor, memory: Memory) -> tuple[tf.Tensor, tf.Tensor]:
    hidden_RTD, new = forward(model, ids_RT, memory, xla_on=False)
    return hidden_RTD, stacked(new)


def _logits(model: Transformer, hidden_RD: tf.Tensor) -> tf.Tensor:
    with using(xla.FEW):
        return model.logits(hidden_RD)


def _padded(array: np.ndarray) -> tf.Tensor:
    padded = np.zeros((next(n for n in ROW_COUNTS if n >= len(array)), *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return tf.constant(padded)


def _any_size(tensor: tf.Tensor) -> tf.TensorSpec:
    shape = [None, *tensor.shape[1:]][: tensor.shape.rank]
    if tensor.shape.rank == 4:
        shape[2] = None  # A memory's slots.
    elif tensor.shape.rank == 2 and tensor.dtype == tf.int32:
        shape[1] = None  # Tokens.
    return tf.TensorSpec(shape, tensor.dtype)
