"""The config.json of a Hugging Face folder, to and from our `Config`."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpt_keras.config import Config
from gpt_keras.formats.families import gpt, llama
from gpt_keras.formats.families.family import Family

FAMILIES = {
    family.model_type: family for family in (gpt.GPT2, gpt.GPT1, llama.LLAMA, llama.QWEN2, llama.QWEN3)
}


def read_config(folder: Path) -> tuple[Family, Config]:
    stored = read_json(folder / "config.json")
    name = stored.get("model_type")
    if name not in FAMILIES:
        raise ValueError(f"it is a {name!r} model; the supported families are {', '.join(FAMILIES)}")
    return FAMILIES[name], FAMILIES[name].read_config(stored)


def family_of(config: Config) -> Family:
    """The first family whose config.json can say all that `config` does."""
    for family in FAMILIES.values():
        with suppress(ValueError):
            if _spelled_out(family.read_config(family.write_config(config))) == _spelled_out(config):
                return family
    raise ValueError(f"transformers has no model of this configuration among {', '.join(FAMILIES)}")


def _spelled_out(config: Config) -> Config:
    """With every size given, so that two ways of saying the same compare equal."""
    return replace(
        config, mlp_width=config.inner_width, kv_heads=config.memory_heads, head_width=config.key_width
    )


def write_config(config: Config, folder: Path, token_ids: dict[str, Any]) -> None:
    family = family_of(config)
    stored = family.write_config(config)
    stored |= {"model_type": family.model_type, "architectures": [family.architecture]}
    write_json(folder / "config.json", stored | token_ids)


def read_json(file: Path) -> dict[str, Any]:
    """The settings in one of a checkpoint's files; none if it is absent."""
    if not file.exists():
        return {}
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"its {file.name} is damaged: {error}") from error


def write_json(file: Path, settings: dict[str, Any]) -> None:
    file.write_text(json.dumps(settings, indent=1), encoding="utf-8")
