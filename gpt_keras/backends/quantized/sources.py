"""What a program is converted from: a model in memory, or one on disk, which is read a layer at a time."""

import math
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict

import keras

from gpt_keras import identity, lora
from gpt_keras.backends.quantized import conversion, rounding, signatures, store
from gpt_keras.backends.quantized.passes import QuantizedPasses
from gpt_keras.formats import hugging_face, keras_file, lora_file, pretrained, room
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
    """A checkpoint is read in parts, also under a LoRA update. Any other file is loaded whole."""
    base = pretrained.named_base(name_or_path)
    whole = base.name if base else name_or_path
    if not is_checkpoint(folder := locate(whole)):
        return _convert(pretrained.load(name_or_path, dtype="float32"), bits)
    with keras_file.reading(name_or_path):
        model, fill = hugging_face.open_checkpoint(folder, origin_name(whole), "float32", None)
        room.check_to_convert(model.count_params(), bits)
        if base:
            lora_file.read_into(locate(name_or_path), model, base)
        reader = _InParts(model, fill)
        pieces, facts = _convert(model, bits, reader.filling)
        if base:
            base.check(identity.frozen_digest_of(reader.sums))
    origin = keras_file.Origin(origin_name(whole), identity.fingerprint_of(reader.base_samples))
    return pieces, facts | {"origin": asdict(origin), "fingerprint": identity.fingerprint_of(reader.samples)}


class _InParts:
    """Reads each block's weights for a moment, and notes what the model's hashes need of them."""

    def __init__(self, model: Transformer, fill: Callable[[Sequence[keras.Variable]], None]) -> None:
        self._fill = fill
        self.sums: list[bytes] = []
        self.samples: list[bytes] = []
        self.base_samples: list[bytes] = []
        in_blocks = {id(weight) for block in model.blocks for weight in block.weights}
        self._read([weight for weight in model.weights if id(weight) not in in_blocks])

    @contextmanager
    def filling(self, block: keras.Layer) -> Iterator[None]:
        self._read(weights := rounding.own_weights(block))
        self.samples.append(identity.sample_of(block))
        self.base_samples.append(identity.sample_of(block, with_updates=False))
        yield
        for weight in weights:
            weight.assign(initializer(0)(weight.shape, "float32"))

    def _read(self, weights: Sequence[keras.Variable]) -> None:
        self._fill(weights)
        self.sums += map(identity.row_sums, weights)


def _convert(model: Transformer, bits: int, filling: rounding.Filling = nullcontext) -> store.Converted:
    rounded = rounding.round_model(model, bits, filling)
    facts = {
        "config": asdict(model.config),
        "origin": asdict(model.origin),
        "fingerprint": model.fingerprint(),
        "weights": model.count_params() - sum(math.prod(factor.shape) for factor in lora.factors(model)),
    }
    return list(conversion.convert(signatures.in_stages(model.config, rounded))), facts
