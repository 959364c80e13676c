"""The programs that XLA compiles, and the graphs that they are compiled from, kept between runs.

XLA reads and writes the folder by itself, and stops at any file that it cannot read or write. So the folder
is put in order before TensorFlow is imported.
"""

import hashlib
import importlib.util
import os
import platform
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from gpt_keras_common import cache
from gpt_keras_common.files import atomic_write, lack_of_room

_ROOM = 2**28  # The free bytes needed to add programs. A steered program for gpt2 takes 8 MB.
_PROGRAM = "[0-9a-f]" * 12 + "__*__*__*.pb"  # XLA's names: our prefix, two hashes and the device.
# A program is a protocol buffer of three fields: its key, graph and code. Each opens with a tag and then its
# length, in seven bits a byte, the lowest first. The eighth bit says that another byte follows.
_FIELDS = [re.compile(tag + rb"([\x80-\xff]*[\x01-\x7f])") for tag in (rb"\x0a", rb"\x12", rb"\x1a")]


def keep_programs() -> None:
    """Have XLA keep what it compiles for the CPU. TensorFlow reads this when it is imported."""
    folder, users_flags = _folder(), os.environ.get("TF_XLA_FLAGS", "")
    if "persistent_cache" in users_flags or '"' in str(folder):
        return
    try:
        with suppress(OSError):  # A read-only cache can still be read, if nobody else can write to it.
            cache.use("programs")  # XLA does not say which of them it reads.
        if not folder.is_dir() or (os.name == "posix" and folder.stat().st_mode & 0o022):
            return
        for program in folder.glob(_PROGRAM):
            if not _is_whole(program):
                program.unlink(missing_ok=True)  # If this fails, XLA must not be shown the folder.
    except OSError:
        return  # Without the cache, a run only starts later.
    flags = [
        f'--tf_xla_persistent_cache_directory="{folder.as_posix()}"',
        f"--tf_xla_persistent_cache_prefix={_builder()}",
        "--tf_xla_persistent_cache_device_types=CPU",
    ]
    if not _has_room(folder):
        flags.append("--tf_xla_persistent_cache_read_only=true")
    os.environ["TF_XLA_FLAGS"] = " ".join([*flags, users_flags])


def is_on() -> bool:
    """Whether `keep_programs` has pointed XLA at our folder."""
    return f'"{_folder().as_posix()}"' in os.environ.get("TF_XLA_FLAGS", "")


def read_graph(key: str) -> bytes | None:
    """None if it is missing or damaged. A file holds its content's SHA-256, and then the content."""
    file = _folder() / f"{key}.graph"
    with suppress(OSError):
        stored = file.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
        file.unlink()
    return None


def write_graph(key: str, graph: bytes) -> None:
    if not _has_room(_folder()):
        return
    with suppress(OSError), atomic_write(_folder() / f"{key}.graph") as partial:
        partial.write_bytes(hashlib.sha256(graph).digest() + graph)


def explain(error: Exception) -> str | None:
    """A message, if XLA raised `error` because the folder went wrong while the command was running."""
    folder = _folder()
    if folder.as_posix() not in str(error):
        return None
    cause = lack_of_room(error) or "it was changed or damaged"
    return f"the cache {folder} failed during this run ({cause}); run the command again"


def _folder() -> Path:
    return cache.cache_dir() / "programs"


def _is_whole(program: Path) -> bool:
    """Whether all its fields are there. Each states its length, so only a few bytes need reading."""
    end = 0
    with program.open("rb") as file:
        for field in _FIELDS:
            file.seek(end)
            if not (head := field.match(file.read(6))):
                return False
            end += head.end() + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(head[1]))
    return end == program.stat().st_size


def _has_room(folder: Path) -> bool:
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(b"\0")  # Fails past a quota.
            if os.name == "posix":  # Where this writes nothing, and fails under a limit on files' sizes.
                probe.truncate(_ROOM)
        return shutil.disk_usage(folder).free >= _ROOM
    except OSError:
        return False


def _builder() -> str:
    """What machine code depends on besides its graph: the processor, and the compiler with its flags."""
    import numpy as np

    spec = importlib.util.find_spec("tensorflow")
    installed = os.path.getmtime(spec.origin) if spec and spec.origin else None
    processor = platform.node(), np.show_config("dicts").get("SIMD Extensions")
    described = repr((processor, installed, os.environ.get("XLA_FLAGS")))
    return hashlib.sha256(described.encode()).hexdigest()[:12]
