"""Heads and controls by name or path. A shipped one is stored as NAME.MODEL.keras, for each model it fits."""

import os
from pathlib import Path
from typing import Generic, TypeVar

from gpt_keras.adapters import Adapter
from gpt_keras.formats.keras_file import KINDS
from gpt_keras.quantized_model import Model

_HERE = Path(__file__).parent / "assets"
A = TypeVar("A", bound=Adapter)


def files_by_name(folder: str) -> dict[str, list[Path]]:
    """The shipped "heads" or "controls"."""
    shipped: dict[str, list[Path]] = {}
    for file in sorted((_HERE / folder).glob("*.keras")):
        shipped.setdefault(file.name.split(".")[0], []).append(file)
    return shipped


class AdapterFiles(Generic[A]):
    """What a name stands for: the user's one file, or the shipped file for each model."""

    def __init__(self, kind: type[A], folder: str, name_or_path: str | os.PathLike[str]) -> None:
        name, noun = os.fspath(name_or_path), KINDS[kind.__name__]
        shipped = files_by_name(folder)
        paths = [Path(name)] if Path(name).is_file() else shipped.get(name.lower())
        if not paths:
            raise ValueError(f"unknown {noun} {name!r}: not a file, nor one of {', '.join(shipped)}")
        self.what = f"the {noun} {name}"
        self.adapters = sorted((kind.read(path) for path in paths), key=lambda adapter: adapter.origin.name)

    def for_model(self, model: Model) -> A:
        """The one that was made for this model's base. Any other is refused."""
        for adapter in self.adapters:
            if adapter.origin.fingerprint == model.origin.fingerprint or len(self.adapters) == 1:
                adapter.check(self.what, model)
                return adapter
        names = ", ".join(adapter.origin.name for adapter in self.adapters)
        raise ValueError(f"{self.what} was made for {names}, not for {model.origin.name}; train one for it")
