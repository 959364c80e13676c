"""The safetensors files of a Hugging Face folder: which of them to read, and what they hold."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from gpt_keras.formats.hf_config import read_json

# model.safetensors. A variant, such as model.fp16.safetensors, is another copy. Either may come in shards.
_FILE_NAME = re.compile(r"model(\.(?P<variant>\w+))?(-\d+-of-(?P<shards>\d+))?\.safetensors")
_MAIN_VARIANT = ""


@dataclass(frozen=True)
class StoredWeight:
    key: str
    shape: tuple[int, ...]
    file: Path

    def read(self) -> np.ndarray:
        """In the type that it is stored in. For bfloat16, TensorFlow must have been imported."""
        with safe_open(self.file, "numpy") as weights:  # Afresh, so that pages already read are let go.
            return weights.get_tensor(self.key)


def weight_files(folder: Path) -> list[Path]:
    """The files of one whole copy of the weights, the main one if it is there; none if no copy is whole."""
    copies = defaultdict(list)
    for file in sorted(folder.glob("model*.safetensors")):
        if name := _FILE_NAME.fullmatch(file.name):
            copies[name["variant"] or _MAIN_VARIANT, int(name["shards"] or 1)].append(file)
    if not copies:
        return sorted(folder.glob("model*.safetensors"))  # Parts under other names.
    whole = {(variant, shards): files for (variant, shards), files in copies.items() if len(files) == shards}
    if not whole:
        return []
    variant, shards = min(whole)  # The main variant sorts first, and a single file before shards.
    if variant == _MAIN_VARIANT and shards > 1:
        # Shards of an earlier save may still be there. The index knows the latest.
        index = read_json(folder / "model.safetensors.index.json").get("weight_map", {})
        listed = {folder / name for name in index.values()}
        return next((files for files in whole.values() if set(files) == listed), whole[variant, shards])
    return whole[variant, shards]


def stored_weights(folder: Path, prefix: str) -> dict[str, StoredWeight]:
    """Every weight, unread, under its name without the `prefix`, which only some checkpoints have."""
    files = weight_files(folder)
    if not files:
        raise ValueError(_why_no_weights(folder))
    found = {}
    for file in files:
        try:
            with safe_open(file, "numpy") as weights:
                shapes = {key: weights.get_slice(key).get_shape() for key in list(weights.keys())}
        except SafetensorError as error:
            raise ValueError(f"its {file} is damaged or cut short: {error}") from error
        for key, shape in shapes.items():
            found[key.removeprefix(prefix)] = StoredWeight(key, tuple(shape), file)
    return found


def _why_no_weights(folder: Path) -> str:
    if any(folder.glob("model*.safetensors")):
        return "some shards of its model.safetensors are missing"
    return (
        "it has no model.safetensors, and pickled weights (pytorch_model.bin) can run code, so they are not "
        "read. If you trust them, convert them with transformers: for AutoModelForCausalLM and for "
        "AutoTokenizer, call from_pretrained(this model).save_pretrained(a folder), and load that folder"
    )
