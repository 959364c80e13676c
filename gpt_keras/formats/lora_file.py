"""A LoRA update in a small file of its own, which names the model that it is for."""

import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from gpt_keras import identity, lora
from gpt_keras.adapters import Adapter
from gpt_keras.formats import keras_file
from gpt_keras.formats.tokenizer_files import asset_reader, store_template, with_stored_template
from gpt_keras.layers import register
from gpt_keras.model import Transformer


@dataclass(frozen=True)
class Base:
    """The frozen model under an update: its hub name or whole path, and the digest of its weights."""

    name: str
    digest: str

    @classmethod
    def of(cls, model: Transformer, name: str | os.PathLike[str]) -> "Base":
        path = Path(name).expanduser()
        return cls(str(path.resolve() if path.exists() else name), identity.frozen_digest(model))

    def check(self, digest: str) -> None:
        if digest != self.digest:
            raise ValueError(f"it was trained on other weights than those that are now in {self.name}")


@register
class LoraUpdate(Adapter):
    """Its weights are the model's own A and B, so writing and reading copy nothing."""

    def __init__(self, model: Transformer, base: Base) -> None:
        super().__init__(asdict(model.origin), made_on=base.digest)
        self.base, self.rank = base.name, model.lora_rank
        self.factors = lora.factors(model)
        self.chat_template = model.tokenizer.chat_template

    def save_assets(self, folder: str) -> None:
        """The update may have taught the model a template that its base lacks."""
        store_template(self.chat_template, folder)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "base": self.base, "rank": self.rank}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "LoraUpdate":
        raise ValueError(
            "this file holds only a LoRA update: open it with gpt_keras.load, which finds its base"
        )


def is_update(path: Path) -> bool:
    return path.is_file() and keras_file.stored_class(path) == LoraUpdate.__name__


def read_base(path: Path) -> Base:
    """A base that is no longer at its path may have been moved, with the update, to lie beside it."""
    stored = keras_file.read_config(path, LoraUpdate.__name__)
    LoraUpdate.check_version(stored["format_version"])
    name = stored["base"]
    if Path(name).is_absolute() and not Path(name).exists():
        beside = path.resolve().with_name(Path(name).name)
        if not beside.exists():
            raise ValueError(f"it updates the model {name}, which is gone; put that back, or at {beside}")
        name = str(beside)
    return Base(name, stored["made_on"])


def apply(path: Path, model: Transformer, base: Base) -> None:
    """Give `model`, which was loaded from `base`, the update in `path`."""
    base.check(identity.frozen_digest(model))
    read_into(path, model, base)


def read_into(path: Path, model: Transformer, base: Base) -> None:
    """As `apply`, for a caller that checks the base itself."""
    if not model.lora_rank:  # A base that was saved with an update of its own has that one replaced.
        model.enable_lora(keras_file.read_config(path, LoraUpdate.__name__)["rank"])
    keras_file.load_weights(LoraUpdate(model, base), path)
    model.tokenizer = with_stored_template(model.tokenizer, asset_reader(path))
