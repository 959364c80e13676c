"""Running the model's blocks for training, with one compiled program for them all.

All blocks have the same shape, so one program serves each, given its weights. Compiling a whole model instead
takes minutes, and a gigabyte or so that is never given back.

On the way up, a block keeps only its input and its matrix products. On the way down it runs again under a
gradient tape, with those products put back, so only the cheap arithmetic between them is done twice.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from gpt_keras import Block
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import Backend, compiled, for_backward, real_transpose, run_like, weights_of
from training.run.products import product

Tensors = list[tf.Tensor]


class CompiledBlocks:
    """Each of its two methods is a `run_block` for `Transformer.forward`. `block` stands in for them all."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._compiled_outputs = compiled(self._outputs)
        self._compiled_outputs_and_products = compiled(self._outputs_and_products)
        self._compiled_gradients = compiled(self._gradients)

    def run(self, block: Block, x_BTD: tf.Tensor, **inputs: Any) -> Any:
        return self._compiled_outputs(x_BTD, weights_of(block), inputs)

    def run_with_gradient(self, block: Block, x_BTD: tf.Tensor, **inputs: Any) -> Any:
        """The gradient flows through the block's output, and not through the keys and values beside it."""

        @tf.custom_gradient
        def run(x_BTD: tf.Tensor, *weights: tf.Tensor) -> tuple[Any, Callable]:
            fixed = tf.nest.map_structure(tf.stop_gradient, (x_BTD, weights))
            outputs, products = self._compiled_outputs_and_products(*fixed, inputs)

            def backward(upstream_BTD: tf.Tensor, *_: tf.Tensor) -> Any:
                return self._compiled_gradients(x_BTD, weights, inputs, products, upstream_BTD)

            return outputs, backward

        return run(x_BTD, *weights_of(block))

    def _outputs(self, x_BTD: tf.Tensor, weights: Tensors, inputs: dict[str, Any]) -> Any:
        return run_like(self._block, weights, x_BTD, inputs)

    def _outputs_and_products(self, x_BTD: tf.Tensor, weights: Tensors, inputs: dict[str, Any]) -> Any:
        recording = _Recording()
        with using(recording):
            return self._outputs(x_BTD, weights, inputs), recording.products

    def _gradients(
        self,
        x_BTD: tf.Tensor,
        weights: Tensors,
        inputs: dict[str, Any],
        products: Tensors,
        upstream_BTD: tf.Tensor,
    ) -> list[tf.Tensor | None]:
        """For the block's input, and then for each weight: None if it is frozen."""
        pairs = zip(weights, self._block.weights, strict=True)
        with tf.GradientTape() as tape, using(_Replaying(products)):
            tape.watch([x_BTD, *(weight for weight, variable in pairs if variable.trainable)])
            output_BTD, _, _ = self._outputs(x_BTD, weights, inputs)
        return tape.gradient(output_BTD, [x_BTD, *weights], upstream_BTD)


class _Recording(Backend):
    """Notes each matrix product."""

    def __init__(self) -> None:
        self.products: Tensors = []

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        y_RO = product(x_RI, tf.convert_to_tensor(weight_OI), transpose_b=True)
        self.products.append(tf.cast(y_RO, x_RI.dtype))
        return self.products[-1]


class _Replaying(Backend):
    """Each product has its recorded value and its usual gradient."""

    def __init__(self, products: Tensors) -> None:
        self._products = iter(products)

    def project(self, x_RI: tf.Tensor, weight_OI: Any) -> tf.Tensor:
        return _recorded_product(x_RI, tf.convert_to_tensor(weight_OI), next(self._products))


@tf.custom_gradient
def _recorded_product(x_RI: tf.Tensor, weight_OI: tf.Tensor, y_RO: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """XLA drops the gradient of a frozen weight, since nothing uses it."""
    x, weight = for_backward(x_RI), for_backward(weight_OI)

    def backward(upstream_RO: tf.Tensor) -> Any:
        for_x_RI = product(upstream_RO, weight())
        for_weight_OI = product(real_transpose(upstream_RO), x())
        return tf.cast(for_x_RI, upstream_RO.dtype), tf.cast(for_weight_OI, upstream_RO.dtype), None

    return tf.identity(y_RO), backward
