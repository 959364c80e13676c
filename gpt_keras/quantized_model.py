"""A model whose weights are rounded to 8 or 4 bits. Once it has been converted, it needs no TensorFlow."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from gpt_keras.config import Config
from gpt_keras.formats import hf_tokenizer, keras_file, room
from gpt_keras.formats.locating import is_checkpoint, locate
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.commands import load_tensorflow

if TYPE_CHECKING:
    from gpt_keras.backends.passes import Passes
    from gpt_keras.backends.quantized.passes import QuantizedPasses
    from gpt_keras.model import Transformer

_READ = (".safetensors", ".json", ".keras")
BITS = {"int8": 8, "int4": 4}
NO_GRADIENTS = "bags, heads and attributes take gradients in float32, so steer with --about or --tone instead"

Model: TypeAlias = "Transformer | QuantizedModel"  # What decoding takes.
AnyPasses: TypeAlias = "Passes | QuantizedPasses"


class QuantizedModel:
    """What `gpt_keras.load(name, quantize=...)` gives. It decodes and scores, and is no Keras model."""

    def __init__(self, name_or_path: str | os.PathLike[str], quantize: str, dtype: str | None = None) -> None:
        if quantize not in BITS:
            raise ValueError(f"quantize must be {' or '.join(BITS)}, got {quantize!r}")
        from gpt_keras.backends.quantized import passes, store  # They need an optional package.

        def convert() -> store.Converted:
            load_tensorflow()
            from gpt_keras.backends.quantized.sources import convert_stored

            return convert_stored(name_or_path, BITS[quantize])

        self.name, self.quantize, self._dtype = name_or_path, quantize, dtype
        self._stamp = _stamp(name_or_path)
        program, facts = store.open_program(self._stamp, BITS[quantize], convert)
        self.config, self.origin = Config(**facts["config"]), keras_file.Origin(**facts["origin"])
        self._fingerprint, self._weights = facts["fingerprint"], facts["weights"]
        self.passes = passes.QuantizedPasses(program, self.config)
        self.tokenizer = tokenizer_of(name_or_path)
        self._lock = threading.Lock()
        self._exact: Transformer | None = None

    def fingerprint(self) -> str:
        return self._fingerprint

    def count_params(self) -> int:
        return self._weights

    def exact(self) -> "Transformer":
        """The weights as they were before rounding. They are loaded when first asked for."""
        from gpt_keras.formats.pretrained import load

        with self._lock:
            if self._exact is None:
                room.check_to_load(self._weights, NO_GRADIENTS)
                if _stamp(self.name) != self._stamp:
                    raise ValueError(f"{self.name} has changed since it was loaded; load it again")
                self._exact = load(self.name, dtype=self._dtype)
            return self._exact


def exact(model: Model) -> "Transformer":
    """What gradients are taken on."""
    return model.exact() if isinstance(model, QuantizedModel) else model


def passes_of(model: Model, quantize: str | None = None) -> AnyPasses:
    if isinstance(model, QuantizedModel):
        if quantize not in (None, model.quantize):
            raise ValueError(f"this model was loaded as {model.quantize}, so it cannot decode as {quantize}")
        return model.passes
    if quantize:
        from gpt_keras.backends.quantized import sources

        return sources.passes_of(model, BITS[quantize])
    from gpt_keras.backends.passes import Passes

    return Passes(model)


def tokenizer_of(name_or_path: str | os.PathLike[str]) -> Tokenizer:
    """As `pretrained.load_tokenizer`, but a checkpoint's is read without TensorFlow."""
    if is_checkpoint(folder := locate(name_or_path, weights=False)):
        with keras_file.reading(name_or_path):
            return hf_tokenizer.read_tokenizer(folder)
    load_tensorflow()
    from gpt_keras.formats.pretrained import load_tokenizer

    return load_tokenizer(name_or_path)


def _stamp(name_or_path: str | os.PathLike[str]) -> str:
    """It changes with any file that the model is read from, and reads none of the weights."""
    paths: list[Path] = [locate(name_or_path)]
    if not is_checkpoint(paths[0]):
        load_tensorflow()
        from gpt_keras.formats.pretrained import bases

        paths += bases(name_or_path)
    in_folders = [file for path in paths for file in sorted(path.glob("*")) if file.suffix in _READ]
    stats = {str(file.resolve()): file.stat() for file in [*filter(Path.is_file, paths), *in_folders]}
    return repr([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()])
