"""A run's folder: its name, its settings, and the rule that no earlier run is overwritten unasked."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from gpt_keras_common.files import atomic_write
from gpt_keras_common.folders import read_manifest, remove_folder, remove_partials, write_manifest
from training.run.run_settings import Settings

_VERSION = 1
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
        """The result, which exists only once the run has finished."""
        return self.path / "model.keras"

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

    def read_settings(self) -> Settings:
        if not self._manifest.exists():
            raise FileNotFoundError(f"there is no run to resume in {self.path}")
        try:
            return Settings(**read_manifest(self._manifest, _VERSION)["settings"])
        except (KeyError, TypeError) as error:
            raise ValueError(f"{self._manifest} is damaged") from error

    def check_free(self, settings: Settings, overwrite: bool) -> None:
        """Raise unless a new run with these settings may write here."""
        if not self.path.exists() or all(path.name == _LOCK for path in self.path.iterdir()):
            return
        if not overwrite:
            raise FileExistsError(
                f"{self.path} is not empty: choose another --out, or --resume or --overwrite it"
            )
        if Path(settings.model).resolve().is_relative_to(self.path.resolve()) and not settings.from_scratch:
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
            remove_partials(self.path)
            remove_partials(self.checkpoints)
            yield

    def begin(self, settings: Settings) -> None:
        """Delete an earlier run's files, and no others, then record the settings."""
        for file in (self._manifest, self.model, self.metrics, self.curves):
            file.unlink(missing_ok=True)
        self.clear_checkpoints()
        with atomic_write(self._manifest) as temporary:
            write_manifest(temporary, _VERSION, settings=asdict(settings))

    def clear_checkpoints(self) -> None:
        for path in sorted(self.checkpoints.glob("step-" + "[0-9]" * 9)):
            remove_folder(path)
        if self.checkpoints.exists() and not any(self.checkpoints.iterdir()):
            self.checkpoints.rmdir()
