"""LoRA (Hu et al., arXiv 2106.09685): a frozen kernel W acts as W + (alpha / rank) B A. Only A and B learn.

A is [rank, in] and B is [out, rank]. Every projection of every block has such an update. Queries, keys and
values come from one projection, so they share one A; so do the two halves of a gated MLP.

Tokens that `with_tokens` added have no meaning yet, so their rows of the embedding and of the output matrix
learn too, each through an update of its own size.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import keras
import tensorflow as tf

from gpt_keras.backends.xla import for_backward, real_transpose
from gpt_keras.shapes import sizes

if TYPE_CHECKING:
    from gpt_keras.layers import Conv1D
    from gpt_keras.model import Transformer

# The same for every rank, so that one learning rate suits them all. Stored updates depend on it.
ALPHA = 32


class Update(NamedTuple):
    a_RI: keras.Variable
    b_OR: keras.Variable

    @property
    def scale(self) -> float:
        return ALPHA / self.a_RI.shape[0]

    def apply(self, x: tf.Tensor) -> tf.Tensor:
        """What it adds to the projection of `x`. B A itself, as large as the kernel, is never formed."""
        a_RI, b_OR = tf.convert_to_tensor(self.a_RI), tf.convert_to_tensor(self.b_OR)
        y_NO = _through_low_rank(tf.reshape(x, [-1, a_RI.shape[1]]), a_RI * self.scale, b_OR)
        return tf.reshape(y_NO, [*sizes(x)[:-1], b_OR.shape[0]])

    def added_to(self, kernel_OI: keras.Variable) -> tf.Tensor:
        return kernel_OI.value + tf.matmul(self.b_OR.value * self.scale, self.a_RI.value)


@tf.custom_gradient
def _through_low_rank(x_NI: tf.Tensor, a_RI: tf.Tensor, b_OR: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """N counts tokens. Unlike the usual gradient, this one transposes only thin matrices."""
    low_NR = tf.matmul(x_NI, a_RI, transpose_b=True)
    x, a, b, low = map(for_backward, (x_NI, a_RI, b_OR, low_NR))

    def backward(upstream_NO: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        for_low_NR = upstream_NO @ b()
        for_b_RO = real_transpose(low()) @ upstream_NO
        return for_low_NR @ a(), real_transpose(for_low_NR) @ x(), real_transpose(for_b_RO)

    return tf.matmul(low_NR, b_OR, transpose_b=True), backward


def projections(model: "Transformer") -> list["Conv1D"]:
    """The layers that get an update, in the order in which updates are stored."""
    return [
        layer
        for block in model.blocks
        for layer in (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj)
    ]


def factors(model: "Transformer") -> list[keras.Variable]:
    """All that LoRA adds: each projection's A and B, and then the updates of added tokens' rows."""
    in_blocks = [factor for layer in projections(model) for factor in layer.update or ()]
    for_tokens = (model.embedding.tokens_update, model.lm_head_update)
    return in_blocks + [update for update in for_tokens if update is not None]


def new_weight(layer: keras.Layer, name: str, values: Any, autocast: bool = True) -> keras.Variable:
    """As in Keras's own LoRA: a built layer takes more weights only while it is unlocked."""
    layer._tracker.unlock()
    weight = layer.add_weight(
        values.shape, lambda _, dtype: tf.cast(values, dtype), autocast=autocast, name=name
    )
    layer._tracker.lock()
    return weight


def with_last_rows_updated(table_VD: keras.Variable, update_ND: keras.Variable | None) -> Any:
    if update_ND is None:
        return table_VD
    return table_VD + tf.pad(update_ND, [[table_VD.shape[0] - update_ND.shape[0], 0], [0, 0]])
