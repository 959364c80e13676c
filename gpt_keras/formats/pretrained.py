"""Finding a model by hub name or path, and loading it."""

import os
from pathlib import Path

from gpt_keras.formats import hf_tokenizer, hub, hugging_face, keras_file, lora_file, peft_folder
from gpt_keras.formats.tokenizer_files import (
    asset_reader,
    find_tokenizer,
    folder_reader,
    with_stored_template,
)
from gpt_keras.model import Transformer
from gpt_keras.tokenizers import Tokenizer

_FILE_ENDINGS = (".keras", ".safetensors", ".bin", ".gguf", ".json", ".h5", ".pt", ".pth", ".ckpt", ".zip")
_USUAL_FOLDERS = ("runs", "models", "checkpoints", "out", "output", "outputs")


def load(
    name_or_path: str | os.PathLike[str] = "gpt2", *, dtype: str | None = None, dropout: float | None = None
) -> Transformer:
    """Load a hub name, a .keras file, or the folder of a checkpoint, a run or a peft adapter.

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
    name_or_path: str | os.PathLike[str],
    dtype: str | None,
    dropout: float | None,
    revision: str | None = None,
) -> Transformer:
    path = _locate(name_or_path, revision=revision)
    with keras_file.reading(name_or_path):
        if not path.is_dir():
            return _read_keras_file(path, dtype, dropout)
        if peft_folder.is_adapter(path):
            base = peft_folder.find_base(path)
            model = _read_whole_model(base.name, dtype, dropout, base.revision)
            peft_folder.merge(path, model)
            model.tokenizer = with_stored_template(model.tokenizer, folder_reader(path))
            return model
        is_local = Path(name_or_path).expanduser().exists()
        name = path.resolve().name if is_local else str(name_or_path)
        return hugging_face.read_checkpoint(path, name, dtype, dropout)


def load_tokenizer(name_or_path: str | os.PathLike[str], revision: str | None = None) -> Tokenizer:
    """A model's tokenizer, without reading or downloading its weights."""
    base, path = named_base(name_or_path), _locate(name_or_path, weights=False, revision=revision)
    with keras_file.reading(name_or_path):
        if base:
            return with_stored_template(load_tokenizer(base.name), asset_reader(path))
        if peft_folder.is_adapter(path):
            return with_stored_template(load_tokenizer(*peft_folder.find_base(path)), folder_reader(path))
        tokenizer = hf_tokenizer.read_tokenizer(path) if path.is_dir() else find_tokenizer(asset_reader(path))
        if tokenizer is None:
            raise ValueError("it has no tokenizer")
        return tokenizer


def _read_keras_file(path: Path, dtype: str | None, dropout: float | None) -> Transformer:
    stored = keras_file.read_config(path, "Transformer")
    if dropout is not None:
        stored["config"]["dropout"] = dropout
    # Only these are taken from the file. Keras would instantiate whatever a stored dtype names.
    options = {key: stored[key] for key in ("format_version", "config", "origin")}
    options |= {
        "tokenizer": find_tokenizer(asset_reader(path)),
        "trainable": True,
        "dtype": dtype,
        "stddev": 0,
    }
    options |= {"lora_rank": stored.get("lora_rank"), "added_rows": stored.get("added_rows", 0)}
    model = Transformer.from_config(options)
    keras_file.load_weights(model, path)
    return model


def _locate(name_or_path: str | os.PathLike[str], weights: bool = True, revision: str | None = None) -> Path:
    """A .keras file, or a checkpoint's or an adapter's folder, on this machine."""
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    for result in (path / "model.keras", path / lora_file.NAME):
        if result.is_file():
            return result
    if path.is_file() or (path / "config.json").is_file() or peft_folder.is_adapter(path):
        return path
    if path.is_dir():
        raise ValueError(
            f"the folder {path} holds neither model.keras nor config.json, nor a {lora_file.NAME}"
        )
    missing = f"unknown model {name!r}: there is no such file or folder"
    if not hub.NAME.fullmatch(name) or name.lower().endswith(_FILE_ENDINGS):
        raise ValueError(missing)
    if _is_in_a_local_folder(path) and hub.cached_folder(name, revision) is None:
        raise ValueError(f"{missing}. If it is a name on the hub, fetch it first with `hf download {name}`")
    return hub.download(name, weights, revision)


def _is_in_a_local_folder(path: Path) -> bool:
    """A mistyped "runs/book" has the form of a hub name, and would fetch a stranger's model of that name."""
    folder = path.parent
    return bool(folder.name) and (folder.name in _USUAL_FOLDERS or any(folder.glob("*")))
