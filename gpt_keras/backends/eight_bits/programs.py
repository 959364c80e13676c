"""One model's LiteRT programs, as functions of NumPy arrays. Axis letters are as in `signatures`."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpt_keras.backends.eight_bits import signatures, store
from gpt_keras.backends.eight_bits.runtime import HostMemory, Pass
from gpt_keras.model import Transformer

_OPEN_GRADIENTS = 2  # Each holds the weights twice. A look-ahead of several steps needs a second one.
_MOST_LOGIT_ROWS = 64  # At a time: a program keeps buffers for the most rows that it has been given.


class Programs:
    """Decoding's is opened at once, and those for gradients when they are first needed."""

    def __init__(self, model: Transformer, digest: str) -> None:
        self._model, self._config, self.digest = weakref.ref(model), model.config, digest
        self._lock = threading.RLock()
        self._decoding = self._open("decoding", signatures.decoding)
        self._forward = Pass(self._decoding, "forward", model.config)
        self._gradients: dict[tuple[int, int, int], Pass] = {}  # The one that was used last comes last.

    def forward(
        self, inputs: np.ndarray, memories: Sequence[HostMemory], shifts_BLD: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The hidden states [B, T, D] and entries [M, B, H, T, K] of token ids or embeddings."""
        with self._lock:
            found = self._forward(memories, embeddings=self._embedded(inputs), shifts=shifts_BLD)
        return found["hidden"], found["entries"]

    def logits(self, hidden_RD: np.ndarray) -> np.ndarray:
        if len(hidden_RD) > _MOST_LOGIT_ROWS:
            parts = np.split(hidden_RD, range(_MOST_LOGIT_ROWS, len(hidden_RD), _MOST_LOGIT_ROWS))
            return np.concatenate([self.logits(part) for part in parts])
        with self._lock:
            return self._run("logits", hidden=hidden_RD)["logits"]

    def blend(self, weights_RV: np.ndarray) -> np.ndarray:
        with self._lock:
            return self._blend(weights=weights_RV)["hidden"]

    def backward(
        self, inputs: np.ndarray, memory: HostMemory, shifts_BLD: np.ndarray, upstream_BTD: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient for the embeddings, and the two factors of that for the memory."""
        slots = memory.arrays[0].shape[2]
        with self._lock:
            run = self._gradient(inputs.shape[0], inputs.shape[1], slots)
            found = run([memory], embeddings=self._embedded(inputs), shifts=shifts_BLD, upstream=upstream_BTD)
        return found["for_embeddings"], found["by_slot"], found["by_width"]

    def _embedded(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if inputs.ndim == 3 else self._run("embed", ids=inputs)["embeddings"]

    def _run(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """No runner is kept, since an interpreter that has one refuses to run its main graph."""
        return self._decoding.get_signature_runner(signature)(**inputs)

    @functools.cached_property
    def _blend(self) -> Callable[..., dict[str, np.ndarray]]:
        return self._open("gradients of the logits", signatures.blending).get_signature_runner("blend")

    def _gradient(self, rows: int, steps: int, slots: int) -> Pass:
        shape = rows, steps, slots
        run = self._gradients.pop(shape, None)
        if run is None:
            if len(self._gradients) == _OPEN_GRADIENTS:
                del self._gradients[next(iter(self._gradients))]
            purpose = f"gradients of {rows} × {steps} tokens on a memory of {slots}"
            run = Pass(self._open(purpose, signatures.gradient, *shape), "backward", self._config, slots)
        self._gradients[shape] = run
        return run

    def _open(self, purpose: str, make: Callable[..., Any], *shape: int) -> Any:
        return store.open_program(self.digest, purpose, lambda: make(self._model(), *shape))
