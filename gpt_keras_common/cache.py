"""The one place on disk for what can be made again. A cache that fails only makes a run slower.

It has a folder for each kind of entry. An entry is whatever lies there under one name, with any suffixes.
Each process lists the entries that it uses in a file named by its id, and those stay while it lives.
"""

import functools
import hashlib
import os
import re
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TypeVar

import platformdirs
from filelock import FileLock

from gpt_keras_common.files import discard, is_running, remove_partials

_DEFAULT_GIGABYTES = "10"
_KINDS = ("corpora", "gutenberg", "hidden", "litert")
_IN_USE = "in-use"
# A book's number or a digest. The cache may have been put among a user's files, which are left alone.
_ENTRY = re.compile(r"(pg\d+|[0-9a-f]{12}\w*)(\..*)?")
_MISSING_OR_DAMAGED = (OSError, ValueError, EOFError)

T = TypeVar("T")


def cache_dir() -> Path:
    return Path(os.environ.get("GPT_KERAS_CACHE") or platformdirs.user_cache_dir("gpt-keras")).expanduser()


def cached(
    kind: str, name: str, read: Callable[[Path], T], write: Callable[[Path], None], instead: Callable[[], T]
) -> T:
    """`read` an entry, and first `write` it if it is missing or damaged.

    If the cache cannot take it, the result is `instead()`.
    """
    path = cache_dir() / kind / name
    with suppress(OSError):  # A read-only cache can still be read.
        use(kind, name)
    with suppress(*_MISSING_OR_DAMAGED):
        return read(path)
    try:
        _make_private()
        tempfile.TemporaryFile(dir=path.parent).close()  # A read-only cache fails here, before the slow work.
        with FileLock(path.with_suffix(".lock")):
            with suppress(*_MISSING_OR_DAMAGED):
                return read(path)  # Another process has just written it.
            discard(path)
            write(path)
        use(kind, name)
    except OSError as error:
        result = instead()  # If the fault lies with the user's files, this raises it again.
        cause = error.strerror or error
        warnings.warn(f"could not keep anything in {path.parent} for next time: {cause}", stacklevel=1)
        return result
    return read(path)


def use(kind: str, name: str = "*") -> None:
    """Keep an entry, or every entry of a kind, while this process lives, and trim the rest to the limit."""
    limit, root = _limit(), cache_dir()
    _make_private()
    with (root / _IN_USE / str(os.getpid())).open("a") as mine, FileLock(root / _IN_USE / "lock"):
        used = _entries_in_use()
        if name != "*":
            used.add(f"{kind}/{Path(name).stem}")
            with suppress(FileNotFoundError):
                os.utime(root / kind / name)
        _trim(limit, used)
        print(f"{kind}/{Path(name).stem}", file=mine, flush=True)


@functools.cache
def source_digest(package: ModuleType) -> str:
    """For the key of something that a package's code has made, and that other code would make otherwise."""
    sources = sorted(Path(package.__path__[0]).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()


def _limit() -> float:
    gigabytes = os.environ.get("GPT_KERAS_CACHE_GB", "").strip() or _DEFAULT_GIGABYTES
    if not re.fullmatch(r"\d*\.?\d+", gigabytes):
        raise ValueError(f"GPT_KERAS_CACHE_GB must be a number, such as 2.5, got {gigabytes!r}")
    return float(gigabytes) * 10**9


def _make_private() -> None:
    """Make the folders, or close those that are open to others: they hold users' texts and machine code."""
    cache_dir().mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in (*_KINDS, _IN_USE):
        folder = cache_dir() / name
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)


def _entries_in_use() -> set[str]:
    used = set()
    for file in (cache_dir() / _IN_USE).iterdir():
        if file.name.isdecimal() and is_running(int(file.name)):
            used.update(file.read_text().split())
        elif file.name.isdecimal():
            discard(file)
    return used


def _trim(limit: float, used: set[str]) -> None:
    """Delete what killed processes left, and then entries, the least recently used first."""
    entries = defaultdict(list)
    for kind in _KINDS:
        remove_partials(cache_dir() / kind)
        for path in (cache_dir() / kind).iterdir():
            if match := _ENTRY.fullmatch(path.name):
                entries[kind, match[1]].append(path)
    stats = {entry: _stats(paths) for entry, paths in entries.items()}
    excess = sum(stat.st_size for each in stats.values() for stat in each) - limit
    for kind, name in sorted(stats, key=lambda entry: max((s.st_mtime for s in stats[entry]), default=0)):
        if excess > 0 and not used & {f"{kind}/{name}", f"{kind}/*"}:
            excess -= sum(stat.st_size for stat in stats[kind, name])
            for path in entries[kind, name]:
                discard(path)


def _stats(paths: list[Path]) -> list[os.stat_result]:
    """Of these paths and the files in them."""
    stats = []
    for path in paths:
        with suppress(FileNotFoundError):  # Another process is renaming it.
            stats += [file.stat() for file in (path, *path.glob("*"))]
    return stats
