"""Find the classes in labelled texts that are laid out as files or folders, not as a table."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from data.books import TEXT_KINDS
from data.folders import entries_in, skip, skips_paperwork
from gpt_keras_common.tables.table import TABLE_KINDS
from gpt_keras_common.text import class_name, first_few, kind_of

# These name a part of a data set, and never a class.
_PARTS = {"train", "training", "test", "testing", "dev", "val", "valid", "validation", "eval"}
_UNLABELLED = {"unsup", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Source:
    """A file or a folder, with the class of all its texts. A table that labels its own rows has none."""

    path: Path
    label: str | None
    is_given: bool = False  # Whether the user typed the class, as CLASS=PATH.


def find_sources(arguments: Sequence[str]) -> list[Source]:
    """Each argument is PATH or CLASS=PATH. A folder that stands alone holds the classes."""
    given = list(map(_parse, arguments))
    if len(given) == 1 and given[0].path.is_dir() and not given[0].is_given:
        paths = _class_paths(given[0].path)
        given = [Source(path, None) for path in paths]
    elif len(given) > 1:
        given = [source for source in given if source.is_given or not skips_paperwork(source.path)]
    if len(given) == 1 and given[0].path.is_file():
        return given
    labels = iter(_labels([source.path for source in given if not source.is_given]))
    return [source if source.is_given else Source(source.path, next(labels)) for source in given]


def _parse(argument: str) -> Source:
    label, equals, path = argument.partition("=")
    if equals and label and not os.path.exists(os.path.expanduser(argument)):
        source = Source(Path(path).expanduser(), class_name(label), is_given=True)
    else:
        source = Source(Path(argument).expanduser(), None)
    if not source.path.exists():
        raise FileNotFoundError(f"no such file or folder: {source.path}")
    return source


def _class_paths(folder: Path) -> list[Path]:
    """The folders in `folder` if there are several, or else its files."""
    entries = entries_in(folder)
    folders = [entry for entry in entries if entry.is_dir() and entry.name.lower() not in _UNLABELLED]
    kept = folders if len(folders) > 1 else [entry for entry in entries if entry.is_file()]
    if not kept:
        raise ValueError(f"{folder} holds no classes: it needs a file or a folder for each")
    if passed_over := [entry.name for entry in entries if entry not in kept]:
        skip(f"{first_few(passed_over)} in {folder}", "not one of its classes")
    return kept


def _labels(paths: list[Path]) -> list[str | None]:
    """The part of their names that tells the classes apart: pos.txt, x.pos, x.pos.txt or pos/x.txt."""
    if len(paths) == 1:
        return [_name_parts(paths[0])[1]]
    for names in zip(*map(_name_parts, paths), strict=True):
        names_a_part = any(_PARTS & set(re.split(r"[\W_\d]+", name)) for name in names)
        if all(names) and len(set(names)) > 1 and not names_a_part:
            return list(names)
    first_names = [_name_parts(path)[1] for path in paths]
    if len(set(first_names)) > 1 and not _PARTS.issuperset(first_names):
        return list(first_names)
    if all(path.is_file() and kind_of(path) in TABLE_KINDS for path in paths):
        return [None] * len(paths)
    raise ValueError(
        f"the names of {first_few([str(path) for path in paths], 3)} are not those of classes;"
        " give one table or the folder that holds the classes, or name each as CLASS=PATH"
    )


def _name_parts(path: Path) -> list[str]:
    """Where a class may be named, the likeliest first: an unusual suffix, the name's parts, the folder."""
    folder_name = path.absolute().parent.name
    if path.is_dir():
        return ["", class_name(path.resolve().name if path.name in ("", "..") else path.name), "", ""]
    kind = kind_of(path)
    suffix = kind[1:] if kind not in TEXT_KINDS | TABLE_KINDS and kind[1:].isalpha() else ""
    first, second, *_ = [*path.name.lower().removesuffix(".gz").removesuffix(kind).split("."), ""]
    return [class_name(part) for part in (suffix, first, second, folder_name)]
