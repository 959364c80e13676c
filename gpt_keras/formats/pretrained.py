"""Finding a model by hub name or path, and loading it."""

import os
from pathlib import Path

from gpt_keras.formats import hf_tokenizer, hub, hugging_face, keras_file, lora_file
from gpt_keras.formats.tokenizer_files import find_tokenizer
from gpt_keras.model import Transformer
from gpt_keras.tokenizers import Tokenizer


def load(
    name_or_path: str | os.PathLike[str] = "gpt2", *, dtype: str | None = None, dropout: float | None = None
) -> Transformer:
    """Load a hub name, a checkpoint folder, a .keras file or a run folder, with its tokenizer.

    `dtype` is a Keras policy such as "mixed_bfloat16" (by default the global one); `dropout` replaces
    the stored rate. A LoRA update is merged into its base, so that it costs no time.
    Raises ValueError, with the cause, for anything that cannot be loaded.
    """
    model = load_unmerged(name_or_path, dtype, dropout)
    model.merge_lora()
    return model


def load_unmerged(
    name_or_path: str | os.PathLike[str], dtype: str | None = None, dropout: float | None = None
) -> Transformer:
    """As `load`, but a LoRA update stays apart from the frozen weights, to be trained on or exported."""
    base = named_base(name_or_path)
    if base is None:
        return _read_whole_model(name_or_path, dtype, dropout)
    with keras_file.reading(name_or_path):
        model = _read_whole_model(base.name, dtype, dropout)
        lora_file.apply(_locate(name_or_path), model, base)
    return model


def named_base(name_or_path: str | os.PathLike[str]) -> lora_file.Base | None:
    """The model that this LoRA update is for, or None if it is a whole model."""
    if not Path(name_or_path).expanduser().exists():
        return None
    path = _locate(name_or_path)
    with keras_file.reading(name_or_path):
        return lora_file.read_base(path) if lora_file.is_update(path) else None


def _read_whole_model(
    name_or_path: str | os.PathLike[str], dtype: str | None, dropout: float | None
) -> Transformer:
    path = _locate(name_or_path)
    with keras_file.reading(name_or_path):
        if not path.is_dir():
            return _read_keras_file(path, dtype, dropout)
        is_local = Path(name_or_path).expanduser().exists()
        name = path.resolve().name if is_local else str(name_or_path)
        return hugging_face.read_checkpoint(path, name, dtype, dropout)


def load_tokenizer(name_or_path: str | os.PathLike[str]) -> Tokenizer:
    """A model's tokenizer, without reading or downloading its weights."""
    if base := named_base(name_or_path):
        name_or_path = base.name
    path = _locate(name_or_path, weights=False)
    with keras_file.reading(name_or_path):
        tokenizer = hf_tokenizer.read_tokenizer(path) if path.is_dir() else _tokenizer_in_keras_file(path)
        if tokenizer is None:
            raise ValueError("it has no tokenizer")
        return tokenizer


def _read_keras_file(path: Path, dtype: str | None, dropout: float | None) -> Transformer:
    stored = keras_file.read_config(path, "Transformer")
    if dropout is not None:
        stored["config"]["dropout"] = dropout
    # Only these are taken from the file. Keras would instantiate whatever a stored dtype names.
    options = {key: stored[key] for key in ("format_version", "config", "origin")}
    options |= {"tokenizer": _tokenizer_in_keras_file(path), "trainable": True, "dtype": dtype, "stddev": 0}
    options |= {"lora_rank": stored.get("lora_rank"), "added_rows": stored.get("added_rows", 0)}
    model = Transformer.from_config(options)
    keras_file.load_weights(model, path)
    return model


def _tokenizer_in_keras_file(path: Path) -> Tokenizer | None:
    return find_tokenizer(lambda name: keras_file.read_member(path, f"assets/{name}"))


def _locate(name_or_path: str | os.PathLike[str], weights: bool = True) -> Path:
    """A .keras file or a checkpoint folder on this machine."""
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    for result in (path / "model.keras", path / lora_file.NAME):
        if result.is_file():
            return result
    if path.is_file() or (path / "config.json").is_file():
        return path
    if path.is_dir():
        raise ValueError(
            f"the folder {path} holds neither model.keras nor config.json, nor a {lora_file.NAME}"
        )
    if not hub.NAME.fullmatch(name) or name.endswith(".keras"):
        raise ValueError(f"unknown model {name!r}: there is no such file or folder")
    return hub.download(name, weights)
