"""An optimizer by name, for a trained model. Keras's own settings are for a new one, and would ruin it."""

from typing import Any

import keras

from gpt_keras.config import Config
from gpt_keras_common.learning_rates import ADAM_EPSILON, SGD_MOMENTUM, TUNING_RATES, lora_rates_for_prose


def for_tuning(name: str, config: Config, lora: bool) -> keras.optimizers.Optimizer:
    rates = lora_rates_for_prose(is_llama_or_qwen=config.rotary_base is not None) if lora else TUNING_RATES
    kind = type(keras.optimizers.get(name))
    settings: dict[str, Any]
    match kind:
        case keras.optimizers.SGD:
            settings = {"learning_rate": rates["sgd"], "momentum": SGD_MOMENTUM, "global_clipnorm": 1.0}
        case keras.optimizers.Lion:  # Every step is a full one (Chen et al., arXiv 2302.06675).
            settings = {"learning_rate": rates["adamw"] / 10}
        case keras.optimizers.Adafactor:  # It has no single epsilon.
            settings = {"learning_rate": rates["adamw"]}
        case keras.optimizers.Adagrad | keras.optimizers.Adadelta:  # Their steps are small as it is.
            settings = {}
        case keras.optimizers.Ftrl:
            raise ValueError('ftrl starts every weight afresh, which would erase this model; use "adamw"')
        case _:
            settings = {"learning_rate": rates["adamw"], "epsilon": ADAM_EPSILON}
    return kind(**settings)
