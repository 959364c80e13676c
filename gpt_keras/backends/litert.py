"""Eight-bit linear maps, run by LiteRT from inside a TensorFlow graph.

The model file is written directly, a small graph for each map: that takes a moment, where LiteRT's converter
takes a minute or more for each batch shape and kind of steering.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

try:
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.interpreter import Interpreter
except ImportError as error:
    raise ValueError(
        '8-bit decoding needs LiteRT; in the project folder, run: pip install ".[int8]"'
    ) from error

_MAX_ROWS = 32  # Each map keeps buffers for the most rows that it has been given.
_STAND_IN_OFFSET = 2  # Not 0, which a flatbuffer would leave out as the default.
_NO_BIAS = -1
_CODES = _PRODUCT, _TIMES, _PLUS = (
    schema.BuiltinOperator.FULLY_CONNECTED,
    schema.BuiltinOperator.MUL,
    schema.BuiltinOperator.ADD,
)


class Map(NamedTuple):
    """The matrix after · levels · before + down · across: scaled int8 levels, and an exact part of rank 1."""

    after_O: np.ndarray
    levels_OI: np.ndarray
    before_I: np.ndarray
    down_O: np.ndarray
    across_I: np.ndarray

    def transposed(self) -> "Map":
        return Map(self.before_I, self.levels_OI.T, self.after_O, self.across_I, self.down_O)


def start() -> None:
    """Run a map of one weight. LiteRT announces itself on stderr the first time, which a command can hide."""
    one = np.ones(1, np.float32)
    Maps([Map(one, np.ones((1, 1), np.int8), one, one, one)], 1).apply(0, one[None])


class Maps:
    """One interpreter serves every map, so that they share its threads."""

    def __init__(self, maps: Sequence[Map], threads: int) -> None:
        interpreter = Interpreter(model_content=_model_file(maps), num_threads=threads)
        self._runners = [interpreter.get_signature_runner(str(number)) for number in range(len(maps))]
        self._lock = threading.Lock()

    def apply(self, number: int, x_RI: np.ndarray) -> np.ndarray:
        """LiteRT rounds each row of the input to 256 levels of its own."""
        if len(x_RI) > _MAX_ROWS:
            parts = np.split(x_RI, range(_MAX_ROWS, len(x_RI), _MAX_ROWS))
            return np.concatenate([self.apply(number, part) for part in parts])
        with self._lock:
            return self._runners[number](x=x_RI)["y"]


def _model_file(maps: Sequence[Map]) -> bytes:
    arrays: list[np.ndarray] = []
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code) for code in _CODES],
        subgraphs=[_graph(one, arrays) for one in maps],
    )
    model.signatureDefs = [
        schema.SignatureDefT(
            [schema.TensorMapT("x", 0)], [schema.TensorMapT("y", graph.outputs[0])], str(n), n
        )
        for n, graph in enumerate(model.subgraphs)
    ]

    # The arrays follow the flatbuffer, which could hold 2 GB at most. It names their offsets, and those
    # depend on its own size, so it is written once with a stand-in offset just to measure it.
    header_size = len(_header(model, arrays, first_offset=_STAND_IN_OFFSET))
    header = _header(model, arrays, first_offset=_padded(header_size))
    pieces: list[Any] = []
    for part in (np.frombuffer(header, np.uint8), *arrays):
        padding = bytes(_padded(part.nbytes) - part.nbytes)
        pieces += [np.ascontiguousarray(part), padding]
    return b"".join(pieces)


def _header(model: Any, arrays: Sequence[np.ndarray], first_offset: int) -> bytes:
    """The model's flatbuffer, for a file in which the arrays lie one after another from `first_offset`."""
    model.buffers = [schema.BufferT()]  # Buffer 0 stands for "no data".
    offset = first_offset
    for array in arrays:
        model.buffers.append(schema.BufferT(None, offset, array.nbytes))
        offset += _padded(array.nbytes)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return builder.Output()


def _padded(size: int) -> int:
    """LiteRT wants its arrays aligned, and may read a little past their ends."""
    return (size + 127) // 64 * 64


def _graph(one: Map, arrays: list[np.ndarray]) -> Any:
    """Its constants are added to `arrays`."""
    graph = schema.SubGraphT(tensors=[], inputs=[0], outputs=[], operators=[])
    outputs, inputs = one.levels_OI.shape

    def tensor(**fields: Any) -> int:
        graph.tensors.append(schema.TensorT(**fields))
        return len(graph.tensors) - 1

    def rows(width: int) -> int:
        return tensor(shape=[1, width], shapeSignature=[-1, width])

    def constant(array: np.ndarray, **fields: Any) -> int:
        arrays.append(array)
        return tensor(shape=array.shape, buffer=len(arrays), **fields)

    def operation(code: int, a: int, b: int, width: int) -> int:
        operands = [a, b, _NO_BIAS] if code == _PRODUCT else [a, b]
        out = rows(width)
        graph.operators.append(schema.OperatorT(_CODES.index(code), operands, [out]))
        return out

    x = rows(inputs)
    scales = schema.QuantizationParametersT(scale=one.after_O, zeroPoint=np.zeros(outputs, np.int64))
    levels = constant(one.levels_OI, type=schema.TensorType.INT8, quantization=scales)
    smoothed = operation(_TIMES, x, constant(one.before_I), inputs)
    rounded = operation(_PRODUCT, smoothed, levels, outputs)
    shared = operation(_PRODUCT, x, constant(one.across_I[None]), 1)
    exact = operation(_TIMES, shared, constant(one.down_O), outputs)
    graph.outputs = [operation(_PLUS, rounded, exact, outputs)]
    return graph
