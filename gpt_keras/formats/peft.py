"""A model's LoRA update as an adapter folder that peft loads."""

import json
import warnings
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from gpt_keras import lora
from gpt_keras.formats.hf_config import family_of
from gpt_keras.formats.hf_tokenizer import write_tokenizer
from gpt_keras.formats.pretrained import load_unmerged, named_base
from gpt_keras.formats.weight_map import shares, stored_layers


def write_adapter(name_or_path: str, folder: Path) -> None:
    """From a LoRA run's folder or update, or from a model that was saved with LoRA enabled."""
    model = load_unmerged(name_or_path)
    if not model.lora_rank:
        raise ValueError(f"{name_or_path} has no LoRA update; export the whole model with --format hf")
    family = family_of(model.config)
    weights, targets = {}, set()
    for layer, names in stored_layers(model, family):
        update = getattr(layer, "update", None)  # Norms have none.
        if update is None:
            continue
        # Where transformers has several projections for our one, each takes the whole A and its rows of B.
        rows = shares(model.config, layer.units, len(names))
        for name, b_OR in zip(names, np.split(update.b_OR.numpy(), np.cumsum(rows)[:-1]), strict=True):
            key = f"base_model.model.{family.prefix}{name}"
            weights[f"{key}.lora_A.weight"] = update.a_RI.numpy()
            weights[f"{key}.lora_B.weight"] = b_OR
            targets.add(name.rpartition(".")[2])
    save_file(weights, folder / "adapter_model.safetensors", {"format": "pt"})

    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": _name_for_transformers(name_or_path),
        "r": model.lora_rank,
        "lora_alpha": lora.ALPHA,
        "target_modules": sorted(targets),
        "fan_in_fan_out": family.transposed,
    }
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=2), "utf-8")
    write_tokenizer(model.tokenizer, folder, model.config.context)


def _name_for_transformers(update: str) -> str | None:
    """The base's hub name or checkpoint folder. transformers cannot read one of our own files."""
    base = named_base(update)
    if base and (not Path(base.name).is_absolute() or Path(base.name, "config.json").is_file()):
        return base.name
    warnings.warn(
        "the adapter names no base for transformers: give PeftModel.from_pretrained the model that it was "
        "trained on, which --format hf can export",
        stacklevel=1,
    )
    return None
