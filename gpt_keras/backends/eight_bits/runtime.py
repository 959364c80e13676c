"""Running a pass of a LiteRT program on NumPy arrays. Axis letters are as in `signatures`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from gpt_keras.backends.eight_bits.signatures import memory_names
from gpt_keras.config import Config

_SLOTS_A_BLOCK = 16  # The program's memory grows by this many, since attention reads every slot that it has.


class HostMemory(NamedTuple):
    """A `Memory` as arrays. One that is given again must only have been appended to, or cut back."""

    arrays: Sequence[np.ndarray]  # M of them, each [B, H, S, K].
    lengths_B: np.ndarray


class Pass:
    """A program's main graph. It holds a copy of the memories, and takes in only what is new of them."""

    def __init__(self, interpreter: Interpreter, name: str, config: Config, slots: int | None = None) -> None:
        """`slots` is for a program that has a fixed number of them."""
        self._interpreter, self._config, self._fixed_slots = interpreter, config, slots
        runner = interpreter.get_signature_runner(name)
        self._inputs = {key: details["index"] for key, details in runner.get_input_details().items()}
        self._outputs = {key: details["index"] for key, details in runner.get_output_details().items()}
        self._memory_inputs = [self._inputs[key] for key in memory_names(config)]
        self._shape = (0, 0, 0)  # Rows, steps and slots.
        self._held: dict[int, HostMemory] = {}  # What the last call was given, by its first row.

    def __call__(self, memories: Sequence[HostMemory], **inputs: np.ndarray) -> dict[str, np.ndarray]:
        """The memories take the rows in order. Without any, the rows have no past."""
        rows, steps = inputs["embeddings"].shape[:2]
        lengths = [memory.lengths_B for memory in memories] or [np.zeros(rows, np.int32)]
        inputs["lengths"] = np.concatenate(lengths)
        slots = self._fixed_slots or (inputs["lengths"].max() // _SLOTS_A_BLOCK + 1) * _SLOTS_A_BLOCK
        if (rows, steps, slots) != self._shape:
            self._resize(inputs, slots)
        self._take_in(memories)
        for name, array in inputs.items():
            self._interpreter.set_tensor(self._inputs[name], array)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}

    def _resize(self, inputs: dict[str, np.ndarray], slots: int) -> None:
        config, interpreter, (rows, steps, _) = self._config, self._interpreter, inputs["embeddings"].shape
        self._shape, self._held = (0, 0, 0), {}  # In case this is interrupted.
        for name, array in inputs.items():
            interpreter.resize_tensor_input(self._inputs[name], array.shape)
        for index in self._memory_inputs:
            interpreter.resize_tensor_input(index, [rows, config.memory_heads, slots, config.key_width])
        interpreter.allocate_tensors()
        for index in self._memory_inputs:
            interpreter.tensor(index)().fill(0)  # An empty slot has no weight, but 0 times NaN is NaN.
        self._shape = rows, steps, slots

    def _take_in(self, memories: Sequence[HostMemory]) -> None:
        before, self._held, held = self._held, {}, {}
        targets = [self._interpreter.tensor(index)() for index in self._memory_inputs]
        first_row = 0
        for memory in memories:
            rows, end = slice(first_row, first_row + len(memory.lengths_B)), memory.lengths_B.max()
            earlier = before.get(first_row)
            new_slots = slice(_first_new_slot(earlier, memory), end)
            for number, (array, target) in enumerate(zip(memory.arrays, targets, strict=True)):
                slots = new_slots if earlier and earlier.arrays[number] is array else slice(end)
                target[rows, :, slots] = array[:, :, slots]
            held[first_row], first_row = memory, rows.stop
        self._held = held


def _first_new_slot(earlier: HostMemory | None, memory: HostMemory) -> int:
    if earlier is None or len(earlier.lengths_B) != len(memory.lengths_B):
        return 0
    has_grown_B = memory.lengths_B > earlier.lengths_B
    return int(earlier.lengths_B[has_grown_B].min(initial=memory.lengths_B.max()))
