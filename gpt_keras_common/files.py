"""Writing files so that a crash leaves the old version or the new, never half of one."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield partial
        with open(partial, "rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `path` on success. `path` must be absent or empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as hidden:
        folder = Path(hidden, path.name)
        folder.mkdir()
        yield folder
        for file in filter(Path.is_file, folder.rglob("*")):
            with file.open("r+b") as stream:
                os.fsync(stream.fileno())
        if path.exists():
            path.rmdir()
        folder.rename(path)


def check_new(path: str | os.PathLike[str], suffix: str = "") -> None:
    """Refuse, before slow work, a result path that is taken or cannot be written."""
    path = Path(path)
    if not path.name.endswith(suffix):
        raise ValueError(f"{path} must end in {suffix}")
    if path.exists() and (suffix or not path.is_dir() or any(path.iterdir())):
        raise ValueError(f"{path} exists already; remove it or choose another name")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise ValueError(f"cannot write {path}: {parent} is not a writable folder")
