"""A model's LoRA update as an adapter folder that peft loads."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from gpt_keras import lora
from gpt_keras.formats import hub
from gpt_keras.formats.hf_config import family_of, write_json
from gpt_keras.formats.hf_tokenizer import write_tokenizer
from gpt_keras.formats.locating import ADAPTER_CONFIG
from gpt_keras.formats.peft_folder import PREFIX, ROWS, WEIGHTS
from gpt_keras.formats.pretrained import load_unmerged, named_base
from gpt_keras.formats.weight_map import shares, stored_layers


def write_adapter(name_or_path: str, folder: Path) -> None:
    """From a LoRA run's folder or update, or from a model that was saved with LoRA enabled."""
    model = load_unmerged(name_or_path)
    if not model.lora_rank:
        raise ValueError(f"{name_or_path} has no LoRA update; export the whole model with --format hf")
    family = family_of(model.config)
    weights: dict[str, np.ndarray] = {}
    targets = set()
    for layer, names in stored_layers(model, family):
        update = getattr(layer, "update", None)  # Norms have none.
        if update is None:
            continue
        # Where transformers has several projections for our one, each takes the whole A and its rows of B.
        rows = shares(model.config, layer.units, len(names))
        for name, b_OR in zip(names, np.split(update.b_OR.numpy(), np.cumsum(rows)[:-1]), strict=True):
            key = f"{PREFIX}{family.prefix}{name}"
            weights[f"{key}.lora_A.weight"] = update.a_RI.numpy()
            weights[f"{key}.lora_B.weight"] = b_OR
            targets.add(name.rpartition(".")[2])

    added = list(range(model.config.vocab_size - model.added_rows, model.config.vocab_size))
    tables = {family.prefix + family.tokens: model.embedding.merged_tokens()} if added else {}
    if added and not model.config.tied_output:
        tables["lm_head"] = model.merged_output_matrix()
    weights |= {f"{PREFIX}{name}.{ROWS}": table.numpy()[added] for name, table in tables.items()}

    about_base, notes = _describe_base(name_or_path)
    save_file(weights, folder / WEIGHTS, {"format": "pt"} | notes)
    config = about_base | {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": model.lora_rank,
        "lora_alpha": lora.ALPHA,
        "target_modules": sorted(targets),
        "fan_in_fan_out": family.transposed,
        "trainable_token_indices": {name.rpartition(".")[2]: added for name in tables} or None,
    }
    write_json(folder / ADAPTER_CONFIG, config)
    write_tokenizer(model.tokenizer, folder, model.config.context)


def _describe_base(update: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings by which peft finds the base, and the notes by which `peft_folder` finds and checks it.

    An adapter is made to be shared, so a local base goes by the last part of its path alone.
    """
    base = named_base(update)
    notes = {} if base is None else {"base_digest": base.digest}
    if base and not Path(base.name).is_absolute():
        return {"base_model_name_or_path": base.name, "revision": hub.download(base.name, False).name}, notes
    if base:
        notes["base"] = f"./{Path(base.name).name}"
        if Path(base.name, "config.json").is_file():  # transformers cannot read one of our own files.
            return {"base_model_name_or_path": notes["base"]}, notes
    warnings.warn(
        "the adapter names no base for transformers: give PeftModel.from_pretrained the model that it was "
        "trained on, which --format hf can export",
        stacklevel=1,
    )
    return {"base_model_name_or_path": None}, notes
