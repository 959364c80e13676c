"""Where results that can be made again are kept between runs. A cache that fails only makes a run slower."""

import os
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("GPT_KERAS_CACHE") or platformdirs.user_cache_dir("gpt-keras"))
