"""The settings as tensors: arguments of the compiled program, so that changing one never recompiles it."""

from typing import NamedTuple

import tensorflow as tf

from decoding.settings import Settings


class Numbers(NamedTuple):
    temperature: tf.Tensor  # 0 is greedy.
    top_k: tf.Tensor
    top_p: tf.Tensor
    repetition_penalty: tf.Tensor
    no_repeat_ngram: tf.Tensor
    strength: tf.Tensor
    grad_length: tf.Tensor
    stepsize: tf.Tensor
    num_iterations: tf.Tensor
    gamma: tf.Tensor
    kl_scale: tf.Tensor
    gm_scale: tf.Tensor
    window_length: tf.Tensor
    decay: tf.Tensor
    newest: tf.Tensor

    @classmethod
    def of(cls, settings: Settings) -> "Numbers":
        reals = {name: settings.knob(name) for name in ("stepsize", "gamma", "kl_scale", "gm_scale")} | {
            "temperature": 0 if settings.greedy else settings.temperature,
            "top_p": settings.filters[1],
            "repetition_penalty": settings.repetition_penalty,
            "strength": 1 if settings.strength is None else settings.strength,
        }
        wholes = {name: settings.knob(name) for name in ("num_iterations", "window_length")} | {
            "top_k": settings.filters[0],
            "no_repeat_ngram": settings.no_repeat_ngram,
            "grad_length": 2**31 - 1 if settings.grad_length is None else settings.grad_length,
        }
        return cls(
            **{name: tf.constant(float(value)) for name, value in reals.items()},
            **{name: tf.constant(int(value)) for name, value in wholes.items()},
            decay=tf.constant(bool(settings.knob("decay"))),
            newest=tf.constant(settings.knob("window") == "newest"),
        )
