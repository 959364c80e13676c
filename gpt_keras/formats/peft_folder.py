"""Reading an adapter folder in peft's format: finding its base, and merging it into that."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors import safe_open

from gpt_keras import identity, lora
from gpt_keras.formats.families.family import Family, refuse_other_than
from gpt_keras.formats.hf_config import family_of, read_json
from gpt_keras.formats.hf_weights import StoredWeight
from gpt_keras.formats.locating import ADAPTER_CONFIG
from gpt_keras.formats.weight_map import shares, stored_layers
from gpt_keras.model import Transformer

WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model."
ROWS = "token_adapter.trainable_tokens_delta"  # Despite the name, peft keeps the whole rows in it.
_PLAIN_LORA = {"peft_type": "LORA", "use_dora": False, "rank_pattern": {}, "alpha_pattern": {}}
_PLAIN_LORA |= {"layer_replication": None, "alora_invocation_tokens": None}


class Base(NamedTuple):
    name: str
    revision: str | None


def find_base(folder: Path) -> Base:
    """A base that is named as "./name" lies beside the adapter's folder, or in the working folder."""
    config = read_json(folder / ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path") or _notes(folder).get("base")
    if not name:
        raise ValueError("it names no base model; set base_model_name_or_path in its adapter_config.json")
    if name.startswith("./") and (beside := folder.resolve().parent / name).exists():
        return Base(str(beside), None)
    if name.startswith("./") and not Path(name).exists():
        raise ValueError(f"it updates the model {name[2:]}; put that beside it, in {folder.resolve().parent}")
    return Base(name, config.get("revision"))


def merge(folder: Path, model: Transformer) -> None:
    config = read_json(folder / ADAPTER_CONFIG)
    refuse_other_than(_PLAIN_LORA, config)
    if config.get("init_lora_weights") not in (None, False, "gaussian"):  # The others change the base, too.
        refuse_other_than({"init_lora_weights": True}, config)
    if (digest := _notes(folder).get("base_digest")) and digest != identity.frozen_digest(model):
        raise ValueError(f"it was trained on other weights than those that are in {find_base(folder).name}")
    for factor in lora.factors(model):  # A base that was saved with an update has that one replaced.
        factor.assign(np.zeros(factor.shape))
    model.merge_lora()

    family, weights = family_of(model.config), _weights(folder)
    scale = config["lora_alpha"] / config["r"] ** (0.5 if config.get("use_rslora") else 1)
    for layer, names in stored_layers(model, family):
        keys = [family.prefix + name for name in names]
        if any(f"{key}.lora_A.weight" in weights for key in keys):
            parts = np.split(
                layer.kernel.numpy(), np.cumsum(shares(model.config, layer.units, len(keys)))[:-1]
            )
            for number, key in enumerate(keys):
                if (a_RI := weights.pop(f"{key}.lora_A.weight", None)) is not None:
                    parts[number] = parts[number] + scale * weights.pop(f"{key}.lora_B.weight") @ a_RI
            layer.kernel.assign(np.concatenate(parts))
    _set_token_rows(model, family, config.get("trainable_token_indices"), weights)
    if weights:
        raise ValueError(f"its weight {min(weights)} is not LoRA's; merge it with peft, and load the result")


def _set_token_rows(
    model: Transformer, family: Family, tokens: list | dict | None, weights: dict[str, np.ndarray]
) -> None:
    """`tokens` lists those whose rows were trained: in the embedding, or by the name of each table."""
    tables = {family.prefix + family.tokens: model.embedding.tokens, "lm_head": model.output_matrix}
    for name, table in tables.items():
        ids = tokens.get(name.rpartition(".")[2]) if isinstance(tokens, dict) else tokens
        if ids and (rows_ND := weights.pop(f"{name}.{ROWS}", None)) is not None:
            table_VD = np.array(table.numpy())
            table_VD[ids] = rows_ND
            table.assign(table_VD)


def _weights(folder: Path) -> dict[str, np.ndarray]:
    with safe_open(folder / WEIGHTS, "numpy") as file:
        keys = list(file.keys())
    stored = {key.removeprefix(PREFIX): StoredWeight(key, (), folder / WEIGHTS) for key in keys}
    return {name: weight.read().astype(np.float32) for name, weight in stored.items()}


def _notes(folder: Path) -> dict[str, str]:
    """What our own export says of the base, in the one place where peft allows more than it knows."""
    if not (folder / WEIGHTS).is_file():
        raise ValueError(f"it has no {WEIGHTS}, and pickled weights can run code, so they are not read")
    with safe_open(folder / WEIGHTS, "numpy") as file:
        return file.metadata() or {}
