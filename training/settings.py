"""What a training run does. Nothing here imports TensorFlow, so that bad flags fail at once."""

import math
from dataclasses import dataclass

# Peak learning rates by optimizer, for tuning a trained model and for training a new one.
TUNING_RATES = {"adamw": 1e-4, "sgd": 5e-2}
SCRATCH_RATES = {"adamw": 2e-3, "sgd": 1e-1}

SIZES = {
    "tiny": {"context": 128, "width": 64, "layers": 2, "heads": 2},
    "small": {"context": 256, "width": 256, "layers": 4, "heads": 4},
    "medium": {"context": 512, "width": 512, "layers": 8, "heads": 8},
    "base": {"context": 1024, "width": 768, "layers": 12, "heads": 12},
}
CHOICES = {
    "from_scratch": tuple(SIZES),
    "schedule": ("stlr", "constant", "cosine", "decay"),
    "optimizer": tuple(TUNING_RATES),
    "layout": ("packed", "paragraphs"),
    "precision": ("float32", "mixed_bfloat16", "mixed_float16"),
}
DEFAULT_STEPS = 120
DEFAULT_MAX_EPOCHS = 3
DEFAULT_CONTEXT = 128

# The lowest value that each number may take, and the first that it may not.
_RANGES = {
    "vocab_size": (300, 1_000_001),
    "steps": (1, 10**9),
    "batch_size": (1, 65_537),
    "context": (1, math.inf),
    "accumulate": (1, 65_537),
    "validate_every": (1, math.inf),
    "validation_tokens": (1, math.inf),
    "seed": (0, 2**31),
    "ratio": (1, math.inf),
    "dropout": (0, 1),
    "weight_decay": (0, math.inf),
    "clip_norm": (0, math.inf),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `training.finetune`, which its `--help` describes. None leaves the choice to the run."""

    data: tuple[str, ...] = ()
    model: str = "gpt2"
    from_scratch: str | None = None
    vocab_size: int = 8000
    schedule: str = "stlr"
    optimizer: str = "adamw"
    lr: float | None = None
    cut_frac: float = 0.1
    ratio: float = 32.0
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    dropout: float = 0.1
    steps: int | None = None
    epochs: float | None = None
    batch_size: int = 4
    context: int | None = None
    accumulate: int = 1
    layout: str = "packed"
    precision: str = "float32"
    validate_every: int = 40
    validation_tokens: int = 8192
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", tuple(map(str, self.data)))
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")
        for name, (low, high) in _RANGES.items():
            if (value := getattr(self, name)) is not None and not low <= value < high:
                below = f" and below {high:,}" if high < math.inf else ""
                raise ValueError(f"{name} must be at least {low}{below}, got {value}")
        for name, high in {"lr": 1e6, "epochs": 1e6, "cut_frac": 1}.items():
            if (value := getattr(self, name)) is not None and not 0 < value < high:
                raise ValueError(f"{name} must be above 0 and below {high:,.0f}, got {value}")
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give steps or epochs, not both")

    @property
    def peak_rate(self) -> float:
        return self.lr or (SCRATCH_RATES if self.from_scratch else TUNING_RATES)[self.optimizer]

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def total_steps(self, rows: int) -> int:
        """The length of a run over this many rows. By default a short text is not learned by rote."""
        steps = math.ceil((self.epochs or DEFAULT_MAX_EPOCHS) * rows / self.rows_per_step)
        return self.steps or (steps if self.epochs else min(steps, DEFAULT_STEPS))
