"""Which stored weights make up each of our variables."""

from operator import attrgetter
from typing import NamedTuple

import keras

from gpt_keras.config import Config
from gpt_keras.formats.families.family import Family
from gpt_keras.model import Transformer

OUTPUT = "lm_head.weight"


class Place(NamedTuple):
    """A variable, and the stored weights that fill it."""

    variable: keras.Variable
    rows: dict[str, int]  # For each stored name, without the family's prefix: how many rows it gives.
    transposed: bool = False

    def stored_shape(self, name: str) -> tuple[int, ...]:
        shape = (self.rows[name], *self.variable.shape[1:])
        return shape[::-1] if self.transposed else shape


def places(model: Transformer, family: Family) -> list[Place]:
    whole = {f"{family.tokens}.weight": model.embedding.tokens}
    if family.positions:
        whole[f"{family.positions}.weight"] = model.embedding.positions
    if not model.config.tied_output:
        whole[OUTPUT] = model.output_matrix
    found = [Place(variable, {name: variable.shape[0]}) for name, variable in whole.items()]

    for layer, names in stored_layers(model, family):
        for kind, variable in own_weights(layer).items():
            rows = shares(model.config, variable.shape[0], len(names))
            named = {f"{name}.{kind}": count for name, count in zip(names, rows, strict=True)}
            found.append(Place(variable, named, family.transposed and variable.ndim == 2))
    return found


def stored_layers(model: Transformer, family: Family) -> list[tuple[keras.Layer, list[str]]]:
    """Each norm and projection, with the names of the stored layers that it is made of."""
    layers = [(model.ln_f, [family.final_norm])] if family.final_norm else []
    for number, block in enumerate(model.blocks):
        for path, names in family.block_layers.items():
            layers.append((attrgetter(path)(block), [f"{family.blocks}.{number}.{name}" for name in names]))
    return layers


def own_weights(layer: keras.Layer) -> dict[str, keras.Variable]:
    """A norm's or a projection's weights, under PyTorch's names for them."""
    weight = layer.kernel if hasattr(layer, "kernel") else layer.gain
    return {"weight": weight} if layer.bias is None else {"weight": weight, "bias": layer.bias}


def shares(config: Config, rows: int, parts: int) -> tuple[int, ...]:
    """How a layer's rows divide among its stored parts. Three parts are queries, keys and values."""
    return config.qkv_widths if parts == 3 else (rows // parts,) * parts
