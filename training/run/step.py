"""One compiled update: gradients on each replica, summed over replicas, clipped, applied."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from data.batches import Batch
from gpt_keras import Transformer, randomness
from gpt_keras_common.learning_rates import ADAM_EPSILON, SGD_MOMENTUM
from training.run.out_of_memory import return_freed_memory
from training.run.passes import Passes
from training.run.run_settings import Settings

# float16 gradients underflow unless the loss is scaled up (Micikevicius et al., arXiv 1710.03740). The scale
# halves at each overflow, and takes 2,000 good steps to double.
_FIRST_LOSS_SCALE = 2.0**15
_LOSS_SCALE_GROWTH = 2 ** (1 / 2000)


class Stepper:
    """Updates a model, which must have been made in the scope of `strategy`.

    Keras's own accumulation and clipping go wrong under a strategy, so only its update rules are used.
    """

    def __init__(self, model: Transformer, settings: Settings, strategy: Any) -> None:
        self._model = model
        self._settings = settings
        self._strategy = strategy
        self._scales_loss = settings.precision == "mixed_float16"
        with strategy.scope():
            self._optimizer = (
                keras.optimizers.Adam(epsilon=ADAM_EPSILON)
                if settings.optimizer == "adamw"
                else keras.optimizers.SGD(momentum=SGD_MOMENTUM)
            )
            self._optimizer.build(model.trainable_variables)
            self._loss_scale = keras.Variable(
                _FIRST_LOSS_SCALE if self._scales_loss else 1.0, trainable=False
            )
        # XLA cannot compile the sum across workers, so the step is compiled on either side of it.
        self._passes = Passes(model)
        self._compiled_norm = tf.function(tf.linalg.global_norm, jit_compile=True, autograph=False)
        self._compiled_apply = tf.function(self._apply, jit_compile=True, autograph=False)
        self._step = tf.function(lambda *args: strategy.run(self._replica_step, args), autograph=False)

    @property
    def variables(self) -> list[keras.Variable]:
        """The state, other than the model's, that the next update depends on."""
        return [self._loss_scale, *self._optimizer.variables]

    def __call__(self, batch: Batch, step: int, rate: float) -> float:
        """Update on `accumulate` x `batch_size` rows, the same on every worker; return the mean loss.

        Raises FloatingPointError, leaving the weights as they were, if the loss or gradient is not finite.
        """
        shape = (self._strategy.num_replicas_in_sync, self._settings.accumulate)
        bits = np.random.SeedSequence([self._settings.seed, step]).generate_state(2 * math.prod(shape))
        seeds_NA2 = bits.view(np.int32).reshape(*shape, 2)
        batch_NABT = [tf.reshape(part, (*shape, -1, part.shape[-1])) for part in batch]
        results = self._step(batch_NABT, tf.constant(seeds_NA2), tf.constant(rate, tf.float32))
        loss, norm = map(float, self._strategy.experimental_local_results(results)[0])
        if not self._settings.lora:
            # The freed gradients are as large as the model, and the next step cannot reuse their room.
            return_freed_memory()

        if math.isfinite(loss) and math.isfinite(norm):
            self._optimizer.iterations.assign(self._optimizer.iterations + 1)
            if self._scales_loss:
                self._loss_scale.assign(self._loss_scale * _LOSS_SCALE_GROWTH)
        elif math.isfinite(loss) and float(self._loss_scale.numpy()) > 1:
            self._loss_scale.assign(self._loss_scale / 2)
        else:
            raise FloatingPointError(f"the loss or its gradient is not finite at step {step + 1}")
        return loss

    def _replica_step(self, batch_NABT: list[tf.Tensor], seeds_NA2: tf.Tensor, rate: tf.Tensor) -> Any:
        """N counts replicas and A the passes that are accumulated."""
        context = tf.distribute.get_replica_context()
        replica = context.replica_id_in_sync_group
        # Dividing by the whole step's token count makes the sums below a mean, however padding falls.
        weight = self._loss_scale / tf.reduce_sum(batch_NABT[-1])
        sums = self._gradients([part[replica] for part in batch_NABT], seeds_NA2[replica], weight)
        if context.num_replicas_in_sync > 1:
            sums = context.all_reduce("SUM", sums)
        loss, *gradients = sums
        norm = self._compiled_norm(gradients) / self._loss_scale
        limit = self._settings.clip_norm
        factor = (limit / tf.maximum(norm, limit) if limit else 1.0) / self._loss_scale
        tf.cond(
            tf.math.is_finite(loss + norm),
            lambda: self._compiled_apply(gradients, factor, rate),
            lambda: None,
        )
        return loss / self._loss_scale, norm

    def _gradients(
        self, batch_ABT: list[tf.Tensor], seeds_A2: tf.Tensor, weight: tf.Tensor
    ) -> list[tf.Tensor]:
        """The weighted loss, then its gradient for each variable."""
        variables = self._model.trainable_variables

        def one_pass(index: Any) -> list[tf.Tensor]:
            inputs_BT, targets_BT, mask_BT = (part[index] for part in batch_ABT)
            key = randomness.key_from(seeds_A2[index])
            return self._passes.loss_and_gradients((inputs_BT, targets_BT, mask_BT), key, weight)

        if self._settings.accumulate == 1:
            return one_pass(0)
        _, sums = tf.while_loop(
            lambda index, _: index < self._settings.accumulate,
            lambda index, sums: (index + 1, [a + b for a, b in zip(sums, one_pass(index), strict=True)]),
            (0, [tf.zeros(()), *(tf.zeros(variable.shape) for variable in variables)]),
            parallel_iterations=1,
        )
        return sums

    def _apply(self, gradients: list[tf.Tensor], factor: tf.Tensor, rate: tf.Tensor) -> None:
        decay = self._settings.weight_decay if self._settings.optimizer == "adamw" else 0
        for gradient, variable in zip(gradients, self._model.trainable_variables, strict=True):
            # Decoupled decay (Loshchilov and Hutter, arXiv 1711.05101), sparing biases and norms.
            if decay and variable.ndim > 1:
                variable.value.assign(variable.value * (1 - rate * decay))
            self._optimizer.update_step(gradient * factor, variable, rate)
