"""Slanted triangular learning rates (Howard and Ruder, arXiv 1801.06146)."""

import math
from typing import Any

import keras


@keras.saving.register_keras_serializable(package="gpt_keras")
class STLR(keras.optimizers.schedules.LearningRateSchedule):
    """A short linear climb to `max_rate`, then a long linear descent.

    The rate starts at `max_rate / ratio`, peaks after `cut_frac` of `steps`, is back at its start by
    `steps`, and stays there.
    """

    def __init__(self, max_rate: float, steps: int, cut_frac: float = 0.1, ratio: float = 32.0) -> None:
        if not 0 < max_rate < math.inf:
            raise ValueError(f"max_rate must be above 0, got {max_rate}")
        if not steps >= 1:
            raise ValueError(f"steps must be 1 or more, got {steps}")
        if not 0 < cut_frac < 1:
            raise ValueError(f"cut_frac must be in (0, 1), got {cut_frac}")
        if not 1 <= ratio < math.inf:
            raise ValueError(f"ratio must be 1 or more, got {ratio}")
        self.max_rate = max_rate
        self.steps = steps
        self.cut_frac = cut_frac
        self.ratio = ratio

    def __call__(self, step: Any) -> Any:
        t = keras.ops.cast(step, "float32")
        # The paper's equation 3, with two guards: a short run would have a cut of 0, and flooring the cut
        # would take p below 0 at the last steps.
        cut = max(1, math.floor(self.steps * self.cut_frac))
        descent = min(cut * (1 / self.cut_frac - 1), max(1, self.steps - cut))
        p = keras.ops.where(t < cut, t / cut, 1 - (t - cut) / descent)
        return self.max_rate * (1 + keras.ops.maximum(p, 0.0) * (self.ratio - 1)) / self.ratio

    def get_config(self) -> dict[str, Any]:
        return {
            "max_rate": self.max_rate,
            "steps": self.steps,
            "cut_frac": self.cut_frac,
            "ratio": self.ratio,
        }
