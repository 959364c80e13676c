"""TensorFlow, imported at its first use. Decoding a quantized model never uses it, and so starts sooner."""

import importlib
import sys
from typing import TYPE_CHECKING, Any


class _Deferred:
    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module("tensorflow"), name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _Deferred()


def is_tensor(x: Any) -> bool:
    return "tensorflow" in sys.modules and isinstance(x, tf.Tensor)
