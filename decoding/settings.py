"""Every option of generation, with its default and its range. Nothing here needs TensorFlow."""

import math
import numbers
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

MAX_PROMPT_CHARACTERS = 1_000_000
MAX_SAMPLES = 100_000
MAX_NGRAM = 16
MAX_LENGTH = 100_000
# The defaults of the authors' script. Giving any of these selects the published algorithm.
CLASSIC = {
    "stepsize": 0.02,
    "num_iterations": 3,
    "gamma": 1.5,
    "kl_scale": 0.01,
    "gm_scale": 0.9,
    "window_length": 0,
    "decay": False,
    "window": "oldest",
}
_WHOLE = {
    "length": (1, MAX_LENGTH),
    "num_samples": (1, MAX_SAMPLES),
    "batch_size": (1, 256),
    "seed": (0, 2**32 - 1),
    "beams": (1, 64),
    "top_k": (0, 2**31 - 1),
    "no_repeat_ngram": (0, MAX_NGRAM),
    "best_of": (1, 256),
    "grad_length": (0, 2**31 - 1),
    "horizon_length": (0, 8),
    "num_iterations": (0, 1000),
    "window_length": (0, 2**31 - 1),
}
_REAL = {
    "temperature": (0, 100),
    "repetition_penalty": (0.01, 100),
    "strength": (0, 100),
    "stepsize": (0, 100),
    "gamma": (0, 10),
    "kl_scale": (0, 1000),
    "gm_scale": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None means "not given". docs/generating.md and docs/steering.md describe each option."""

    length: int = 50
    num_samples: int = 1
    batch_size: int = 16
    seed: int | None = None
    stop: str | Sequence[str] = ()
    quantize: str | None = None

    greedy: bool = False
    beams: int = 1
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0

    strength: float | None = None
    best_of: int = 1
    grad_length: int | None = None
    horizon_length: int | None = None

    stepsize: float | None = None
    num_iterations: int | None = None
    gamma: float | None = None
    kl_scale: float | None = None
    gm_scale: float | None = None
    window_length: int | None = None
    decay: bool | None = None
    window: str | None = None

    def __post_init__(self) -> None:
        for kind, word, ranges in (
            (numbers.Integral, "a whole number", _WHOLE),
            (numbers.Real, "a number", _REAL),
        ):
            for name, (low, high) in ranges.items():
                value = getattr(self, name)
                if value is not None and not (isinstance(value, kind) and low <= float(value) <= high):
                    raise ValueError(f"{name} must be {word} from {low:,} to {high:,}, got {value!r}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be in (0, 1], got {self.top_p}")
        if self.window not in (None, "oldest", "newest"):
            raise ValueError(f"window must be oldest or newest, got {self.window!r}")
        if self.quantize not in (None, "int8"):
            raise ValueError(f"quantize must be int8 or left out, got {self.quantize!r}")
        if "" in self.stops:
            raise ValueError("a stop string cannot be empty")
        if self.classic_given and self.strength is not None:
            raise ValueError(
                f"strength replaces the published algorithm's {self.classic_given[0]}; give only one"
            )
        if self.best_of > 1 and not self.samples_at_random:
            raise ValueError("best_of needs sampling: greedy and beam search give one text only")
        if self.beams > 1 and self.num_samples > self.beams:
            raise ValueError(f"{self.beams} beams give {self.beams} samples at most, not {self.num_samples}")
        if self.beams > 1 and (self.top_k is not None or self.top_p is not None or self.temperature != 1):
            raise ValueError("beam search does not sample, so it takes no temperature, top_k or top_p")

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)

    @property
    def samples_at_random(self) -> bool:
        return not (self.greedy or self.temperature == 0 or self.beams > 1)

    @property
    def classic_given(self) -> list[str]:
        return [name for name in CLASSIC if getattr(self, name) is not None]

    @property
    def filters(self) -> tuple[int, float]:
        """top_k and top_p. With neither given: 10 for the authors' algorithm, else a 0.9 nucleus."""
        if self.top_k is None and self.top_p is None:
            return (10, 1.0) if self.classic_given else (0, 0.9)
        return self.top_k or 0, self.top_p or 1.0

    def seeded(self) -> "Settings":
        return replace(self, seed=secrets.randbelow(2**31)) if self.seed is None else self

    def unsteered(self) -> dict[str, Any]:
        """The options of a fair baseline: the same decoder and seed, without steering or ranking."""
        names = ("length", "num_samples", "batch_size", "seed", "stop", "greedy", "beams", "temperature")
        kept = {
            name: getattr(self, name)
            for name in (*names, "quantize", "repetition_penalty", "no_repeat_ngram")
        }
        return kept if self.beams > 1 else kept | dict(zip(("top_k", "top_p"), self.filters, strict=True))

    def knob(self, name: str) -> Any:
        return CLASSIC[name] if getattr(self, name) is None else getattr(self, name)


def check_weight(weight: float) -> float:
    if not math.isfinite(weight) or abs(weight) > 100:
        raise ValueError(f"a weight must be from -100 to 100, got {weight}")
    return float(weight)


def check_prompts(prompts: Sequence[str], settings: Settings) -> None:
    total = len(prompts) * settings.num_samples * settings.best_of
    if total > MAX_SAMPLES:
        raise ValueError(f"{total:,} samples are more than the limit of {MAX_SAMPLES:,} a call")
    for prompt in prompts:
        if len(prompt) > MAX_PROMPT_CHARACTERS:
            raise ValueError(
                f"a prompt has {len(prompt):,} characters; the limit is {MAX_PROMPT_CHARACTERS:,}"
            )
        try:
            prompt.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"the prompt is not valid Unicode at character {error.start + 1}") from None
