"""The learning rate at each step."""

import math

from gpt_keras import Config
from gpt_keras.schedules import STLR
from gpt_keras_common.learning_rates import lora_rates_for_prose
from training.run.run_settings import Settings


def suited_peak(settings: Settings, config: Config, is_new_task: bool) -> float:
    """The peak rate of a new run. A task, such as answering, takes more learning than a style does."""
    if settings.lr is None and settings.lora and not is_new_task:
        return lora_rates_for_prose(is_llama_or_qwen=config.rotary_base is not None)[settings.optimizer]
    return settings.peak_rate


def learning_rate(settings: Settings, step: int, steps: int) -> float:
    """The rate for update number `step`, counted from 0, in a run of `steps`."""
    peak = settings.peak_rate
    if settings.schedule == "stlr":
        return float(STLR(peak, steps, settings.cut_frac, settings.ratio)(step))
    if settings.schedule == "cosine":
        # STLR's climb and floor, with half a cosine for the descent.
        cut = max(1, math.floor(steps * settings.cut_frac))
        p = step / cut if step < cut else (1 + math.cos(math.pi * (step - cut) / max(1, steps - cut))) / 2
        return peak * (1 + p * (settings.ratio - 1)) / settings.ratio
    if settings.schedule == "decay":
        # lr -= lr / sqrt(t) at each validation. It starts from t = 2, since t = 1 would leave nothing.
        validations = step // settings.validate_every
        return peak * math.prod(1 - t**-0.5 for t in range(2, validations + 2))
    return peak
