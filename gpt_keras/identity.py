"""Telling models apart: by where they come from, and by what their weights are now."""

import hashlib
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING

import keras
import numpy as np
import tensorflow as tf
import xxhash

from gpt_keras import lora
from gpt_keras.formats.keras_file import Origin
from gpt_keras.tokenizers import Tokenizer

if TYPE_CHECKING:
    from gpt_keras.model import Transformer

_frozen: "weakref.WeakKeyDictionary[Transformer, str]" = weakref.WeakKeyDictionary()
# For each model, by address, the weights that `digest` last saw and their hashes.
_hashes: "weakref.WeakKeyDictionary[Transformer, dict[int, tuple[np.ndarray, bytes]]]"
_hashes = weakref.WeakKeyDictionary()


def fingerprint(model: "Transformer") -> str:
    """A hash of a few weights of each block. Stored heads and controls hold it, so it must never change."""
    return fingerprint_of(map(sample_of, model.blocks))


def fingerprint_of(samples: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(samples)).hexdigest()[:16]


def sample_of(block: keras.Layer, with_updates: bool = True) -> bytes:
    parts = []
    for dense in (block.attn.c_attn, block.mlp.c_proj):
        parts.append((dense.merged_kernel() if with_updates else dense.kernel.value)[0])
        if dense.bias is not None:
            parts.append(dense.bias.numpy())
    return b"".join(np.asarray(part, "<f4").tobytes() for part in parts)


def new_origin(model: "Transformer", tokenizer: Tokenizer | None) -> Origin:
    """The origin of an untrained model. One size and seed give the same weights whatever the vocabulary."""
    described = repr((fingerprint(model), model.config, tokenizer and tokenizer.fingerprint))
    return Origin("a model trained from scratch", hashlib.sha256(described.encode()).hexdigest()[:16])


def is_untrained(model: "Transformer") -> bool:
    """Whether it still has the random weights that it was made with."""
    return model.origin == new_origin(model, model._tokenizer)


def freeze(model: "Transformer") -> None:
    """Promise that the model will never change again, so that `digest` need not read all its weights."""
    _frozen[model] = digest(model)


def digest(model: "Transformer") -> str:
    """A key for caches: it changes with any weight, the configuration, the precision or the tokenizer."""
    if model in _frozen:
        return _frozen[model]
    tokenizer = model.tokenizer
    vocabulary = (tokenizer.fingerprint, tokenizer.start_id, tokenizer.end_ids)
    described = repr((model.config, model.dtype_policy.name, vocabulary))
    hashed = hashlib.sha256(described.encode())
    # TensorFlow changes no buffer that is held elsewhere, so a weight at the same address has not changed.
    earlier, now = _hashes.get(model, {}), {}
    for array in map(values, model.weights):
        address = array.ctypes.data
        now[address] = earlier.get(address) or (array, xxhash.xxh3_128_digest(array.data))
        hashed.update(now[address][1])
    _hashes[model] = now
    return hashed.hexdigest()[:16]


def frozen_digest(model: "Transformer") -> str:
    """A hash of every weight but LoRA's. Stored updates hold it, so it must never change."""
    factors = set(map(id, lora.factors(model)))
    return frozen_digest_of(row_sums(weight) for weight in model.weights if id(weight) not in factors)


def frozen_digest_of(sums: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(sorted(sums))).hexdigest()[:16]


def row_sums(weight: keras.Variable) -> bytes:
    """A matrix's bits, summed along its rows. A vector stays whole."""
    bits = values(weight).view(np.uint32)
    return (bits.sum(-1, dtype=np.uint32) if bits.ndim > 1 else bits).tobytes()


def values(weight: keras.Variable | tf.Tensor) -> np.ndarray:
    """A weight's values, without the copy that `numpy()` makes."""
    return np.asarray(memoryview(tf.convert_to_tensor(weight)))
