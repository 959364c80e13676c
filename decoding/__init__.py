"""Generating and steering text. Names load on first use, so that commands parse flags before TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decoding.api import generate_samples, generate_text, stream_text
    from decoding.samples import Sample
    from decoding.steering.attribute import Attribute, Step
    from decoding.steering.classifier import Classifier
    from decoding.steering.control import Control
    from decoding.steering.topic import Topic

__all__ = [
    "Attribute",
    "Classifier",
    "Control",
    "Sample",
    "Step",
    "Topic",
    "generate_samples",
    "generate_text",
    "stream_text",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'decoding' has no attribute {name!r}")
    modules = {
        "Attribute": "steering.attribute",
        "Step": "steering.attribute",
        "Classifier": "steering.classifier",
        "Control": "steering.control",
        "Topic": "steering.topic",
        "Sample": "samples",
    }
    return getattr(importlib.import_module(f"decoding.{modules.get(name, 'api')}"), name)
