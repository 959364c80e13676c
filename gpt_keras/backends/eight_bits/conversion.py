"""From signatures to the bytes of a LiteRT program. TensorFlow's converter does all but the weights."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from gpt_keras.backends.eight_bits.signatures import Signature
from gpt_keras_common.commands import silenced

_STAND_IN_OFFSET = 2  # Not 0, which a flatbuffer would leave out as the default.


def convert(signatures: dict[str, Signature]) -> Iterator[Any]:
    """The file, in pieces. The first signature is the main graph, which an interpreter's own methods run."""
    program = schema.ModelT.InitFromPackedBuf(_without_weights(signatures), 0)
    by_name = {described.signatureKey.decode(): described for described in program.signatureDefs}
    program.subgraphs = [program.subgraphs[by_name[name].subgraphIndex] for name in signatures]
    weights = []
    for number, (name, signature) in enumerate(signatures.items()):
        by_name[name].subgraphIndex = number
        weights += _make_constants(program, by_name[name], signature)

    # The weights follow the flatbuffer, which could hold 2 GB at most. It names their offsets, and those
    # depend on its own size, so it is written once with a stand-in offset just to measure it.
    size = len(_flatbuffer(program, weights, _STAND_IN_OFFSET))
    header = np.frombuffer(_flatbuffer(program, weights, _padded(size)), np.uint8)
    for array in (header, *(levels for _, levels in weights)):
        yield np.ascontiguousarray(array)
        yield bytes(_padded(array.nbytes) - array.nbytes)


def _without_weights(signatures: dict[str, Signature]) -> bytes:
    functions = {name: _traced(signature) for name, signature in signatures.items()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tempfile.TemporaryDirectory() as folder, silenced():
        tf.saved_model.save(tf.Module(), folder, functions, options)
        return tf.lite.TFLiteConverter.from_saved_model(folder, list(signatures)).convert()


def _traced(signature: Signature) -> Any:
    specs = signature.inputs | {
        key: tf.TensorSpec(matrix.levels_OI.shape, dtype)
        for dtype, matrices in ((tf.float32, signature.matrices), (tf.int8, signature.tables))
        for key, matrix in matrices.items()
    }
    return tf.function(lambda **given: signature.function(given), autograph=False).get_concrete_function(
        **specs
    )


def _make_constants(program: Any, described: Any, signature: Signature) -> list[tuple[Any, np.ndarray]]:
    """Turn the inputs that stand for matrices into 8-bit constants. Returns each one's buffer and levels."""
    graph, matrices = program.subgraphs[described.subgraphIndex], signature.matrices | signature.tables
    weights = []
    for given in described.inputs:
        if matrix := matrices.get(given.name.decode()):
            tensor = graph.tensors[given.tensorIndex]
            tensor.type, tensor.buffer = schema.TensorType.INT8, len(program.buffers)
            if given.name.decode() in signature.matrices:
                zeros_O = np.zeros(len(matrix.scale_O), np.int64)
                tensor.quantization = schema.QuantizationParametersT(scale=matrix.scale_O, zeroPoint=zeros_O)
            program.buffers.append(schema.BufferT())
            weights.append((program.buffers[-1], matrix.levels_OI))
    described.inputs = [given for given in described.inputs if given.name.decode() not in matrices]
    graph.inputs = [given.tensorIndex for given in described.inputs]
    return weights


def _flatbuffer(program: Any, weights: Sequence[tuple[Any, np.ndarray]], offset: int) -> bytes:
    """For a file in which the weights lie one after another from `offset`."""
    for buffer, levels in weights:
        buffer.offset, buffer.size = offset, levels.nbytes
        offset += _padded(levels.nbytes)
    builder = flatbuffers.Builder()
    builder.Finish(program.Pack(builder), b"TFL3")
    return builder.Output()


def _padded(size: int) -> int:
    """LiteRT wants its arrays aligned, and may read a little past their ends."""
    return (size + 127) // 64 * 64
