"""Writing files so that a crash leaves the old version or the new, never half of one.

Work in progress is named `.partial-PID-NAME`. That says who is writing it and what it will become, so
what a killed process left can be cleared without touching anything else.
"""

import errno
import glob
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

import psutil

_PARTIAL = re.compile(r"\.partial-(?P<pid>\d{1,9})-(?P<name>.+)")


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = claim_partial(path.parent, path.name)
    try:
        yield partial
        _flush(partial)
        partial.replace(path)
    finally:
        discard(partial)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which becomes `path` on success. `path` must be absent or empty.

    An empty folder is filled, not replaced: it may be the working directory or a mount point.
    """
    path = path.resolve()
    check_new(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    in_place = path.exists()
    partial = claim_partial(path if in_place else path.parent, path.name)
    try:
        partial.mkdir()
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            _flush(file)
        if in_place:
            _move_up(partial)
        else:
            partial.rename(path)
    finally:
        discard(partial)


def check_new(path: str | os.PathLike[str], suffix: str = "") -> None:
    """Refuse, before slow work, a result path that is taken or cannot be written."""
    path = Path(path)
    if not path.name.endswith(suffix):
        raise ValueError(f"{path} must end in {suffix}")
    if path.exists() and (suffix or not _is_empty_folder(path.resolve())):
        raise ValueError(f"{path} exists already; remove it or choose another name")
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise ValueError(f"cannot write {path}: {nearest} is not a writable folder")


def lack_of_room(error: Exception) -> str | None:
    """The system's words for a full disk, if `error` quotes them. Libraries raise errors of many types."""
    causes = (os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    return next((cause for cause in causes if cause in str(error)), None)


def claim_partial(folder: Path, name: str) -> Path:
    """A free path in `folder` for this process's work toward `name`, once earlier attempts are cleared."""
    remove_partials(folder, glob.escape(name))
    partial = folder / f".partial-{os.getpid()}-{name}"
    discard(partial)  # A killed process may have had the same id.
    return partial


def remove_partials(folder: Path, name: str = "*") -> None:
    """Delete what killed processes left in `folder`, on its way to a name that matches the glob `name`."""
    for path in abandoned_partials(folder, name):
        discard(path)


def abandoned_partials(folder: Path, name: str) -> list[Path]:
    return [path for path in folder.glob(".partial-*") if _is_abandoned(path, name)]


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def _is_abandoned(partial: Path, name: str) -> bool:
    match = _PARTIAL.fullmatch(partial.name)
    return match is not None and fnmatchcase(match["name"], name) and not is_running(int(match["pid"]))


def _is_empty_folder(path: Path) -> bool:
    if not path.is_dir():
        return False
    leftovers = abandoned_partials(path, glob.escape(path.name))
    return all(entry in leftovers for entry in path.iterdir())


def _move_up(partial: Path) -> None:
    """Move what `partial` holds into the folder around it, unless that has gained a file meanwhile."""
    folder = partial.parent
    if any(folder.joinpath(entry.name).exists() for entry in partial.iterdir()):
        raise FileExistsError(f"something else has written to {folder} meanwhile; choose another name")
    for entry in list(partial.iterdir()):
        entry.rename(folder / entry.name)


def _flush(file: Path) -> None:
    with file.open("r+b") as stream:
        os.fsync(stream.fileno())


def discard(path: Path) -> None:
    """Delete a file or a folder if it can be. If not, a later run will try again."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
