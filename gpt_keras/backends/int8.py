"""Eight-bit matrix products, for decoding and PPLM. The model keeps its own weights and its forward pass.

Each row of a matrix, and each row of its input, is rounded to 8 bits. Rounded as they are, a few channels of
GPT-2 would take all the levels. So both are centred first, and each input channel's spread is shared evenly
between the input and the weights (SmoothQuant: Xiao et al., arXiv 2211.10438).
"""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gpt_keras import identity
from gpt_keras.backends.active import using
from gpt_keras.backends.litert import Map, Maps
from gpt_keras.backends.xla import Backend
from gpt_keras.model import Transformer

# Model-written. Inputs' centres and spreads are measured on it.
_CALIBRATION = """By the time the ferry reached the island, the rain had stopped. "Is that your house?" she \
asked, and he laughed: it was only the lighthouse.

Officials said on Tuesday that prices rose 3.4% in 2015, the largest increase for nearly a decade. \
Researchers at the university (who were not involved) believe the data may be wrong. To try it yourself, \
open the file, choose a new name and click Save. I really loved this game, but the ending was awful!"""
_QUIET = 0.5  # A channel that this short text leaves quiet may not stay so: all gain this much of the mean.
_CHUNK = 2**18  # Weights rounded at a time, so that no float32 copy of a whole matrix is made.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_lock = threading.Lock()
_kept: weakref.WeakKeyDictionary[Transformer, "Rounded"] = weakref.WeakKeyDictionary()


def backend(model: Transformer, both_ways: bool) -> "Rounded":
    """The model's one 8-bit backend, with its weights as they are now. Gradients need them `both_ways`."""
    with _lock:
        if model not in _kept:
            _kept[model] = Rounded(model)
        _kept[model].refresh(model, both_ways)
        return _kept[model]


def weights(model: Transformer) -> list[keras.Variable]:
    """The matrices that a pass multiplies by."""
    return [model.output_matrix, *(weight for weight in model.weights if weight.name == "kernel")]


class Rounded(Backend):
    """LiteRT does the products. XLA cannot call out to it, so the program around them is a plain graph."""

    def __init__(self, model: Transformer) -> None:
        self._weights = weights(model)
        self._numbers = {id(weight): number for number, weight in enumerate(self._weights)}
        self._made_on, self._both_ways = "", False

    def refresh(self, model: Transformer, both_ways: bool) -> None:
        digest = identity.digest(model)
        both_ways = both_ways or self._both_ways  # Once made, the other direction is kept.
        if digest == self._made_on and both_ways == self._both_ways:
            return
        inputs = _measure_inputs(model)
        maps, centres = [], []
        for weight in self._weights:
            weight_OI = identity.values(weight)
            centre_I, spread_I = inputs[id(weight)]
            maps.append(_round(weight_OI, spread_I))
            centres.append((centre_I, weight_OI @ centre_I))
        threads = tf.config.threading.get_intra_op_parallelism_threads() or _CORES
        if both_ways:
            maps += [one.transposed() for one in maps]
        self._maps = Maps(maps, threads)
        self._centres = centres
        self._made_on, self._both_ways = digest, both_ways

    def program(self, function: Callable[..., Any], inputs: tuple | None) -> Callable[..., Any]:
        # Not on the single-threaded executor, whose nested calls deadlock when the thread pool is small.
        graph = tf.function(function, inputs, autograph=False)

        def run(*tensors: Any) -> Any:
            try:
                return graph(*tensors)
            except tf.errors.UnknownError as error:
                if "KeyboardInterrupt" in error.message:  # Ctrl-C during a product comes back as this.
                    raise KeyboardInterrupt from None
                raise

        return run

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        number = self._numbers[id(weight_OI)]

        def centred(x_RI: np.ndarray) -> np.ndarray:
            centre_I, offset_O = self._centres[number]
            y_RO = self._maps.apply(number, x_RI - centre_I)
            y_RO += offset_O
            return y_RO

        return _linear(x_RI, centred, weight_OI.shape[0], lambda dy: self._back(number, dy))

    def blend(self, y_RO: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        if id(weight_OI) not in self._numbers:
            # An embedding that is not also the output. Only PPLM's look-ahead multiplies by it.
            return super().blend(y_RO, weight_OI)
        number = self._numbers[id(weight_OI)]
        return _linear(
            y_RO, lambda y: self._back(number, y), weight_OI.shape[1], lambda dx: self._maps.apply(number, dx)
        )

    def _back(self, number: int, y_RO: np.ndarray) -> np.ndarray:
        return self._maps.apply(len(self._numbers) + number, y_RO)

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


def _linear(x: tf.Tensor, forth: Callable, width: int, back: Callable) -> tf.Tensor:
    """Rounding has no gradient, so that of a map is the same map in the other direction."""

    def call(function: Callable, x: tf.Tensor, width: int) -> tf.Tensor:
        y = tf.numpy_function(function, [tf.cast(x, tf.float32)], tf.float32, stateful=False)
        y.set_shape([x.shape[0], width])
        return tf.cast(y, x.dtype)

    input_width = x.shape[1]  # The gradient must not hold `x` itself: see `xla._for_backward`.

    @tf.custom_gradient
    def apply(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(dy: tf.Tensor) -> tf.Tensor:
            return call(back, dy, input_width)

        return call(forth, x, width), gradient

    return apply(x)


def _measure_inputs(model: Transformer) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """The centre and spread of each matrix's input channels, by the id of the matrix."""
    found = {}

    class Measuring(Backend):
        def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
            usual_RI = np.asarray(x_RI, np.float32)[1:]  # The first position is unlike any other.
            found[id(weight_OI)] = usual_RI.mean(0), usual_RI.std(0)
            return super().project(x_RI, weight_OI)

    ids = [model.tokenizer.start_id, *model.tokenizer.encode(_CALIBRATION)][: model.config.context]
    with using(Measuring()):
        model(tf.constant([ids]))
    return found


def _round(weight_OI: np.ndarray, spread_I: np.ndarray) -> Map:
    """The matrix in 8 bits, for inputs whose channels have this spread."""
    outputs, inputs = weight_OI.shape
    rows_at_once = max(1, _CHUNK // inputs)
    chunks = [slice(first, first + rows_at_once) for first in range(0, outputs, rows_at_once)]

    # Scaling each input channel by `before`, and its weights by the inverse, gives both the same spread.
    mean_I = weight_OI.mean(0)
    variance_I = sum(np.square(weight_OI[chunk] - mean_I).sum(0) for chunk in chunks) / outputs
    weight_spread_I = np.sqrt(variance_I) + 1e-12
    input_spread_I = spread_I + _QUIET * spread_I.mean() + 1e-12
    before_I = np.sqrt(weight_spread_I / input_spread_I)

    # Each row then gets the scale, `after`, at which its largest weight is level 127.
    after_O = np.empty(outputs, np.float32)
    levels_OI = np.empty(weight_OI.shape, np.int8)
    for chunk in chunks:
        smooth = (weight_OI[chunk] - mean_I) / before_I
        after_O[chunk] = np.abs(smooth).max(1) / 127 + 1e-20
        levels_OI[chunk] = np.rint(smooth / after_O[chunk, None])
    return Map(after_O, levels_OI, before_I, np.ones_like(after_O), mean_I)
