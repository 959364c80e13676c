"""Named sets of fields, which clients see as models: a client that drops unknown fields can still steer."""

import json
import os
from collections import Counter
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

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        """JSON's reader would keep the last of two with one name, and say nothing."""
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise ValueError(f"{path} has {name!r} twice; keep one, or give a field's values as a list")
        return dict(pairs)

    try:
        presets = json.loads(read_text(path, limits.BODY_BYTES), object_pairs_hook=without_repeats)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON such as {_EXAMPLE}: {error}") from None
    if not isinstance(presets, dict) or not all(isinstance(preset, dict) for preset in presets.values()):
        raise ValueError(f"{path} must give each preset's fields under its name, as in {_EXAMPLE}")
    for name, preset in presets.items():
        if not (name.strip() and name.isprintable()):
            raise ValueError(f"{path}: a preset needs a name that can be typed, got {name!r}")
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
