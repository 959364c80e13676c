"""The 8-bit backend: a pass through the model is one call of a LiteRT program.

XLA cannot call out to LiteRT, so the decoding step around the passes is a plain graph, in which only the
functions marked `ops.fused` are compiled. The model keeps its own weights.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gpt_keras import identity
from gpt_keras.backends.eight_bits.programs import Programs
from gpt_keras.backends.eight_bits.runtime import HostMemory
from gpt_keras.backends.xla import Backend, for_backward
from gpt_keras.memory import Memory
from gpt_keras.model import Transformer
from gpt_keras.shapes import sizes

_lock = threading.Lock()
_kept: weakref.WeakKeyDictionary[Transformer, "Rounded"] = weakref.WeakKeyDictionary()


def backend(model: Transformer) -> "Rounded":
    """The model's one 8-bit backend, with its weights as they are now."""
    with _lock:
        digest = identity.digest(model)
        if model not in _kept:
            _kept[model] = Rounded(model, Programs(model, digest))
        elif _kept[model].programs.digest != digest:
            _kept[model].programs = Programs(model, digest)
        return _kept[model]


class Rounded(Backend):
    def __init__(self, model: Transformer, programs: Programs) -> None:
        self.programs, self._config, self._output_id = programs, model.config, id(model.output_matrix)
        self._views: dict[int, np.ndarray] = {}  # Of the last pass's memories, by their addresses.

    def program(self, function: Callable[..., Any], inputs: tuple | None) -> Callable[..., Any]:
        # Not on the single-threaded executor, whose nested calls deadlock when the thread pool is small.
        graph = tf.function(function, inputs, autograph=False)

        def run(*tensors: Any) -> Any:
            try:
                return graph(*tensors)
            except tf.errors.UnknownError as error:
                if "KeyboardInterrupt" in error.message:  # Ctrl-C during a pass comes back as this.
                    raise KeyboardInterrupt from None
                raise

        return run

    def forward(
        self, model: Any, inputs: tf.Tensor, memories: Sequence[Memory], shifts_BLD: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, Memory]:
        config, (rows, steps) = self._config, sizes(inputs)[:2]
        if shifts_BLD is None:
            shifts_BLD = tf.zeros([rows, config.layers, config.attention_width])
        given = [inputs, shifts_BLD, *tf.nest.flatten(memories)]
        hidden_BTD, entries_MBHTK = _on_host(self._run_forward, given, outputs=2)
        hidden_BTD.set_shape([*inputs.shape[:2], config.width])
        entries_MBHTK.set_shape(
            [2 * config.layers, inputs.shape[0], config.memory_heads, inputs.shape[1], config.key_width]
        )
        entries = tf.unstack(entries_MBHTK)
        new = Memory(tuple(entries[: config.layers]), tuple(entries[config.layers :]), tf.fill([rows], steps))
        if memories and memories[0].mem_k[0].shape.is_fully_defined():
            # Each memory's rows get a gradient of their own, so that a tape pays only for those it watches.
            shares = [tf.split(tensor, len(memories)) for tensor in (hidden_BTD, inputs, shifts_BLD)]
            hidden_BTD = tf.concat(list(map(self._with_gradient, *shares, memories)), 0)
        return hidden_BTD, new

    def _with_gradient(
        self, hidden_BTD: tf.Tensor, inputs: tf.Tensor, shifts_BLD: tf.Tensor, memory: Memory
    ) -> tf.Tensor:
        """`hidden`, with gradients for the memory's keys and values, and for inputs that are embeddings."""
        held = [for_backward(tensor) for tensor in (inputs, shifts_BLD, *tf.nest.flatten(memory))]
        backend = weakref.proxy(self)

        def backward(upstream_BTD: tf.Tensor) -> list[tf.Tensor | None]:
            inputs, shifts_BLD, *tensors, lengths_B = (tensor() for tensor in held)
            given = [upstream_BTD, inputs, shifts_BLD, *tensors, lengths_B]
            for_inputs, by_slot, by_width = _on_host(backend._run_backward, given, outputs=3)
            factors = zip(tf.unstack(by_slot, len(tensors)), tf.unstack(by_width, len(tensors)), strict=True)
            for_memory = [tf.matmul(*both, transpose_a=True) for both in factors]
            return [
                tf.ensure_shape(for_inputs, inputs.shape) if inputs.dtype.is_floating else None,
                *(tf.ensure_shape(gradient, tensors[0].shape) for gradient in for_memory),
            ]

        return _depending_on([inputs, *memory.mem_k, *memory.mem_v], hidden_BTD, backward)

    def _run_forward(self, inputs: np.ndarray, shifts_BLD: np.ndarray, *flat: np.ndarray) -> Any:
        size, memories = 2 * self._config.layers + 1, []
        views: dict[int, np.ndarray] = {}
        for first in range(0, len(flat), size):
            *arrays, lengths_B = flat[first : first + size]
            # The program knows a memory by its arrays. A view holds its tensor, so no other has that address.
            by_address = {array.__array_interface__["data"][0]: array for array in arrays}
            views |= {address: self._views.get(address, array) for address, array in by_address.items()}
            known = [views[address] for address in by_address] if len(by_address) == len(arrays) else arrays
            memories.append(HostMemory(known, lengths_B))
        self._views = views
        return self.programs.forward(inputs, memories, shifts_BLD)

    def _run_backward(self, upstream_BTD: np.ndarray, inputs: np.ndarray, shifts_BLD: Any, *flat: Any) -> Any:
        return self.programs.backward(inputs, HostMemory(flat[:-1], flat[-1]), shifts_BLD, upstream_BTD)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return self._product(x_RI, weight_OI, is_back=False)

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return self._product(y_RO, weight_OI, is_back=True)

    def _product(self, x: tf.Tensor, weight_OI: Any, is_back: bool) -> tf.Tensor:
        """Outside `forward`, only the output matrix is rounded. Its gradient is the other direction."""
        if id(weight_OI) != self._output_id:
            return (super().blend if is_back else super().project)(x, weight_OI)
        backend, widths = weakref.proxy(self), tuple(weight_OI.shape)

        def multiply(x: tf.Tensor, is_back: bool) -> tf.Tensor:
            def on_host(x: np.ndarray) -> list[np.ndarray]:
                return [backend.programs.blend(x) if is_back else backend.programs.logits(x)]

            (y,) = _on_host(on_host, [x], outputs=1)
            y.set_shape([x.shape[0], widths[is_back]])
            return y

        return _depending_on([x], multiply(x, is_back), lambda upstream: multiply(upstream, not is_back))

    def write(self, old_BHSK: tf.Tensor, slots_BT: tf.Tensor, new_BHTK: tf.Tensor) -> tf.Tensor:
        """In place, where a plain graph's scatter would copy the whole memory for every token."""
        rows, heads, slots, width = old_BHSK.shape
        first_BH1 = slots * np.arange(rows * heads, dtype=np.int32).reshape(rows, heads, 1)
        index_BHT = first_BH1 + slots_BT[:, None]
        written = tf.raw_ops.InplaceUpdate(
            x=tf.reshape(old_BHSK, [-1, width]),
            i=tf.reshape(index_BHT, [-1]),
            v=tf.reshape(new_BHTK, [-1, width]),
        )
        return tf.reshape(written, old_BHSK.shape)

    def fuse(self, function: Callable[..., Any], *args: Any) -> Any:
        """Not for a prompt, whose every length would be compiled anew."""
        shapes_are_fixed = all(x.shape.is_fully_defined() for x in tf.nest.flatten(args) if tf.is_tensor(x))
        if shapes_are_fixed and not tf.executing_eagerly():
            return _compiled(function)(*args)
        return function(*args)


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


def _depending_on(sources: Sequence[tf.Tensor], result: tf.Tensor, backward: Callable[..., Any]) -> tf.Tensor:
    """`result`, which a tape carries back to the `sources` through `backward`."""
    return tf.custom_gradient(lambda *_: (tf.identity(result), backward))(*sources)


def _on_host(function: Callable[..., Any], tensors: Sequence[tf.Tensor], outputs: int) -> list[tf.Tensor]:
    """`function` of NumPy views of the tensors. `tf.numpy_function` would copy them. No tape sees this."""

    def on_views(*given: tf.Tensor) -> Any:
        return list(function(*(np.asarray(memoryview(tensor)) for tensor in given)))

    found = tf.py_function(on_views, tensors, [tf.float32] * outputs)
    return [tf.stop_gradient(tensor) for tensor in found]
