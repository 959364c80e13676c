"""Folders that are described by a JSON file with a version."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any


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
