"""The shape of a model. GPT-1, GPT-2, Llama and Qwen differ only in these fields."""

from dataclasses import dataclass
from typing import Literal

_ACTIVATIONS = ("gelu_tanh", "gelu", "relu", "silu")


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
    activation: Literal["gelu_tanh", "gelu", "relu", "silu"] = "gelu_tanh"
    epsilon: float = 1e-5
    dropout: float = 0.1
    tied_output: bool = True  # Whether the token embedding also turns hidden states into logits.

    # What later families changed.
    rms_norm: bool = False  # A norm that only scales: it takes no mean away, and has no bias.
    gated_mlp: bool = False  # The activation gates a second projection.
    kv_heads: int | None = None  # Fewer than `heads`, if groups of query heads share their keys and values.
    head_width: int | None = None  # None is the width over the heads.
    qk_norm: bool = False  # Whether each head's queries and keys go through a norm.
    qkv_bias: bool = True
    attention_output_bias: bool = True
    mlp_bias: bool = True
    rotary_base: float | None = None  # Given, positions are rotations and not embeddings: see `rotary`.
    rotary_stretch: float = 1.0  # Llama 3 makes slow rotations this many times slower:
    rotary_kept: float = 2048.0  # those with a wavelength below this stay as they are,
    rotary_stretched: float = 8192.0  # and those above this are stretched in full.

    def __post_init__(self) -> None:
        optional = [
            name for name in ("mlp_width", "kv_heads", "head_width") if getattr(self, name) is not None
        ]
        for name in ("vocab_size", "context", "width", "layers", "heads", *optional):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be a whole number, 1 or more, got {value!r}")
        if self.head_width is None and self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads, got {self.width} and {self.heads}")
        if self.heads % self.memory_heads:
            raise ValueError(f"heads must be a multiple of kv_heads, got {self.heads} and {self.kv_heads}")
        if self.norm not in ("pre", "post"):
            raise ValueError(f"norm must be 'pre' (GPT-2) or 'post' (GPT-1), got {self.norm!r}")
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {', '.join(_ACTIVATIONS)}, got {self.activation!r}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be in [0, 1), got {self.dropout}")
        if self.rotary_base is not None:
            self._check_rotary(self.rotary_base)

    def _check_rotary(self, base: float) -> None:
        if self.key_width % 2:
            raise ValueError(f"rotary positions need heads of an even width, got {self.key_width}")
        if not (base > 0 and self.rotary_stretch > 0 and 0 < self.rotary_kept < self.rotary_stretched):
            raise ValueError("the rotary settings must be above 0, with rotary_kept below rotary_stretched")

    @property
    def memory_heads(self) -> int:
        """How many heads the keys and values have."""
        return self.kv_heads or self.heads

    @property
    def key_width(self) -> int:
        """The width of one head's query, key or value."""
        return self.head_width or self.width // self.heads

    @property
    def attention_width(self) -> int:
        """Of all the query heads side by side, and so of what attention gives to its last projection."""
        return self.heads * self.key_width

    @property
    def qkv_widths(self) -> tuple[int, int, int]:
        """The shares of the queries, the keys and the values in attention's first projection."""
        memory_width = self.memory_heads * self.key_width
        return self.attention_width, memory_width, memory_width

    @property
    def inner_width(self) -> int:
        """Of the MLP."""
        return self.mlp_width or 4 * self.width
