"""Heads and controls by name or path. A shipped one is stored as NAME.MODEL.keras, for each model it fits."""

import os
from pathlib import Path
from typing import Generic, TypeVar

from gpt_keras import Transformer
from gpt_keras.adapters import Adapter
from gpt_keras.formats.keras_file import KINDS

_HERE = Path(__file__).parent / "assets"
A = TypeVar("A", bound=Adapter)


class Versions(Generic[A]):
    """A user's file, or every version of a shipped name."""

    def __init__(self, kind: type[A], folder: str, name_or_path: str | os.PathLike[str]) -> None:
        name, what = os.fspath(name_or_path), KINDS[kind.__name__]
        files = sorted((_HERE / folder).glob("*.keras"))
        paths = (
            [Path(name)]
            if Path(name).is_file()
            else [f for f in files if f.name.split(".")[0] == name.lower()]
        )
        if not paths:
            names = ", ".join(dict.fromkeys(file.name.split(".")[0] for file in files))
            raise ValueError(f"unknown {what} {name!r}: not a file, nor one of {names}")
        self.what = f"the {what} {name}"
        self.all = sorted((kind.read(path) for path in paths), key=lambda adapter: adapter.origin.name)

    def pick(self, model: Transformer) -> A:
        """The version made for this model's base; any other is refused."""
        for adapter in self.all:
            if adapter.origin.fingerprint == model.origin.fingerprint or len(self.all) == 1:
                adapter.check(self.what, model)
                return adapter
        names = ", ".join(adapter.origin.name for adapter in self.all)
        raise ValueError(f"{self.what} was made for {names}, not for {model.origin.name}; train one for it")
