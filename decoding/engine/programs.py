"""Compiled programs, kept while their model lives and they are among the latest used."""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import tensorflow as tf

from decoding.engine import kept_graphs
from gpt_keras import Transformer
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import EXACT, Backend
from gpt_keras_common import program_cache

# For each model. Letting a program go frees its graph, but TensorFlow keeps XLA's machine code until the
# process ends, and would compile a second copy. So the limit lies above what the usual shapes come to.
MAX_PROGRAMS = 64
_lock = threading.Lock()
_programs: weakref.WeakKeyDictionary[Transformer, OrderedDict[tuple, Any]] = weakref.WeakKeyDictionary()


def compiled(
    function: Callable[..., Any],
    model: Transformer,
    *static: Hashable,
    backend: Backend = EXACT,
    result_like: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`function(model, *static, ...)` as a function of its remaining, tensor arguments: a program a shape.

    With `result_like`, which gives the structure of its result from those tensors, a command keeps its graph.
    """

    def run(*tensors: Any) -> Any:
        def build() -> Any:
            program = backend.program(_bound(function, model, static, backend), None)
            if result_like is None or backend is not EXACT or not program_cache.is_on():
                return program
            return kept_graphs.kept(program, model, repr((function, static)), tensors, result_like(*tensors))

        shapes = tuple(tuple(tensor.shape) for tensor in tf.nest.flatten(tensors))
        return _kept(model, (function, static, backend, shapes), build)(*tensors)

    return run


def traced(
    function: Callable[..., Any], model: Transformer, backend: Backend, *inputs: tf.TensorSpec
) -> Callable[..., Any]:
    """`function(model, ...)` as one graph for every shape, where XLA would spend seconds on each."""

    def build() -> Any:
        eager = _bound(function, model, (), backend)
        return _EagerAtFirst(eager, backend.program(eager, inputs))

    return _kept(model, (function, backend), build)


def uncompiled(
    function: Callable[..., Any], model: Transformer, *static: Hashable, backend: Backend = EXACT
) -> Callable[..., Any]:
    """What `compiled` gives, an operation at a time. It starts at once, and is several times slower."""
    return _bound(function, model, static, backend)


def has_compiled(model: Transformer, function: Callable[..., Any], *static: Hashable) -> bool:
    """For any shape."""
    with _lock:
        return any(key[:2] == (function, static) for _, key in _programs.get(model, ()))


class _EagerAtFirst:
    """Tracing a plain graph takes longer than it saves in one call, and most commands make only one."""

    def __init__(self, eager: Callable[..., Any], graph: Callable[..., Any]) -> None:
        self._eager, self._graph = eager, graph
        self._called_before = False

    def __call__(self, *tensors: Any) -> Any:
        function = self._graph if self._called_before else self._eager
        self._called_before = True
        return function(*tensors)


def _bound(
    function: Callable[..., Any], model: Transformer, static: tuple, backend: Backend
) -> Callable[..., Any]:
    proxy = weakref.proxy(model)  # A program that held its model would keep both alive for ever.

    def run(*tensors: Any) -> Any:
        with using(backend):
            return function(proxy, *static, *tensors)

    return run


def _kept(model: Transformer, key: Hashable, build: Callable[[], Any]) -> Any:
    """The model's program under `key`. Past the limit, the one that was used longest ago is let go."""
    key = (model.revision, key)
    with _lock:
        programs = _programs.setdefault(model, OrderedDict())
        if key not in programs:
            programs[key] = build()
        programs.move_to_end(key)
        if len(programs) > MAX_PROGRAMS:
            programs.popitem(last=False)
        return programs[key]
