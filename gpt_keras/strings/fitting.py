"""Keras's `compile`, `fit` and `evaluate` for data that has no targets: text, or its token ids."""

import inspect
from collections.abc import Callable
from typing import Any

import keras

from gpt_keras import identity
from gpt_keras.strings import optimizers
from gpt_keras.strings.examples import Examples
from gpt_keras.strings.objective import NextTokenLoss, Perplexity


class FitsText(keras.Model):
    """The base of `Transformer`. It turns such data into datasets of inputs, targets and weights.

    Keras does the rest as for any model. No step sees a string, so XLA and strategies work.
    """

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """As in Keras. Without a `loss`, it is `NextTokenLoss`, and `Perplexity` is reported too.

        The optimizer is AdamW by default. One that is given by name gets settings that suit the model.
        """
        given = _by_name(keras.Model.compile, args, kwargs)
        optimizer = given.setdefault("optimizer", "adamw")
        if isinstance(optimizer, str) and not identity.is_untrained(self):
            given["optimizer"] = optimizers.for_tuning(optimizer, self.config, lora=bool(self.lora_rank))
        # Keras keeps the loss and the metrics of an earlier call, unless it is given others.
        had_own_loss = getattr(self, "loss", None) is not None and not self._has_default_loss()
        if given.get("loss") is not None:
            if self._has_default_loss() and given.get("weighted_metrics") is None:
                given["weighted_metrics"] = []
        elif not had_own_loss and not self._overrides("compute_loss", "train_step"):
            metrics = keras.tree.flatten(given.get("weighted_metrics") or [])
            if not any(isinstance(metric, Perplexity) for metric in metrics):
                metrics.insert(0, Perplexity())
            given |= {"loss": NextTokenLoss(), "weighted_metrics": metrics}
        super().compile(**given)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Keras declines to restore the optimizer of a model that has a `compile` of its own."""
        if type(self).compile is not FitsText.compile:
            return super().compile_from_config(config)
        super().compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """As in Keras. `x` and `validation_data` may also be strings, or ids with a padding mask."""
        given = _by_name(keras.Model.fit, args, kwargs)
        batch_size = given.get("batch_size")
        validation = given.get("validation_data")
        # Beside `x` and `y`, a pair to validate on is another such pair, and not ids with their mask.
        held_out = self._examples(validation, ids_too=given.get("y") is None)
        if training := self._examples_among(given):
            if (share := given.pop("validation_split", 0)) and validation is None:
                training, held_out = training.split(share)
            batches = training.dataset(batch_size, given.get("shuffle", True))
            # Keras starts a dataset again between such epochs only if it knows its length beforehand.
            given |= {"x": batches.repeat() if given.get("steps_per_epoch") else batches, "shuffle": False}
        if held_out:
            given["validation_data"] = held_out.dataset(given.get("validation_batch_size") or batch_size)
        return super().fit(**given)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """As in Keras. `x` may also be strings, or ids with a padding mask."""
        given = _by_name(keras.Model.evaluate, args, kwargs)
        if examples := self._examples_among(given):
            given["x"] = examples.dataset(given.get("batch_size"))
        return super().evaluate(**given)

    def _examples_among(self, given: dict[str, Any]) -> Examples | None:
        """The examples in `x`, if there is no `y`. They take `sample_weight` over."""
        examples = self._examples(given.get("x")) if given.get("y") is None else None
        return examples and examples.weighted(given.pop("sample_weight", None))

    def _examples(self, data: Any, ids_too: bool = True) -> Examples | None:
        # Under a user's own loss, a pair is inputs and targets, as everywhere in Keras.
        return Examples.find(self, data, ids_too and self._has_default_loss())

    def _has_default_loss(self) -> bool:
        return isinstance(getattr(self, "loss", None), NextTokenLoss)

    def _overrides(self, *names: str) -> bool:
        return any(getattr(type(self), name) is not getattr(FitsText, name) for name in names)


def _by_name(method: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call to one of Keras's methods, all as keywords."""
    given = dict(inspect.signature(method).bind(None, *args, **kwargs).arguments)
    del given["self"]
    return given.pop("kwargs", {}) | given
