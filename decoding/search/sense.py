"""Whether a story's next sentence makes sense, read off the model's memory of it.

A model's middle layers tell a fitting sentence from a muddled one better than its likelihood does. So for the
usual models a linear probe is shipped, which weighs those layers' values at the sentence's last token.
`training/fitting/sense.py` makes it.
"""

import functools
from pathlib import Path

import numpy as np

from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.config import Config

FOLDER = Path(__file__).parent / "probes"


def features(pool: PagePool, memory: PagedMemory) -> np.ndarray:
    """[F]: the values of the memory's last position, in the middle third of the layers."""
    return pool.newest_values(memory)[_middle(pool.config)].ravel()


def _middle(config: Config) -> slice:
    return slice(config.layers // 3, config.layers - config.layers // 3)


def path_for(fingerprint: str) -> Path:
    """A probe is named for the checkpoint that it was fitted on, and serves the models tuned from that."""
    return FOLDER / f"{fingerprint[:16]}.npy"


@functools.cache
def probe_for(fingerprint: str) -> np.ndarray | None:
    """[F]: its product with the features is a sentence's rating out of 5, less a constant."""
    path = path_for(fingerprint)
    return np.load(path) if path in FOLDER.iterdir() else None
