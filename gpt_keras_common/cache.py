"""Results that can be made again, kept between runs."""

import hashlib
import importlib.util
import os
import platform
import tempfile
from pathlib import Path

import platformdirs

_MAX_PROGRAMS = 32


def cache_dir() -> Path:
    return Path(os.environ.get("GPT_KERAS_CACHE") or platformdirs.user_cache_dir("gpt-keras"))


def keep_programs() -> None:
    """Have XLA keep what it compiles for the CPU. TensorFlow reads this when it is imported."""
    folder, flags = cache_dir() / "programs", os.environ.get("TF_XLA_FLAGS", "")
    if "persistent_cache" in flags or '"' in str(folder):
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # XLA stops at a folder that it cannot write.
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MAX_PROGRAMS]:
            old.unlink()
    except OSError:
        return  # Without the cache, a run only starts later.
    ours = {"directory": folder.as_posix(), "prefix": _builder(), "device_types": "CPU"}
    given = [f'--tf_xla_persistent_cache_{name}="{value}"' for name, value in ours.items()]
    os.environ["TF_XLA_FLAGS"] = " ".join([*given, flags])


def _builder() -> str:
    """What machine code depends on besides its graph: the processor, and the compiler with its flags."""
    import numpy as np

    spec = importlib.util.find_spec("tensorflow")
    installed = os.path.getmtime(spec.origin) if spec and spec.origin else None
    processor = platform.node(), np.show_config("dicts").get("SIMD Extensions")
    return hashlib.sha256(repr((processor, installed, os.environ.get("XLA_FLAGS"))).encode()).hexdigest()[:12]
