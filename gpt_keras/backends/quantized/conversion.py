"""From signatures to the bytes of a LiteRT program. TensorFlow's converter does all but the weights."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from gpt_keras.backends.quantized.rounding import Levels
from gpt_keras.backends.quantized.signatures import Signature
from gpt_keras_common.commands import silenced

_STAND_IN_OFFSET = 2  # Not 0, which a flatbuffer would leave out as the default.
_NO_TENSOR = -1


def convert(signatures: dict[str, Signature]) -> Iterator[Any]:
    """The file, in pieces. The signatures keep their order."""
    first_names: dict[Any, str] = {}
    for name, signature in signatures.items():
        first_names.setdefault(signature.function, name)
    converted = _without_weights({name: signatures[name] for name in first_names.values()})
    program = schema.ModelT.InitFromPackedBuf(converted, 0)
    patterns = {
        described.signatureKey.decode(): (described, program.subgraphs[described.subgraphIndex])
        for described in program.signatureDefs
    }
    program.signatureDefs, program.subgraphs, constants = [], [], _Constants(program)
    for number, (name, signature) in enumerate(signatures.items()):
        described, graph = copy.deepcopy(patterns[first_names[signature.function]])
        described.signatureKey, described.subgraphIndex = name.encode(), number
        constants.put_in(described, graph, _named(signature.weights))
        program.signatureDefs.append(described)
        program.subgraphs.append(graph)

    # The weights follow the flatbuffer, which could hold 2 GB at most. It names their offsets, and those
    # depend on its own size, so it is written once with a stand-in offset just to measure it.
    weights = list(constants.buffers.values())
    size = len(_flatbuffer(program, weights, _STAND_IN_OFFSET))
    header = np.frombuffer(_flatbuffer(program, weights, _padded(size)), np.uint8)
    for array in (header, *(values for _, values in weights)):
        yield np.ascontiguousarray(array)
        yield bytes(_padded(array.nbytes) - array.nbytes)


def _named(weights: Any) -> dict[str, Any]:
    return {f"weight_{n}": weight for n, weight in enumerate(tf.nest.flatten(weights)) if weight is not None}


def _without_weights(signatures: dict[str, Signature]) -> bytes:
    functions = {name: _traced(signature) for name, signature in signatures.items()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tempfile.TemporaryDirectory() as folder, silenced():
        tf.saved_model.save(tf.Module(), folder, functions, options)
        return tf.lite.TFLiteConverter.from_saved_model(folder, list(signatures)).convert()


def _traced(signature: Signature) -> Any:
    function, inputs, weights = signature
    specs = {
        name: tf.TensorSpec(weight.shape, tf.float32 if isinstance(weight, Levels) else weight.dtype)
        for name, weight in _named(weights).items()
    }
    # A trace may outlive the conversion, so it holds the weights' nesting and not the weights.
    nesting, count = tf.nest.map_structure(lambda _: None, weights), len(tf.nest.flatten(weights))

    def run(**given: tf.Tensor) -> Any:
        stand_ins = [given.pop(f"weight_{number}", None) for number in range(count)]
        return function(tf.nest.pack_sequence_as(nesting, stand_ins), **given)

    return tf.function(run, autograph=False).get_concrete_function(**inputs, **specs)


class _Constants:
    """Turns the inputs that stand for weights into constants. The file has each array once."""

    def __init__(self, program: Any) -> None:
        self._program = program
        self.buffers: dict[int, tuple[int, np.ndarray]] = {}  # By the array's id: its buffer's number.

    def put_in(self, described: Any, graph: Any, weights: dict[str, Any]) -> None:
        used = {int(number) for operator in graph.operators for number in operator.inputs}
        for given in described.inputs:
            weight, tensor = weights.get(given.name.decode()), graph.tensors[given.tensorIndex]
            if weight is None or given.tensorIndex not in used:
                continue
            if isinstance(weight, Levels):
                tensor.type = schema.TensorType.INT4 if weight.is_in_blocks else schema.TensorType.INT8
                tensor.quantization, weight = self._scales(graph, weight), weight.levels
            tensor.buffer = self._buffer(weight)
        described.inputs = [given for given in described.inputs if given.name.decode() not in weights]
        graph.inputs = [given.tensorIndex for given in described.inputs]

    def _scales(self, graph: Any, matrix: Levels) -> Any:
        scales = matrix.scales
        if not matrix.is_in_blocks:
            return schema.QuantizationParametersT(scale=scales, zeroPoint=np.zeros(len(scales), np.int64))
        graph.tensors.append(schema.TensorT(scales.shape, schema.TensorType.FLOAT16, self._buffer(scales)))
        size = matrix.shape[1] // scales.shape[1]
        return schema.QuantizationParametersT(
            detailsType=schema.QuantizationDetails.BlockwiseQuantization,
            details=schema.BlockwiseQuantizationT(len(graph.tensors) - 1, _NO_TENSOR, size),
        )

    def _buffer(self, values: np.ndarray) -> int:
        if id(values) not in self.buffers:
            self.buffers[id(values)] = len(self._program.buffers), values
            self._program.buffers.append(schema.BufferT())
        return self.buffers[id(values)][0]


def _flatbuffer(program: Any, weights: Sequence[tuple[int, np.ndarray]], offset: int) -> bytes:
    """For a file in which the weights lie one after another from `offset`."""
    for number, values in weights:
        program.buffers[number].offset, program.buffers[number].size = offset, values.nbytes
        offset += _padded(values.nbytes)
    builder = flatbuffers.Builder()
    builder.Finish(program.Pack(builder), b"TFL3")
    return builder.Output()


def _padded(size: int) -> int:
    """LiteRT wants its arrays aligned, and may read a little past their ends."""
    return (size + 127) // 64 * 64
