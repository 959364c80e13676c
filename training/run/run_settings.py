"""What a training run does. Nothing here imports TensorFlow, so that bad flags fail at once."""

import math
from dataclasses import dataclass

from data.flags import UNWRAP_MODES
from data.recipe import RECIPE_VERSION, Recipe
from gpt_keras_common.checks import LORA_RANKS, Range, check_choice
from gpt_keras_common.commands import DEFAULT_MODEL
from gpt_keras_common.learning_rates import LORA_RATES, TUNING_RATES

SCRATCH_RATES = {"adamw": 2e-3, "sgd": 1e-1}  # Peak rates for a new model.

SIZES = {
    "tiny": {"width": 64, "layers": 2, "heads": 2},
    "small": {"width": 256, "layers": 4, "heads": 4},
    "medium": {"width": 512, "layers": 8, "heads": 8},
    "base": {"width": 768, "layers": 12, "heads": 12},
}
CHOICES = {
    "from_scratch": tuple(SIZES),
    "unwrap": UNWRAP_MODES,
    "schedule": ("stlr", "constant", "cosine", "decay"),
    "optimizer": tuple(TUNING_RATES),
    "layout": ("packed", "paragraphs"),
    "precision": ("float32", "mixed_bfloat16", "mixed_float16"),
}
DEFAULT_MAX_EPOCHS = 3
DEFAULT_CONTEXT = 128
LONGEST_DEFAULT_CONTEXT = (
    1024  # Attention's cost grows with the square, and newer models take 100,000 tokens.
)

_RANGES = {
    "recipe_version": Range(1, RECIPE_VERSION, whole=True),
    "lora": LORA_RANKS,
    "vocab_size": Range(300, 1_000_000, whole=True),
    "steps": Range(1, 10**9, whole=True),
    "default_steps": Range(1, whole=True),
    "batch_size": Range(1, 65_536, whole=True),
    "context": Range(1, 131_072, whole=True),
    "pad_to": Range(1, 131_072, whole=True),
    "accumulate": Range(1, 65_536, whole=True),
    "validate_every": Range(1, whole=True),
    "validation_tokens": Range(1, whole=True),
    "seed": Range(0, 2**31 - 1, whole=True),
    "ratio": Range(1),
    "dropout": Range(0, 1, open_high=True),
    "weight_decay": Range(0),
    "clip_norm": Range(0),
    "lr": Range(0, 10**6, open_low=True),
    "epochs": Range(0, 10**6, open_low=True),
    "cut_frac": Range(0, 1, open_low=True, open_high=True),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The flags of `training.finetune`, which its `--help` describes. None leaves the choice to the run."""

    data: tuple[str, ...] = ()
    unwrap: str = Recipe.unwrap
    text_column: str | None = None
    recipe_version: int = RECIPE_VERSION  # No flag: a stored run keeps the one that it began with.
    model: str = DEFAULT_MODEL
    from_scratch: str | None = None
    vocab_size: int = 8000
    lora: int | None = None
    schedule: str = "stlr"
    optimizer: str = "adamw"
    lr: float | None = None
    cut_frac: float = 0.1
    ratio: float = 32.0
    weight_decay: float = 0.01
    clip_norm: float = 1.0
    dropout: float | None = None
    steps: int | None = None
    default_steps: int = 50  # No flag: a stored run keeps the length that it began with.
    epochs: float | None = None
    batch_size: int = 4
    context: int | None = None
    accumulate: int = 1
    pad_to: int | None = None
    layout: str = "packed"
    precision: str = "float32"
    validate_every: int = 40
    validation_tokens: int = 8192
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", tuple(map(str, self.data)))
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None:
                check_choice(name, value, choices)
        for name, allowed in _RANGES.items():
            if (value := getattr(self, name)) is not None:
                allowed.check(name, value)
        if self.steps is not None and self.epochs is not None:
            raise ValueError("give steps or epochs, not both")
        if self.lora and self.from_scratch:
            raise ValueError("lora updates a trained model, so it cannot go with from_scratch")

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.unwrap, self.text_column, self.recipe_version)

    @property
    def peak_rate(self) -> float:
        """Runs stored before version 5 may hold no `lr`, and resume at these rates."""
        default_rates = SCRATCH_RATES if self.from_scratch else LORA_RATES if self.lora else TUNING_RATES
        return self.lr or default_rates[self.optimizer]

    @property
    def rows_per_step(self) -> int:
        return self.batch_size * self.accumulate

    def total_steps(self, rows: int) -> int:
        """The length of a run over this many rows. By default a short text is not learned by rote."""
        if self.steps:
            return self.steps
        if self.epochs:
            return math.ceil(self.epochs * rows / self.rows_per_step)
        return min(self.default_steps, math.ceil(DEFAULT_MAX_EPOCHS * rows / self.rows_per_step))
