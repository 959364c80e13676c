"""Named sets of fields, which clients see as models: a client that drops unknown fields can still steer."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from decoding.server import fields, limits
from gpt_keras_common.checks import suggestion
from gpt_keras_common.text import read_text

Presets = dict[str, dict[str, Any]]
_EXAMPLE = '{"noir": {"tone": "ominous", "about": "a city at night"}}'


def read_presets(path: str | os.PathLike[str]) -> Presets:
    """From a JSON file. What needs the model, such as an asset's name, is checked once it is loaded."""
    try:
        presets = json.loads(read_text(path, limits.BODY_BYTES))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON such as {_EXAMPLE}: {error}") from None
    if not isinstance(presets, dict) or not all(isinstance(preset, dict) for preset in presets.values()):
        raise ValueError(f"{path} must give each preset's fields under its name, as in {_EXAMPLE}")
    for name, preset in presets.items():
        with named_in_errors(name):
            for field in preset:
                if field not in fields.WRITING_FIELDS:
                    raise ValueError(f"unknown field {field!r}{suggestion(field, fields.WRITING_FIELDS)}")
            fields.read_request(preset, is_chat=False)
    return presets


@contextmanager
def named_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"the preset {name}: {error}") from None
