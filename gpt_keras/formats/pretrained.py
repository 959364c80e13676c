"""Loading a model, in whichever form it is stored."""

import os
from pathlib import Path
from typing import overload

from gpt_keras.formats import hf_tokenizer, hugging_face, keras_file, lora_file, peft_folder, room
from gpt_keras.formats.locating import is_adapter, locate, origin_name
from gpt_keras.formats.tokenizer_files import (
    asset_reader,
    find_tokenizer,
    folder_reader,
    with_stored_template,
)
from gpt_keras.model import Transformer
from gpt_keras.quantized_model import Model, QuantizedModel
from gpt_keras.tokenizers import Tokenizer


@overload
def load(
    name_or_path: str | os.PathLike[str] = "gpt2", *, dtype: str | None = None, dropout: float | None = None
) -> Transformer: ...
@overload
def load(
    name_or_path: str | os.PathLike[str] = "gpt2", *, dtype: str | None = None, quantize: str | None
) -> Model: ...
def load(
    name_or_path: str | os.PathLike[str] = "gpt2",
    *,
    dtype: str | None = None,
    dropout: float | None = None,
    quantize: str | None = None,
) -> Model:
    """Load a hub name, a .keras file, or the folder of a checkpoint, a run or a peft adapter.

    `dtype` is a Keras policy such as "mixed_bfloat16" (by default the global one); `dropout` replaces
    the stored rate. A LoRA update is merged into its base, so that it costs no time.
    With `quantize`, "int8" or "int4", the result is for decoding alone, and holds no float32 weights.
    Raises ValueError, with the cause, for anything that cannot be loaded.
    """
    if quantize and dropout is not None:
        raise ValueError("a quantized model is not trained, so it takes no dropout")
    if quantize:
        return QuantizedModel(name_or_path, quantize, dtype)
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
        lora_file.apply(locate(name_or_path), model, base)
    return model


def named_base(name_or_path: str | os.PathLike[str]) -> lora_file.Base | None:
    """The model that this LoRA update is for, or None if it is a whole model."""
    if not Path(name_or_path).expanduser().exists():
        return None
    path = locate(name_or_path)
    with keras_file.reading(name_or_path):
        return lora_file.read_base(path) if lora_file.is_update(path) else None


def bases(name_or_path: str | os.PathLike[str], revision: str | None = None) -> list[Path]:
    """Where the models lie that this one is an update of."""
    path = locate(name_or_path, revision=revision)
    with keras_file.reading(name_or_path):
        if base := named_base(name_or_path):
            return [locate(base.name), *bases(base.name)]
        if is_adapter(path):
            name, revision = peft_folder.find_base(path)
            return [locate(name, revision=revision), *bases(name, revision)]
    return []


def _read_whole_model(
    name_or_path: str | os.PathLike[str],
    dtype: str | None,
    dropout: float | None,
    revision: str | None = None,
) -> Transformer:
    path = locate(name_or_path, revision=revision)
    with keras_file.reading(name_or_path):
        if not path.is_dir():
            return _read_keras_file(path, dtype, dropout)
        if is_adapter(path):
            base = peft_folder.find_base(path)
            model = _read_whole_model(base.name, dtype, dropout, base.revision)
            peft_folder.merge(path, model)
            model.tokenizer = with_stored_template(model.tokenizer, folder_reader(path))
            return model
        return hugging_face.read_checkpoint(path, origin_name(name_or_path), dtype, dropout)


def load_tokenizer(name_or_path: str | os.PathLike[str], revision: str | None = None) -> Tokenizer:
    """A model's tokenizer, without reading or downloading its weights."""
    base, path = named_base(name_or_path), locate(name_or_path, weights=False, revision=revision)
    with keras_file.reading(name_or_path):
        if base:
            return with_stored_template(load_tokenizer(base.name), asset_reader(path))
        if is_adapter(path):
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
    room.check_to_load(model.count_params())
    keras_file.load_weights(model, path)
    return model
