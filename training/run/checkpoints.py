"""Everything that the next step depends on, saved whole or not at all."""

import math
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path

import keras
import numpy as np

from gpt_keras_common.files import atomic_folder
from gpt_keras_common.folders import read_manifest, write_manifest
from training.run.checkpoint_files import (
    MANIFEST,
    OPTIMIZER,
    checkpoint_path,
    list_checkpoints,
    remove_checkpoint,
    step_of,
)
from training.run.history import Record
from training.run.trainee import Trainee

_VERSION = 3
_KEPT = 2


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A folder that `gpt_keras.load` reads the model from, with the run's history up to that model."""

    path: Path
    corpus_checksum: int
    history: list[Record]

    def restore_optimizer(self, variables: list[keras.Variable]) -> None:
        if not self.history[-1].step:
            return  # Before the first step, the optimizer has nothing to save.
        try:
            with (self.path / OPTIMIZER).open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                for name, variable in zip(arrays.files, variables, strict=True):
                    variable.assign(arrays[name])
        except (ValueError, EOFError, FileNotFoundError, zipfile.BadZipFile) as error:
            raise _damaged(self.path, OPTIMIZER) from error


def save_checkpoint(
    folder: Path,
    trainee: Trainee,
    optimizer: list[keras.Variable],
    history: list[Record],
    corpus_checksum: int,
) -> None:
    """Add a checkpoint to `folder`, and only then delete the older ones, all but the best."""
    with atomic_folder(checkpoint_path(folder, history[-1].step)) as partial:
        trainee.save(partial)
        if history[-1].step:
            np.savez(partial / OPTIMIZER, *optimizer)
        records = list(map(asdict, history))
        write_manifest(partial / MANIFEST, _VERSION, corpus_checksum=corpus_checksum, history=records)
    best = best_record(folder, history)
    for path in list_checkpoints(folder)[:-_KEPT]:
        if step_of(path) != best.step:
            remove_checkpoint(path)


def best_record(folder: Path, history: list[Record]) -> Record:
    """The step that validated best, among those in `folder` and the last one. The earlier wins a tie."""
    steps = [*map(step_of, list_checkpoints(folder)), history[-1].step]
    return min((history[step] for step in steps), key=lambda record: record.validation_perplexity or math.inf)


def latest_checkpoint(folder: Path) -> Checkpoint | None:
    paths = list_checkpoints(folder)
    if not paths:
        return None
    latest = paths[-1]
    manifest = read_manifest(latest / MANIFEST, _VERSION, earlier=[1, 2])
    try:
        history = [Record(**record) for record in manifest["history"]]
        every_step = list(range(step_of(latest) + 1))
        if [record.step for record in history] != every_step:
            raise ValueError("steps are missing")
        return Checkpoint(path=latest, corpus_checksum=manifest["corpus_checksum"], history=history)
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(latest, MANIFEST) from error


def _damaged(checkpoint: Path, name: str) -> ValueError:
    return ValueError(f"{checkpoint / name} is damaged; delete {checkpoint} to resume from before it")
