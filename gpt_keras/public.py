"""The names that `gpt_keras` gives. Importing them registers the layers with Keras."""

from gpt_keras.backends import keras_check  # noqa: F401  (first, before any layer is defined)

# isort: split
from gpt_keras import adapters  # noqa: F401  (registers the stored heads and controls)
from gpt_keras.config import Config
from gpt_keras.formats.pretrained import load
from gpt_keras.layers import MLP, Attention, Block, Conv1D, EmbeddingLayer, Norm
from gpt_keras.memory import Memory
from gpt_keras.model import Transformer
from gpt_keras.schedules import STLR
from gpt_keras.strings.layer import TokenizerLayer
from gpt_keras.strings.objective import NextTokenLoss, Perplexity

__all__ = [
    "MLP",
    "STLR",
    "Attention",
    "Block",
    "Config",
    "Conv1D",
    "EmbeddingLayer",
    "Memory",
    "NextTokenLoss",
    "Norm",
    "Perplexity",
    "TokenizerLayer",
    "Transformer",
    "load",
]
