"""What the decoding step carries from one token to the next. Every tensor has the rows as its first axis."""

from typing import Any, NamedTuple

import tensorflow as tf

from gpt_keras import Memory
from gpt_keras.shapes import sizes


class Text(NamedTuple):
    """Each row's text so far, or the window of it that fits the model's context."""

    tokens: (
        tf.Tensor
    )  # The start token comes first. The newest, at `memory.lengths`, is not in the memory yet.
    memory: Memory  # The clean one, which no method changes.
    hidden_sum: tf.Tensor  # The final hidden states of the positions in the memory, summed.
    count: tf.Tensor  # How many tokens have been generated.

    @property
    def slots(self) -> Any:
        """A number, or a tensor in an exported graph, which takes memories of any size."""
        return sizes(self.tokens)[1] - 1

    def recent(self, n: int) -> tf.Tensor:
        """The `n` newest token ids, newest first. The start token fills in where the text is shorter."""
        slots_BN = tf.maximum(self.memory.lengths[:, None] - tf.range(n), 0)
        return tf.gather(self.tokens, slots_BN, batch_dims=1)

    def copy_of_memory(self) -> Memory:
        """For a method to perturb. `tf.identity` would share buffers, which a backend may write in place."""
        return tf.nest.map_structure(lambda tensor: tensor + 0, self.memory)


class MethodState(NamedTuple):
    """What one steering method keeps."""

    memories: tuple[Memory, ...] = ()  # Its own versions of the memory, with as many slots as the clean one.
    notes: Any = ()  # Any structure of small tensors, such as norms or fading sums.


class State(NamedTuple):
    text: Text
    methods: tuple[MethodState, ...]  # One for each method of the plan.

    @property
    def memories(self) -> list[Memory]:
        """The clean memory, then each method's."""
        return [self.text.memory, *(memory for method in self.methods for memory in method.memories)]

    def with_memories(self, memories: list[Memory]) -> "State":
        """This state with other memories, given in the order of `memories`."""
        remaining = iter(memories)
        text = self.text._replace(memory=next(remaining))
        methods = [
            method._replace(memories=tuple(next(remaining) for _ in method.memories))
            for method in self.methods
        ]
        return State(text, tuple(methods))

    def bookmark(self) -> "State":
        """All that `rewound` needs. Keys and values are left out: later tokens only add slots after them."""
        return self.with_memories([Memory((), (), memory.lengths) for memory in self.memories])

    def rewound(self, row: int, bookmark: "State") -> "State":
        """This state with one row back where it was at `bookmark`."""
        merged = bookmark
        if self.text.count.shape[0] > 1:
            earlier_row = tf.nest.map_structure(lambda x: x[row : row + 1], bookmark)
            merged = self.bookmark().with_rows([row], earlier_row)
        pairs = zip(self.memories, merged.memories, strict=True)
        return merged.with_memories([full._replace(lengths=mark.lengths) for full, mark in pairs])

    def with_rows(self, rows: list[int] | tf.Tensor, new: "State") -> "State":
        """This state with the given rows replaced by those of `new`."""
        index = tf.reshape(rows, [-1, 1])
        return tf.nest.map_structure(
            lambda old, part: tf.tensor_scatter_nd_update(old, index, part), self, new
        )
