"""What a family of checkpoints has to say about itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpt_keras.config import Config

Stored = dict[str, Any]  # The contents of a config.json.
GELU_TANH_NAMES = ("gelu_new", "gelu_pytorch_tanh", "gelu_fast")


@dataclass(frozen=True, kw_only=True)
class Family:
    model_type: str  # This and the next are transformers' names for it.
    architecture: str
    read_config: Callable[[Stored], Config]
    write_config: Callable[[Config], Stored]

    # The weight map. All names but the output's follow `prefix`.
    prefix: str
    tokens: str
    positions: str = ""
    final_norm: str = ""
    blocks: str
    # For each layer of a `Block`, the stored layers that it is made of. Where there are several, our one
    # matrix holds their rows in this order.
    block_layers: Mapping[str, tuple[str, ...]]
    transposed: bool = False  # Whether kernels are stored [in, out]. Ours are [out, in].


def refuse_other_than(fixed: Stored, stored: Stored) -> None:
    """Refuse, by name, a setting that we have in one form only."""
    for key, value in fixed.items():
        if stored.get(key, value) != value:
            raise ValueError(f"its setting {key}={stored[key]} is not supported")
