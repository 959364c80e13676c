"""What stored models, heads and controls share: a version, an origin, and reading without running code."""

import json
import os
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

MAX_MEMBER_BYTES = 64 * 2**20  # For a configuration or a tokenizer.
KINDS = {
    "Transformer": "language model",
    "Head": "discriminator head",
    "ValueShift": "control",
    "LoraUpdate": "LoRA update",
}


@dataclass(frozen=True)
class Origin:
    """The checkpoint that a model descends from. Width identifies nothing: many share one."""

    name: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint[:8]})"

    def check(self, what: str, made_on: str, other: "Origin", weights: str) -> None:
        """Judge `what`, made on weights `made_on` of this origin, for `weights` of the `other` origin."""
        if self.fingerprint != other.fingerprint:
            raise ValueError(f"{what} was made for {self}, not for {other}; train one for this model")
        if made_on != weights:
            warnings.warn(
                f"{what} was made on other weights of {self.name}; it works on this fine-tuned relative, "
                "but one trained for it may steer better",
                stacklevel=1,
            )


def check_version(kind: str, found: object, newest: int) -> None:
    if found not in range(1, newest + 1):
        raise ValueError(
            f"{kind} format version {found} is unknown (up to {newest} is read); upgrade gpt-keras"
        )


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the file in one line, whichever of the many parsers beneath it objects."""
    try:
        yield
    except Exception as error:
        raise ValueError(f"cannot load {path}: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def read_member(path: str | os.PathLike[str], name: str) -> bytes | None:
    """One small file of a .keras archive, if it is there."""
    with open(path, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is damaged, truncated or not a .keras file")
        with zipfile.ZipFile(file) as archive:
            if name not in archive.namelist():
                return None
            if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
                raise ValueError(f"its {name} is larger than the limit of {MAX_MEMBER_BYTES:,} bytes")
            return archive.read(name)


def stored_class(path: str | os.PathLike[str]) -> str | None:
    """The name of the class that a .keras file says it holds."""
    return _stored_object(path).get("class_name")


def _stored_object(path: str | os.PathLike[str]) -> dict[str, Any]:
    return json.loads(read_member(path, "config.json") or "{}")


def read_config(path: str | os.PathLike[str], class_name: str) -> dict[str, Any]:
    """The configuration of a .keras file that must hold our `class_name`. Nothing in it is instantiated."""
    stored = _stored_object(path)
    if stored.get("registered_name") != f"gpt_keras>{class_name}":
        found = KINDS.get(stored.get("class_name", ""), "foreign model")
        raise ValueError(f"it holds a {found}, not a gpt-keras {KINDS[class_name]}")
    return stored["config"]


def load_weights(model: Any, path: str | os.PathLike[str]) -> None:
    """Load a .keras file's weights after checking its checksums, which Keras reads past."""
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:
            raise ValueError("it is damaged: a checksum does not match")
    model.load_weights(os.fspath(path))
