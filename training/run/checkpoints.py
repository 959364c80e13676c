"""Everything that the next step depends on, saved whole or not at all."""

import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import keras
import numpy as np

from gpt_keras import Transformer
from gpt_keras_common.files import atomic_folder
from gpt_keras_common.folders import read_manifest, remove_folder, write_manifest
from training.run.history import Record

MODEL = "model.keras"

_VERSION = 1
_MANIFEST = "checkpoint.json"
_OPTIMIZER = "optimizer.npz"
_KEPT = 2


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A folder that `gpt_keras.load` reads the model from, with the run's history up to that model."""

    path: Path
    corpus_checksum: int
    history: list[Record]

    def restore_optimizer(self, variables: list[keras.Variable]) -> None:
        try:
            with (self.path / _OPTIMIZER).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                for name, variable in zip(arrays.files, variables, strict=True):
                    variable.assign(arrays[name])
        except (ValueError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
            raise _damaged(self.path, _OPTIMIZER) from error


def save_checkpoint(
    folder: Path,
    model: Transformer,
    optimizer: list[keras.Variable],
    history: list[Record],
    corpus_checksum: int,
) -> None:
    """Add a checkpoint to `folder`, and only then delete the older ones."""
    with atomic_folder(folder / f"step-{history[-1].step:09d}") as partial:
        model.save(partial / MODEL)
        np.savez(partial / _OPTIMIZER, *optimizer)
        records = list(map(asdict, history))
        write_manifest(partial / _MANIFEST, _VERSION, corpus_checksum=corpus_checksum, history=records)
    for path in _list(folder)[:-_KEPT]:
        remove_folder(path)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    if not (paths := _list(folder)):
        return None
    manifest = read_manifest(paths[-1] / _MANIFEST, _VERSION)
    try:
        history = [Record(**record) for record in manifest["history"]]
        if [record.step for record in history] != list(range(int(paths[-1].name.removeprefix("step-")) + 1)):
            raise ValueError("steps are missing")
        return Checkpoint(path=paths[-1], corpus_checksum=manifest["corpus_checksum"], history=history)
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(paths[-1], _MANIFEST) from error


def _list(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-" + "[0-9]" * 9))


def _damaged(checkpoint: Path, name: str) -> ValueError:
    return ValueError(f"{checkpoint / name} is damaged; delete {checkpoint} to resume from before it")
