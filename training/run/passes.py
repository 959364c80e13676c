"""A batch's loss and gradients: the model's own forward pass, and then the loss a chunk at a time."""

import tensorflow as tf

from data.batches import Batch
from gpt_keras import Transformer
from training.run import loss
from training.run.compiled_blocks import CompiledBlocks, compiled


class Passes:
    """Call it inside a plain graph. Padding lies to the right, so the causal mask already hides it."""

    def __init__(self, model: Transformer) -> None:
        self._model = model
        self._blocks = CompiledBlocks(model.blocks[0])
        self._loss = compiled(loss.summed)
        self._loss_with_gradients = compiled(loss.with_gradients)

    def summed_loss(self, inputs_BT: tf.Tensor, targets_BT: tf.Tensor, mask_BT: tf.Tensor) -> tf.Tensor:
        """The cross-entropy of the unmasked targets, in nats, without dropout."""
        hidden_BTD, _ = self._model.forward(inputs_BT, run_block=self._blocks.run)
        return self._loss(self._output_matrix(), hidden_BTD, targets_BT, mask_BT)

    def loss_and_gradients(self, batch: Batch, dropout_key: tf.Tensor, weight: tf.Tensor) -> list[tf.Tensor]:
        """`weight` times the summed loss, then the gradient of that for each trainable variable."""
        inputs_BT, targets_BT, mask_BT = batch
        model, variables = self._model, self._model.trainable_variables
        with tf.GradientTape() as tape:
            hidden_BTD, _ = model.forward(
                inputs_BT, dropout_key=dropout_key, run_block=self._blocks.run_with_gradient
            )
        # Of the output matrix, all rows learn or, under LoRA, those of the added tokens, if any.
        output = model.output_matrix if model.output_matrix.trainable else model.output_update
        learning_rows = 0 if output is None else output.shape[0]
        output_VD = tf.cast(self._output_matrix(), model.compute_dtype)
        # Here, since XLA takes several times as long to transpose it.
        output_DV = None if output_VD.dtype == tf.float32 else tf.transpose(output_VD)
        total, upstream_BTD, for_output = self._loss_with_gradients(
            output_VD, output_DV, hidden_BTD, targets_BT, mask_BT * weight, learning_rows
        )
        gradients = tape.gradient(hidden_BTD, variables, upstream_BTD)
        return [total] + [
            _added(for_output, gradient) if variable is output else tf.convert_to_tensor(gradient)
            for variable, gradient in zip(variables, gradients, strict=True)
        ]

    def _output_matrix(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._model.merged_output_matrix())


def _added(as_output_VD: tf.Tensor, as_embedding: tf.Tensor | tf.IndexedSlices | None) -> tf.Tensor:
    """A tied table has a gradient in both its uses. The few looked-up rows are added in place."""
    if isinstance(as_embedding, tf.IndexedSlices):
        return tf.tensor_scatter_nd_add(as_output_VD, as_embedding.indices[:, None], as_embedding.values)
    return as_output_VD if as_embedding is None else as_output_VD + as_embedding
