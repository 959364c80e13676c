"""Two changes to a written SavedModel, for which `tf.saved_model.save` has no options.

Both concern `tf.saved_model.load` only. What TensorFlow Serving runs stays as it is.
This is the one file that uses a private part of TensorFlow: the layout of `saved_model.pb`.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel


def edit(folder: Path, methods: Mapping[str, str]) -> None:
    """`methods` names, for each signature, the saved module's function that it was made from."""
    path = folder / "saved_model.pb"
    saved = SavedModel.FromString(path.read_bytes())
    [graph] = saved.meta_graphs
    _keep_defaults(graph.object_graph_def.nodes, methods)
    _forget_custom_gradients(graph.graph_def.library.function)
    path.write_bytes(saved.SerializeToString(deterministic=True))
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # It is optional, and describes the file as it was.


def _keep_defaults(objects: Any, methods: Mapping[str, str]) -> None:
    """In Python, a signature is a wrapper that needs every input. The function itself takes its place."""
    attributes = {child.local_name: child.node_id for child in objects[0].children}
    for signature in objects[attributes["signatures"]].children:
        signature.node_id = attributes[methods[signature.local_name]]
        # So that the function goes on working for a caller who keeps nothing else of what was loaded.
        objects[signature.node_id].children.add(local_name="weights", node_id=attributes["weights"])


def _forget_custom_gradients(functions: Any) -> None:
    """Loading would warn that they are missing, though the graph holds every gradient that it needs."""
    for function in functions:
        for node in function.node_def:
            if node.op == "IdentityN":
                node.attr.pop("_gradient_op_type", None)
