"""Folders that are described by a JSON file with a version, and removed whole or not at all."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gpt_keras_common.files import claim_partial


def remove_folder(path: Path) -> None:
    """Delete a folder, so that a crash half way leaves no damaged one under its name."""
    hidden = claim_partial(path.parent, path.name)
    path.rename(hidden)
    if hidden.is_symlink():
        hidden.unlink()
    else:
        shutil.rmtree(hidden)


def write_manifest(path: Path, version: int, **fields: Any) -> None:
    path.write_text(json.dumps({"version": version, **fields}, indent=1) + "\n", encoding="utf-8")


def read_manifest(path: Path, version: int, earlier: Collection[int] = ()) -> dict[str, Any]:
    """The fields that `write_manifest` stored under this version, or under an `earlier` one."""
    try:
        fields = json.loads(path.read_bytes())
        found = fields.pop("version")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged, or was not written by gpt-keras") from error
    if found not in (version, *earlier):
        raise ValueError(f"{path} has format version {found}, and this gpt-keras reads version {version}")
    return fields
