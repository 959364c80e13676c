"""What a program is converted from: a model in memory, or one on disk, which is read a layer at a time."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import keras

from gpt_keras import identity
from gpt_keras.backends.quantized import conversion, rounding, signatures, store
from gpt_keras.backends.quantized.passes import QuantizedPasses
from gpt_keras.formats import hugging_face, keras_file, pretrained, room
from gpt_keras.formats.locating import is_checkpoint, locate, origin_name
from gpt_keras.layers import initializer
from gpt_keras.model import Transformer

_lock = threading.Lock()
_kept: weakref.WeakKeyDictionary[Transformer, tuple[str, int, QuantizedPasses]] = weakref.WeakKeyDictionary()


def passes_of(model: Transformer, bits: int) -> QuantizedPasses:
    """For the model's weights as they are now."""
    with _lock:
        digest = identity.digest(model)
        if _kept.get(model, ())[:2] != (digest, bits):
            program, _ = store.open_program(digest, bits, lambda: _convert(model, bits))
            _kept[model] = digest, bits, QuantizedPasses(program, model.config)
        return _kept[model][2]


def convert_stored(name_or_path: str | os.PathLike[str], bits: int) -> store.Converted:
    """Only a checkpoint can be read in parts. Any other file is loaded whole."""
    folder = locate(name_or_path)
    if not is_checkpoint(folder):
        return _convert(pretrained.load(name_or_path, dtype="float32"), bits)
    with keras_file.reading(name_or_path):
        return _convert_checkpoint(folder, origin_name(name_or_path), bits)


def _convert_checkpoint(folder: Path, name: str, bits: int) -> store.Converted:
    model, fill = hugging_face.open_checkpoint(folder, name, "float32", None)
    room.check_to_convert(model.count_params(), bits)
    samples = []

    @contextmanager
    def filling(block: keras.Layer) -> Iterator[None]:
        fill(block.weights)
        samples.append(identity.sample_of(block))
        yield
        for weight in block.weights:
            weight.assign(initializer(0)(weight.shape, "float32"))

    in_blocks = {id(weight) for block in model.blocks for weight in block.weights}
    fill([weight for weight in model.weights if id(weight) not in in_blocks])
    pieces, facts = _convert(model, bits, filling)
    fingerprint = identity.fingerprint_of(samples)
    return pieces, facts | {
        "origin": asdict(keras_file.Origin(name, fingerprint)),
        "fingerprint": fingerprint,
    }


def _convert(model: Transformer, bits: int, filling: rounding.Filling = nullcontext) -> store.Converted:
    rounded = rounding.round_model(model, bits, filling)
    facts = {
        "config": asdict(model.config),
        "origin": asdict(model.origin),
        "fingerprint": model.fingerprint(),
        "weights": model.count_params(),
    }
    return list(conversion.convert(signatures.in_stages(model.config, rounded))), facts
