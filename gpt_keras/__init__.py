"""GPT and GPT-2 as Keras layers. Importing this package is all that loading a saved model needs."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

# A command that may get by without TensorFlow hides it while it imports this package.
if TYPE_CHECKING or sys.modules.get("tensorflow", True):
    from gpt_keras.public import *  # noqa: F403
    from gpt_keras.public import __all__ as __all__
else:

    def __getattr__(name: str) -> Any:
        if name == "load" or name[0].isupper():
            return getattr(importlib.import_module("gpt_keras.public"), name)
        raise AttributeError(f"module 'gpt_keras' has no attribute {name!r}")
