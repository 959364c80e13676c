"""Finding a model by hub name or path, and loading it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpt_keras.formats import hugging_face, keras_file
from gpt_keras.model import Transformer
from gpt_keras.tokenizers import TOKENIZER_FILES, Tokenizer

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_TOKENIZER_PARTS = ["tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"]


def load(
    name_or_path: str | os.PathLike[str] = "gpt2", *, dtype: str | None = None, dropout: float | None = None
) -> Transformer:
    """Load a hub name, a checkpoint folder, a .keras file or a run folder, with its tokenizer.

    `dtype` is a Keras policy such as "mixed_bfloat16" (by default the global one); `dropout` replaces
    the stored rate. Raises ValueError, with the cause, for anything that cannot be loaded.
    """
    path = _locate(name_or_path)
    with keras_file.reading(name_or_path):
        if path.is_dir():
            name = path.resolve().name if Path(name_or_path).exists() else str(name_or_path)
            return hugging_face.read_checkpoint(path, name, dtype, dropout)
        config = keras_file.read_config(path, "Transformer")
        if dropout is not None:
            config["config"]["dropout"] = dropout
        known = {key: config[key] for key in ("format_version", "config", "origin")}
        model = Transformer.from_config(
            known | {"tokenizer": _stored_tokenizer(path), "trainable": True, "dtype": dtype, "stddev": 0}
        )
        keras_file.load_weights(model, path)
        return model


def load_tokenizer(name_or_path: str | os.PathLike[str]) -> Tokenizer:
    """A model's tokenizer, without reading or downloading its weights."""
    path = _locate(name_or_path, weights=False)
    with keras_file.reading(name_or_path):
        tokenizer = hugging_face.read_tokenizer(path) if path.is_dir() else _stored_tokenizer(path)
        if tokenizer is None:
            raise ValueError("it has no tokenizer")
        return tokenizer


def _stored_tokenizer(path: Path) -> Tokenizer | None:
    for name, kind in TOKENIZER_FILES.items():
        if serialized := keras_file.read_member(path, f"assets/{name}"):
            return kind(serialized)
    return None


def _locate(name_or_path: str | os.PathLike[str], weights: bool = True) -> Path:
    """A .keras file or a checkpoint folder on this machine."""
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    if (path / "model.keras").is_file():
        return path / "model.keras"
    if path.is_file() or (path / "config.json").is_file():
        return path
    if path.is_dir():
        raise ValueError(f"the folder {path} holds neither model.keras nor config.json")
    if not _HUB_NAME.fullmatch(name) or name.endswith(".keras") or ("/" in name and path.parent.is_dir()):
        raise ValueError(f"unknown model {name!r}: there is no such file or folder")
    return _download(name, weights)


def _download(name: str, weights: bool) -> Path:
    import huggingface_hub as hub

    cached = hub.try_to_load_from_cache(name, "config.json")
    if isinstance(cached, str) and _is_complete(Path(cached).parent, weights):
        return Path(cached).parent
    # The configuration first, so that a model of another family is refused before its weights come.
    with _downloading(name):
        folder = Path(hub.hf_hub_download(name, "config.json")).parent
    with keras_file.reading(name):
        hugging_face.read_config(folder)
    with _downloading(name):
        patterns = ["config.json", *_TOKENIZER_PARTS] + ["model*.safetensors"] * weights
        # The folder is named for its commit: the weights must be those that this configuration describes.
        return Path(hub.snapshot_download(name, revision=folder.name, allow_patterns=patterns))


@contextmanager
def _downloading(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
        raise ValueError(
            f"unknown model {name!r}: not a file, a folder or a hub name such as gpt2 or openai-gpt"
        ) from error
    except Exception as error:
        cause = keras_file.first_line(error.__cause__ or error)
        raise ValueError(
            f"could not download the model {name!r}; check its name and the network: {cause}"
        ) from error


def _is_complete(folder: Path, weights: bool) -> bool:
    """Whether an earlier download left all that is needed, so that the hub need not be asked."""
    names = {file.name for file in folder.iterdir()}
    shards = [
        int(match[1]) for name in names if (match := re.fullmatch(r"model-\d+-of-(\d+)\.safetensors", name))
    ]
    has_weights = "model.safetensors" in names or (bool(shards) and len(shards) == shards[0])
    return ("tokenizer.json" in names or {"vocab.json", "merges.txt"} <= names) and (
        has_weights or not weights
    )
