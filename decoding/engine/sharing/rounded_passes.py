"""The passes over lanes in 8 bits."""

from collections.abc import Sequence

import numpy as np

from decoding.engine.sharing.lane import Lane
from decoding.engine.sharing.passes import Passes
from gpt_keras import Transformer
from gpt_keras.backends import int8
from gpt_keras.backends.eight_bits.runtime import HostMemory


class RoundedPasses(Passes):
    """Gradients stay in float32. In 8 bits, each size of memory would wait for a conversion of its own."""

    def __init__(self, model: Transformer) -> None:
        super().__init__(model)
        self._programs = int8.backend(model).programs
        self.logits = lambda hidden_RD: self._programs.logits(np.asarray(hidden_RD))

    def _run(
        self, lanes: Sequence[Lane], ids_RT: np.ndarray, shifts_RLD: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        memories = [HostMemory(lane.arrays, np.array([lane.length], np.int32)) for lane in lanes]
        shifts_RLD = np.broadcast_to(shifts_RLD, (len(lanes), *shifts_RLD.shape[1:]))
        hidden_RTD, entries_MRHTK = self._programs.forward(ids_RT, memories, shifts_RLD)
        return hidden_RTD, entries_MRHTK.reshape(2, -1, *entries_MRHTK.shape[1:])
