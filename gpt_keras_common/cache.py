"""Where results that can be made again are kept between runs. A cache that fails only makes a run slower."""

import functools
import hashlib
import os
from pathlib import Path
from types import ModuleType

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("GPT_KERAS_CACHE") or platformdirs.user_cache_dir("gpt-keras"))


@functools.cache
def source_digest(package: ModuleType) -> str:
    """For the key of something that a package's code has made, and that other code would make otherwise."""
    sources = sorted(Path(package.__path__[0]).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
