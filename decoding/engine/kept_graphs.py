"""Traced graphs, kept between runs of a command, since tracing takes longer than loading compiled code.

XLA knows a program that it has kept by its functions' names, in which TensorFlow puts a count of all the
tensors made so far. Here they get names that depend on the graph alone, so XLA finds its code again too.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any

import tensorflow as tf

import decoding
import gpt_keras
from gpt_keras import Transformer
from gpt_keras_common import program_cache
from gpt_keras_common.cache import source_digest

GraphDef = tf.compat.v1.GraphDef


def kept(program: Callable[..., Any], model: Transformer, described: str, inputs: Any, result: Any) -> Any:
    """`program`, for arguments with the shapes of `inputs`. What it gives has the structure of `result`.

    `described` must say all else that the graph depends on, besides the model and this package's code.
    """
    specs = [tf.TensorSpec.from_tensor(tensor) for tensor in tf.nest.flatten(inputs)]
    weights = [weight.value.handle for weight in model.weights]
    key = _key(model, described, specs)
    if (stored := program_cache.read_graph(key)) is not None:
        graph = GraphDef.FromString(stored)
    else:
        graph = _traced(program, inputs, specs, weights)
        _rename_functions(graph, key)
        program_cache.write_graph(key, graph.SerializeToString())

    structure = tf.nest.map_structure(lambda _: None, result)
    results = [f"result_{number}:0" for number in range(len(tf.nest.flatten(structure)))]

    def imported(*tensors: tf.Tensor) -> list[tf.Tensor]:
        given = {f"given_{number}": tensor for number, tensor in enumerate([*tensors, *weights])}
        read = {node.name: tf.identity(given[node.name]) for node in graph.node if node.op == "Placeholder"}
        return tf.graph_util.import_graph_def(graph, read, results)

    call = tf.compat.v1.wrap_function(
        imported, specs
    )  # A `tf.function` would not find the graph's functions.
    return lambda *tensors: tf.nest.pack_sequence_as(structure, call(*tf.nest.flatten(tensors)))


def _key(model: Transformer, described: str, specs: list[tf.TensorSpec]) -> str:
    without_addresses = re.sub(r" at 0x[0-9a-fA-F]+", "", described)
    shape = (model.config, model.lora_rank, model.dtype_policy.name, model.tokenizer.end_ids)
    makers = (tf.__version__, source_digest(gpt_keras), source_digest(decoding))
    return hashlib.sha256(repr((without_addresses, specs, shape, makers)).encode()).hexdigest()[:24]


def _traced(program: Callable[..., Any], inputs: Any, specs: list[tf.TensorSpec], weights: list[Any]) -> Any:
    """A graph that calls `program`. Its inputs are the tensors and then the weights, named by number."""
    structure = tf.nest.map_structure(lambda _: None, inputs)

    @tf.function(autograph=False)
    def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
        found = tf.nest.flatten(program(*tf.nest.pack_sequence_as(structure, tensors)))
        return [tf.identity(tensor, f"result_{number}") for number, tensor in enumerate(found)]

    concrete = call.get_concrete_function(*specs)
    number_of = {id(handle): len(specs) + number for number, handle in enumerate(weights)}
    numbers = [*range(len(specs)), *(number_of[id(captured)] for captured in concrete.captured_inputs)]
    names = {tensor.op.name: f"given_{n}" for tensor, n in zip(concrete.inputs, numbers, strict=True)}
    graph = concrete.graph.as_graph_def()
    for node in graph.node:
        node.name = names.get(node.name, node.name)
        node.input[:] = [names.get(name, name) for name in node.input]
    return graph


def _rename_functions(graph: Any, key: str) -> None:
    functions = graph.library.function
    names = {function.signature.name: f"kept_{key}_{number}" for number, function in enumerate(functions)}
    for function in functions:
        function.signature.name = names[function.signature.name]
    for node in [*graph.node, *(node for function in functions for node in function.node_def)]:
        for value in node.attr.values():
            for called in [value.func] if value.HasField("func") else value.list.func:
                called.name = names[called.name]
