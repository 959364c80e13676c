"""A learned control: a shift of the values that was found beforehand, so steering takes no gradient."""

import os

from decoding.steering.goal import Goal
from decoding.steering.guide import Guide
from decoding.steering.push import Tuning
from decoding.steering.shipped import AdapterFiles
from gpt_keras.adapters import ValueShift
from gpt_keras.quantized_model import Model

# A control may hold a style, which is in many small changes and has to be kept up. So it seldom rests.
TUNING = Tuning(scale=1.9, noise=0, cap=4, lowering=0.5, reach=5, rise=10, enough=27, remembered=0.95)


class Control(Goal):
    """`control` is a shipped name or a file from `training.control`. A negative weight steers away."""

    def __init__(self, control: str | os.PathLike[str], weight: float = 1.0) -> None:
        super().__init__(weight)
        self._files = AdapterFiles(ValueShift, "controls", control)

    def _guide(self, model: Model) -> Guide:
        shifts_LD = self._files.for_model(model).shifts.numpy()
        if shifts_LD.shape != (model.config.layers, model.config.attention_width):
            raise ValueError(f"{self._files.what} is damaged: its shape is not its model's")
        return Guide(self._tables(model, TUNING), shifts_LD)
