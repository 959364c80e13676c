"""Finding a model by hub name or path."""

import os
from pathlib import Path

from gpt_keras.formats import hub

LORA_NAME = "lora.keras"  # In a run's folder, and in its checkpoints.
ADAPTER_CONFIG = "adapter_config.json"  # In peft's folders.
_FILE_ENDINGS = (".keras", ".safetensors", ".bin", ".gguf", ".json", ".h5", ".pt", ".pth", ".ckpt", ".zip")
_USUAL_FOLDERS = ("runs", "models", "checkpoints", "out", "output", "outputs")


def locate(name_or_path: str | os.PathLike[str], weights: bool = True, revision: str | None = None) -> Path:
    """A .keras file, or a checkpoint's or an adapter's folder, on this machine."""
    name, path = os.fspath(name_or_path), Path(name_or_path).expanduser()
    for result in (path / "model.keras", path / LORA_NAME):
        if result.is_file():
            return result
    if path.is_file() or (path / "config.json").is_file() or is_adapter(path):
        return path
    if path.is_dir():
        raise ValueError(f"the folder {path} holds neither model.keras nor config.json, nor a {LORA_NAME}")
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


def is_adapter(path: Path) -> bool:
    return (path / ADAPTER_CONFIG).is_file() and not (path / "config.json").is_file()


def is_checkpoint(located: Path) -> bool:
    return located.is_dir() and not is_adapter(located)


def origin_name(name_or_path: str | os.PathLike[str]) -> str:
    """What a checkpoint is called in messages."""
    path = Path(name_or_path).expanduser()
    return path.resolve().name if path.exists() else str(name_or_path)
