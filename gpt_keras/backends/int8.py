"""Decoding's passes in 8 bits: each is one call of a LiteRT program. The model keeps its own weights."""

import threading
import weakref
from collections.abc import Sequence

import numpy as np

from gpt_keras import identity
from gpt_keras.backends.eight_bits import signatures, store
from gpt_keras.backends.eight_bits.runtime import Forward
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import Output, Passes
from gpt_keras.model import Transformer

_MOST_LOGIT_ROWS = 64  # At a time: a program keeps buffers for the most rows that it has been given.

_lock = threading.Lock()
_kept: weakref.WeakKeyDictionary[Transformer, "RoundedPasses"] = weakref.WeakKeyDictionary()


def passes(model: Transformer) -> "RoundedPasses":
    """For the model's weights as they are now."""
    with _lock:
        digest = identity.digest(model)
        if model not in _kept or _kept[model].digest != digest:
            _kept[model] = RoundedPasses(model, digest)
        return _kept[model]


class RoundedPasses(Passes):
    def __init__(self, model: Transformer, digest: str) -> None:
        self.digest, self._config, self._lock = digest, model.config, threading.RLock()
        self._program = store.open_program(digest, lambda: signatures.decoding(model))
        self._forward = Forward(self._program, model.config)

    def step(
        self, pool: PagePool, memories: Sequence[PagedMemory], ids_R: np.ndarray, shifts_RLD: np.ndarray
    ) -> Output:
        return self._pass(pool, memories, ids_R[:, None], shifts_RLD)

    def read(self, pool: PagePool, memories: Sequence[PagedMemory], ids_RT: np.ndarray) -> Output:
        no_shifts_RLD = np.zeros(
            (len(memories), self._config.layers, self._config.attention_width), np.float32
        )
        return self._pass(pool, memories, ids_RT, no_shifts_RLD)

    def logits(self, hidden_RD: np.ndarray) -> np.ndarray:
        parts = np.split(hidden_RD, range(_MOST_LOGIT_ROWS, len(hidden_RD), _MOST_LOGIT_ROWS))
        return np.concatenate([self._run("logits", hidden=part)["logits"] for part in parts])

    def _pass(
        self, pool: PagePool, memories: Sequence[PagedMemory], ids_RT: np.ndarray, shifts_RLD: np.ndarray
    ) -> Output:
        with self._lock:
            found = self._forward(pool, memories, shifts=shifts_RLD, **self._run("embed", ids=ids_RT))
        entries_2LRHTK = found["entries"].reshape(2, -1, *found["entries"].shape[1:])
        return Output(found["hidden"], entries_2LRHTK.transpose(2, 4, 1, 0, 3, 5))

    def _run(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """No runner is kept, since an interpreter that has one refuses to run its main graph."""
        with self._lock:
            return self._program.get_signature_runner(signature)(**inputs)
