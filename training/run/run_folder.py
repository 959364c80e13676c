"""A run's folder: its name, its settings, and the rules on what may be overwritten in it."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gpt_keras_common.files import abandoned_partials, atomic_write, remove_partials
from gpt_keras_common.folders import read_manifest, write_manifest
from training.run import checkpoint_files
from training.run.run_settings import Settings

_VERSION = 5
# What a run did if it was stored before there was a setting for it.
_UNSTATED_SETTINGS = {"recipe_version": 1, "default_steps": 120}
_RUNS = Path("runs")
_LOCK = ".lock"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def fresh(cls) -> "RunFolder":
        """A new name under runs/, even for runs that start in the same second."""
        return cls(_RUNS / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")

    @classmethod
    def latest(cls) -> "RunFolder":
        """The run under runs/ that was started last."""
        manifests = sorted(_RUNS.glob("*/run.json"), key=lambda path: path.stat().st_mtime_ns)
        if not manifests:
            raise FileNotFoundError(f"there is no run to resume in {_RUNS}/; name its folder with --out")
        return cls(manifests[-1].parent)

    @property
    def model(self) -> Path:
        """The result of the run that is stored here, which exists only once that has finished."""
        stored = self._stored_settings() or {}
        return self.path / checkpoint_files.weights_name(stored.get("lora"))

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.csv"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    @property
    def _manifest(self) -> Path:
        return self.path / "run.json"

    @property
    def _results(self) -> list[Path]:
        return [self.model, self.metrics, self.curves]

    def read_settings(self) -> Settings:
        if not self._manifest.exists():
            raise FileNotFoundError(f"there is no run to resume in {self.path}")
        try:
            stored = read_manifest(self._manifest, _VERSION, earlier=[1, 2, 3, 4])["settings"]
            stored.pop("group_by_length", None)  # Version 3 holds it.
            return Settings(**_UNSTATED_SETTINGS | stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"{self._manifest} is damaged") from error

    def check_free(self, settings: Settings, overwrite: bool) -> None:
        """Raise unless a new run with these settings may write here."""
        if self._is_unused():
            return
        if in_the_way := self._foreign_files(settings):
            raise FileExistsError(
                f"{in_the_way[0]} is in the way, and no run in this folder wrote it: "
                "move it, or choose another --out"
            )
        if not overwrite:
            raise FileExistsError(
                f"{self.path} is not empty: choose another --out, or --resume or --overwrite it"
            )
        if not settings.from_scratch:
            self.check_spares(settings.model)

    def check_spares(self, model: str) -> None:
        """Raise if beginning a run here would delete this model."""
        if self._would_delete(Path(model)):
            raise ValueError(
                f"overwriting {self.path} would delete the model to start from; choose another --out"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and keep other processes from training in it."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(blocking=False)
        except Timeout as error:
            raise FileExistsError(f"another process is training in {self.path}") from error
        with lock:
            for file in (self._manifest, *self._results):
                remove_partials(self.path, file.name)
            remove_partials(self.checkpoints, checkpoint_files.STEP_PATTERN)
            yield

    def begin(self, settings: Settings) -> None:
        """Delete an earlier run's files, and no others, then record the settings."""
        if self._stored_settings():
            for file in self._results:
                file.unlink(missing_ok=True)
            self.clear_checkpoints()
        with atomic_write(self._manifest) as temporary:
            write_manifest(temporary, _VERSION, settings=asdict(settings))

    def clear_checkpoints(self) -> None:
        for checkpoint in checkpoint_files.list_checkpoints(self.checkpoints):
            checkpoint_files.remove_checkpoint(checkpoint)
        with suppress(OSError):  # The folder stays if a user's files are in it.
            self.checkpoints.rmdir()

    def _is_unused(self) -> bool:
        """Whether it holds no more than a run leaves when it is killed before it has begun."""
        if not self.path.exists():
            return True
        leftovers = abandoned_partials(self.path, self._manifest.name)
        return all(path in leftovers or path.name == _LOCK for path in self.path.iterdir())

    def _stored_settings(self) -> dict[str, Any] | None:
        """Those in its run.json, unchecked, if that is ours of any version: others use the name too."""
        try:
            stored = json.loads(self._manifest.read_bytes())
            is_ours = "version" in stored and {"data", "model", "schedule"} <= stored["settings"].keys()
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None
        return stored["settings"] if is_ours else None

    def _foreign_files(self, settings: Settings) -> list[Path]:
        """What a new run would replace here, or what would hide its result, though no run wrote it."""
        names = (checkpoint_files.MODEL, checkpoint_files.weights_name(settings.lora))
        needed = [self._manifest, *(self.path / name for name in names), self.metrics, self.curves]
        found = [file for file in needed if file.exists() or file.is_symlink()]
        if self._stored_settings():
            earlier = (self._manifest, *self._results)
            return [file for file in found if file not in earlier] + checkpoint_files.obstacles(
                self.checkpoints
            )
        found += self.checkpoints.glob(checkpoint_files.STEP_PATTERN)
        if self.checkpoints.is_file():
            found.append(self.checkpoints)
        lock = self.path / _LOCK
        if lock.exists() and lock.stat().st_size:  # Ours is empty, and locking would empty this one.
            found.append(lock)
        return found

    def _would_delete(self, model: Path) -> bool:
        """Whether `model` is this run's result or one of its checkpoints."""
        model = model.resolve()
        if model in (self.path.resolve(), self.model.resolve()):
            return True
        checkpoints = checkpoint_files.list_checkpoints(self.checkpoints)
        return any(model.is_relative_to(checkpoint.resolve()) for checkpoint in checkpoints)
