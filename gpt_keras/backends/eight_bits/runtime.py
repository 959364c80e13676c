"""Running the forward pass of a LiteRT program on paged memories. Axis letters are as in `signatures`."""

from collections.abc import Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from gpt_keras.backends.eight_bits.signatures import memory_names
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.config import Config

_SLOTS_A_BLOCK = 32  # The program's memory grows by this many, since attention reads every slot that it has.


class Forward:
    """LiteRT cannot read pages. So it holds a copy of the memories, and takes in only what is new of them."""

    def __init__(self, interpreter: Interpreter, config: Config) -> None:
        self._interpreter, self._config = interpreter, config
        runner = interpreter.get_signature_runner("forward")
        self._inputs = {key: details["index"] for key, details in runner.get_input_details().items()}
        self._outputs = {key: details["index"] for key, details in runner.get_output_details().items()}
        self._memory_inputs = [self._inputs[key] for key in memory_names(config)]
        self._shape = (0, 0, 0)  # Rows, steps and slots.
        self._held_BS = np.zeros((0, 0), np.int64)  # The pool's number for what each slot holds.

    def __call__(
        self, pool: PagePool, memories: Sequence[PagedMemory], **inputs: np.ndarray
    ) -> dict[str, np.ndarray]:
        rows, steps = inputs["embeddings"].shape[:2]
        inputs["lengths"] = np.array([memory.length for memory in memories], np.int32)
        slots = (inputs["lengths"].max() // _SLOTS_A_BLOCK + 1) * _SLOTS_A_BLOCK
        if (rows, steps, slots) != self._shape:
            self._resize(inputs, slots)
        self._take_in(pool, memories)
        for name, array in inputs.items():
            self._interpreter.set_tensor(self._inputs[name], array)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def _resize(self, inputs: dict[str, np.ndarray], slots: int) -> None:
        config, interpreter, (rows, steps, _) = self._config, self._interpreter, inputs["embeddings"].shape
        self._shape = (0, 0, 0)  # In case this is interrupted.
        for name, array in inputs.items():
            interpreter.resize_tensor_input(self._inputs[name], array.shape)
        for index in self._memory_inputs:
            interpreter.resize_tensor_input(index, [rows, config.memory_heads, slots, config.key_width])
        interpreter.allocate_tensors()
        for index in self._memory_inputs:
            interpreter.tensor(index)().fill(0)  # An empty slot has no weight, but 0 times NaN is NaN.
        self._shape, self._held_BS = (rows, steps, slots), np.zeros((rows, slots), np.int64)

    def _take_in(self, pool: PagePool, memories: Sequence[PagedMemory]) -> None:
        source_BS, wanted_BS = np.zeros_like(self._held_BS), self._held_BS.copy()
        for row, memory in enumerate(memories):
            source_BS[row, : memory.length] = slots_T = memory.slots()
            wanted_BS[row, : memory.length] = pool.write_numbers(slots_T)
        row_N, slot_N = np.nonzero(wanted_BS != self._held_BS)
        self._held_BS[row_N, slot_N] = 0  # In case this is interrupted.
        entries_NL2HK = pool.entries(source_BS[row_N, slot_N])
        for number, index in enumerate(self._memory_inputs):
            part, layer = divmod(number, self._config.layers)
            self._interpreter.tensor(index)()[row_N, :, slot_N] = entries_NL2HK[:, layer, part]
        self._held_BS = wanted_BS
