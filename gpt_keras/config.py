"""The shape of a model. GPT-1 and GPT-2 differ only in these fields."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Config:
    """The defaults are GPT-2 124M. GPT-1 has `norm="post"`: a norm after each residual, none at the end."""

    vocab_size: int = 50257
    context: int = 1024
    width: int = 768
    layers: int = 12
    heads: int = 12
    norm: Literal["pre", "post"] = "pre"
    mlp_width: int | None = None  # None is four times the width.
    activation: Literal["gelu_tanh", "gelu", "relu"] = "gelu_tanh"
    epsilon: float = 1e-5
    dropout: float = 0.1
    tied_output: bool = True  # Whether the token embedding also turns hidden states into logits.

    def __post_init__(self) -> None:
        for name in ("vocab_size", "context", "width", "layers", "heads"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a whole number, 1 or more, got {value!r}")
        if self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads, got {self.width} and {self.heads}")
        if self.norm not in ("pre", "post"):
            raise ValueError(f"norm must be 'pre' (GPT-2) or 'post' (GPT-1), got {self.norm!r}")
        if self.activation not in ("gelu_tanh", "gelu", "relu"):
            raise ValueError(f"activation must be gelu_tanh, gelu or relu, got {self.activation!r}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be in [0, 1), got {self.dropout}")
