"""A request's fields that say what to steer toward. They have the names of the flags, and take their text."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from decoding.server import limits
from decoding.settings import check_weight
from decoding.terminal import goal_flags

DESCRIPTIONS = ("about", "tone")
ASSETS = ("bag_of_words", "discrim", "control")
# The fields that a goal takes its `detail` from.
_DETAIL = {"about": "instead_of", "tone": "instead_of", "discrim": "class_label"}
FIELDS = (*DESCRIPTIONS, *ASSETS, "instead_of", "class_label")


class Wish(NamedTuple):
    """A goal, before there is a model for it."""

    kind: str  # Its field.
    text: str  # A description's words, or an asset's name.
    weight: float
    detail: str | None = None  # A description's opposite, or a head's class.


def read_wishes(body: Mapping[str, Any]) -> list[Wish]:
    wishes = []
    for kind in (*DESCRIPTIONS, *ASSETS):
        own = [wish for item in _listed(body.get(kind, [])) for wish in _read(kind, item)]
        if kind in ASSETS and len(own) > limits.ASSETS:
            raise ValueError(f"{kind} has {len(own):,} names; the limit is {limits.ASSETS}")
        wishes += own
    for field in ("instead_of", "class_label"):
        if field in body:
            wishes = _with_details(wishes, field, _listed(body[field]))
    return wishes


def _read(kind: str, item: object) -> list[Wish]:
    """From "a storm:2" or {"text": "a storm", "weight": 2}. An empty string asks for nothing."""
    key = "text" if kind in DESCRIPTIONS else "name"
    if isinstance(item, str):
        parts = [item] if kind in DESCRIPTIONS else item.split(";")
        split = goal_flags.weighted_description if kind in DESCRIPTIONS else goal_flags.split_weight
        return [Wish(kind, *split(part.strip())) for part in parts if part.strip()]
    if not isinstance(item, dict) or not isinstance(item.get(key), str):
        raise ValueError(
            f'{kind} takes a string, {{"{key}": ..., "weight": ...}} or a list; got {item!r:.60}'
        )
    given = {name: value for name, value in item.items() if value is not None}
    text, weight = given.pop(key), check_weight(given.pop("weight", 1))
    detail = _detail(_DETAIL[kind], given.pop(_DETAIL[kind])) if _DETAIL.get(kind) in given else None
    if given:
        raise ValueError(f"an item of {kind} has no field {next(iter(given))!r:.40}")
    return [Wish(kind, text, weight, detail)]


def _with_details(wishes: list[Wish], field: str, details: list[Any]) -> list[Wish]:
    owners = [wish for wish in wishes if _DETAIL.get(wish.kind) == field]
    if len(owners) != len(details):
        each = "discrim" if field == "class_label" else "about and tone"
        raise ValueError(f"{field} needs one value for each {each}: {len(owners)}, not {len(details):,}")
    remaining = (_detail(field, detail) for detail in details)
    return [wish._replace(detail=next(remaining)) if wish in owners else wish for wish in wishes]


def _detail(field: str, value: object) -> str:
    is_class_number = field == "class_label" and isinstance(value, int)
    if not (isinstance(value, str) or is_class_number):
        raise ValueError(f"{field} must be a string, got {value!r:.60}")
    return str(value)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]
