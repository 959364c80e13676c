"""Generating and steering text. Names load on first use, so that commands parse flags before TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from decoding.api import generate_samples, generate_text, stream_text
    from decoding.samples import Sample
    from decoding.scoring import Score, score_texts
    from decoding.steering.attribute import Attribute
    from decoding.steering.classifier import Classifier
    from decoding.steering.control import Control
    from decoding.steering.descriptions import About, Tone
    from decoding.steering.losses import Step
    from decoding.steering.scorer import Scorer
    from decoding.steering.topic import Topic

__all__ = [
    "About",
    "Attribute",
    "Classifier",
    "Control",
    "Sample",
    "Score",
    "Scorer",
    "Step",
    "Tone",
    "Topic",
    "generate_samples",
    "generate_text",
    "score_texts",
    "stream_text",
]
_MODULE_OF = {
    "About": "steering.descriptions",
    "Attribute": "steering.attribute",
    "Classifier": "steering.classifier",
    "Control": "steering.control",
    "Sample": "samples",
    "Score": "scoring",
    "Scorer": "steering.scorer",
    "Step": "steering.losses",
    "Tone": "steering.descriptions",
    "Topic": "steering.topic",
    "generate_samples": "api",
    "generate_text": "api",
    "score_texts": "scoring",
    "stream_text": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'decoding' has no attribute {name!r}")
    return getattr(importlib.import_module(f"decoding.{_MODULE_OF[name]}"), name)
