"""Which files in a folder or an archive are the user's texts."""

import warnings
from collections.abc import Iterator
from pathlib import Path, PurePath

_HIDDEN = (".", "__MACOSX", "~$")  # The last is the lock on a file that is open in Word or Excel.
_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}
_PAPERWORK = {"license", "licence", "copying"}


def files_under(folder: Path) -> list[Path]:
    """The wanted files at any depth, sorted. Linked folders are followed, each once."""
    return list(_walk(folder, visited=set()))


def entries_in(folder: Path) -> list[Path]:
    """The wanted files and the folders that lie directly in `folder`, sorted."""
    entries = []
    for entry in sorted(folder.iterdir()):
        if is_hidden(entry.name):
            continue
        if not (entry.is_dir() or entry.is_file()):
            skip(entry, "it is a broken link, or no ordinary file")
        elif entry.is_dir() or not skips_paperwork(entry):
            entries.append(entry)
    return entries


def is_hidden(name: str) -> bool:
    return name.startswith(_HIDDEN) or name.lower() in _SYSTEM_FILES


def skips_paperwork(path: PurePath) -> bool:
    """Whether `path` is a README or a licence, which is then named in a notice."""
    name = path.name.lower()
    is_paperwork = name.startswith(("readme", "read_me", "read me")) or name.split(".")[0] in _PAPERWORK
    if is_paperwork:
        skip(path, "it describes the data")
    return is_paperwork


def skip(name: object, reason: object) -> None:
    warnings.warn(f"skipped {name}: {reason}", stacklevel=1)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    visited.add(folder.resolve())
    for entry in entries_in(folder):
        if not entry.is_dir():
            yield entry
        elif folder.resolve().is_relative_to(entry.resolve()):
            skip(entry, "it links to a folder that it lies in")
        elif entry.resolve() not in visited:
            yield from _walk(entry, visited)
