"""The model's forward and backward passes over a batch, compiled one block at a time.

All blocks have the same shape, so one program serves them all, given each one's weights. Compiling a whole
model instead takes minutes, and a gigabyte or so that is never given back.

On the way up, a block keeps only its input and its matrix products. On the way down it runs again under a
gradient tape, with those products put back, so only the cheap arithmetic between them is done twice.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from data.batches import Batch
from gpt_keras import Transformer, randomness
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import Backend
from training.run import loss

Tensors = list[tf.Tensor]


class _Visit(NamedTuple):
    """What one block was given on the way up."""

    weights: Tensors
    x_BTD: tf.Tensor
    dropout_key: tf.Tensor | None


class _Recording(Backend):
    """Notes each matrix product."""

    def __init__(self) -> None:
        self.products: Tensors = []

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        self.products.append(super().project(x_RI, weight_OI))
        return self.products[-1]


class _Replaying(Backend):
    """Each product has its recorded value and its usual gradient. XLA drops the multiplication, unused."""

    def __init__(self, products: Tensors) -> None:
        self._products = iter(products)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _in_place_of(super().project(x_RI, weight_OI), next(self._products))


@tf.custom_gradient
def _in_place_of(computed: tf.Tensor, recorded: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    return tf.identity(recorded), lambda upstream: (upstream, None)


class Passes:
    """Gives what `model.hidden_states`, the loss and a gradient tape would. Call it inside a plain graph.

    Padding lies to the right of every real token, so the causal mask already hides it.
    """

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._embed = _compiled(self._embedded)
        self._embed_back = _compiled(self._embedding_gradients)
        self._block = _compiled(self._block_output)
        self._block_and_products = _compiled(self._block_output_and_products)
        self._block_back = _compiled(self._block_gradients)
        self._top = _compiled(self._top_loss)
        self._top_back = _compiled(self._top_gradients)

    def summed_loss(self, inputs_BT: tf.Tensor, targets_BT: tf.Tensor, mask_BT: tf.Tensor) -> tf.Tensor:
        """The cross-entropy of the unmasked targets, in nats, without dropout."""
        x_BTD = self._embed(inputs_BT, None)
        for block in self._model.blocks:
            x_BTD = self._block(_Visit(_values(block.weights), x_BTD, None))
        return self._top(x_BTD, targets_BT, mask_BT)

    def loss_and_gradients(self, batch: Batch, dropout_key: tf.Tensor, weight: tf.Tensor) -> Tensors:
        """`weight` times the summed loss, then the gradient of that for each trainable variable."""
        inputs_BT, targets_BT, mask_BT = batch
        model = self._model

        x_BTD = self._embed(inputs_BT, dropout_key)
        kept = []
        for number, block in enumerate(model.blocks, 1):
            visit = _Visit(_values(block.weights), x_BTD, randomness.fold_in(dropout_key, number))
            x_BTD, products = self._block_and_products(visit)
            kept.append((block, visit, products))

        total, gradient_BTD, gradients = self._top_back(x_BTD, targets_BT, mask_BT * weight)
        found = _by_id(self._top_variables, gradients)
        for block, visit, products in reversed(kept):
            gradient_BTD, gradients = self._block_back(visit, products, gradient_BTD)
            found |= _by_id(block.trainable_weights, gradients)
        if model.embedding.trainable_weights:
            gradients = self._embed_back(inputs_BT, dropout_key, gradient_BTD)
            for table, (rows_R1, gradient_RD) in zip(
                model.embedding.trainable_weights, gradients, strict=True
            ):
                # A tied table has a gradient already, as the output matrix. Its few rows are added in place.
                so_far = found[id(table)] if id(table) in found else tf.zeros(table.shape)
                found[id(table)] = tf.tensor_scatter_nd_add(so_far, rows_R1, gradient_RD)
        return [total, *(found[id(variable)] for variable in model.trainable_variables)]

    def _embedded(self, inputs_BT: tf.Tensor, dropout_key: tf.Tensor | None) -> tf.Tensor:
        x_BTD = self._model.embedding(inputs_BT)
        return randomness.dropout(x_BTD, self._model.config.dropout, dropout_key, 0)

    def _embedding_gradients(
        self, inputs_BT: tf.Tensor, dropout_key: tf.Tensor, upstream_BTD: tf.Tensor
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """For each table, the rows that were read and their gradients."""
        with tf.GradientTape() as tape:
            x_BTD = self._embedded(inputs_BT, dropout_key)
        gradients = tape.gradient(x_BTD, self._model.embedding.trainable_weights, upstream_BTD)
        return [(sparse.indices[:, None], sparse.values) for sparse in gradients]

    def _block_output(self, visit: _Visit) -> tf.Tensor:
        """The first block stands in for the visited one, with that one's weights."""
        block = self._model.blocks[0]
        with keras.StatelessScope(list(zip(block.weights, visit.weights, strict=True))):
            x_BTD, _, _ = block(visit.x_BTD, dropout_key=visit.dropout_key)
        return x_BTD

    def _block_output_and_products(self, visit: _Visit) -> tuple[tf.Tensor, Tensors]:
        recording = _Recording()
        with using(recording):
            return self._block_output(visit), recording.products

    def _block_gradients(self, visit: _Visit, products: Tensors, upstream_BTD: tf.Tensor) -> Any:
        """For the block's input, and for each of its weights that is not frozen."""
        variables = self._model.blocks[0].weights
        learning = [
            value for value, variable in zip(visit.weights, variables, strict=True) if variable.trainable
        ]
        with tf.GradientTape() as tape, using(_Replaying(products)):
            tape.watch((visit.x_BTD, learning))
            x_BTD = self._block_output(visit)
        return tape.gradient(x_BTD, (visit.x_BTD, learning), upstream_BTD)

    def _hidden(self, x_BTD: tf.Tensor) -> tf.Tensor:
        final_norm = self._model.ln_f
        return tf.cast(x_BTD if final_norm is None else final_norm(x_BTD), tf.float32)

    def _top_loss(self, x_BTD: tf.Tensor, targets_BT: tf.Tensor, mask_BT: tf.Tensor) -> tf.Tensor:
        return loss.summed(self._model.output_matrix, self._hidden(x_BTD), targets_BT, mask_BT)

    @property
    def _norm_variables(self) -> list[keras.Variable]:
        return [] if self._model.ln_f is None else self._model.ln_f.trainable_weights

    @property
    def _top_variables(self) -> list[keras.Variable]:
        output = self._model.output_matrix
        return [*self._norm_variables, output] if output.trainable else self._norm_variables

    def _top_gradients(self, x_BTD: tf.Tensor, targets_BT: tf.Tensor, weights_BT: tf.Tensor) -> Any:
        """The loss, and its gradients for the last block's output and for `_top_variables`."""
        with tf.GradientTape() as tape:
            tape.watch(x_BTD)
            hidden_BTD = self._hidden(x_BTD)
        total, upstream_BTD, for_output = loss.with_gradients(
            self._model.output_matrix, hidden_BTD, targets_BT, weights_BT
        )
        gradient_BTD, for_norm = tape.gradient(hidden_BTD, (x_BTD, self._norm_variables), upstream_BTD)
        return total, gradient_BTD, [*for_norm, *for_output]


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return tf.function(function, jit_compile=True, autograph=False)


def _values(variables: Sequence[keras.Variable]) -> Tensors:
    return [tf.convert_to_tensor(variable) for variable in variables]


def _by_id(variables: Sequence[keras.Variable], gradients: Tensors) -> dict[int, tf.Tensor]:
    return dict(zip(map(id, variables), gradients, strict=True))
