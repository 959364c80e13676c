"""A request's fields that say what to steer toward. They have the names of the flags, and take their text."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, StrictInt, StrictStr

from decoding.server import limits
from decoding.settings import WEIGHTS
from decoding.terminal import goal_flags
from decoding.validation import Expected, String, Strings, listed, one_line_errors

DESCRIPTIONS = ("about", "tone")
ASSETS = ("bag_of_words", "discrim", "control")


class Wish(NamedTuple):
    """A goal, before there is a model for it."""

    kind: str  # Its field.
    text: str  # A description's words, or an asset's name.
    weight: float
    detail: str | None = None  # A description's opposite, or a head's class.


Label = Annotated[StrictStr | StrictInt, Expected("a class's name or number")]


class _Goal(BaseModel, extra="forbid"):
    weight: Annotated[float, WEIGHTS] = 1.0


class _Description(_Goal):
    text: String
    instead_of: String | None = None


class _Asset(_Goal):
    name: String


class _Head(_Asset):
    class_label: Label | None = None


def _descriptions(given: Any) -> list[Any]:
    """From "a storm:2", {"text": "a storm", "weight": 2} or a list. An empty string asks for nothing."""
    items = []
    for item in listed(given):
        if not isinstance(item, str):
            items.append(_without_nulls(item))
        elif item.strip():
            text, weight = goal_flags.weighted_description(item.strip())
            items.append({"text": text, "weight": weight})
    return items


def _assets(given: Any) -> list[Any]:
    """From "space;military:-0.5", {"name": "space", "weight": 2} or a list."""
    items = []
    for item in listed(given):
        if isinstance(item, str):
            named = (goal_flags.split_weight(part.strip()) for part in item.split(";") if part.strip())
            items += [{"name": name, "weight": weight} for name, weight in named]
        else:
            items.append(_without_nulls(item))
    return items


def _without_nulls(item: Any) -> Any:
    return (
        {key: value for key, value in item.items() if value is not None} if isinstance(item, dict) else item
    )


class _Goals(BaseModel):
    about: Annotated[list[_Description], BeforeValidator(_descriptions)] = []
    tone: Annotated[list[_Description], BeforeValidator(_descriptions)] = []
    instead_of: Strings | None = None
    bag_of_words: Annotated[list[_Asset], BeforeValidator(_assets)] = []
    discrim: Annotated[list[_Head], BeforeValidator(_assets)] = []
    class_label: Annotated[list[Label] | None, BeforeValidator(listed)] = None
    control: Annotated[list[_Asset], BeforeValidator(_assets)] = []


FIELDS = tuple(_Goals.model_fields)


def read_wishes(body: Mapping[str, Any]) -> list[Wish]:
    with one_line_errors():
        goals = _Goals.model_validate(body)
    _share_out(goals, "instead_of", [*goals.about, *goals.tone], "about and tone")
    _share_out(goals, "class_label", goals.discrim, "discrim")
    wishes = []
    for kind in DESCRIPTIONS:
        wishes += [Wish(kind, goal.text, goal.weight, goal.instead_of) for goal in getattr(goals, kind)]
    for kind in ASSETS:
        if len(assets := getattr(goals, kind)) > limits.ASSETS:
            raise ValueError(f"{kind} has {len(assets):,} names; the limit is {limits.ASSETS}")
        for asset in assets:
            label = getattr(asset, "class_label", None)
            wishes.append(Wish(kind, asset.name, asset.weight, None if label is None else str(label)))
    return wishes


def _share_out(goals: _Goals, field: str, owners: list[Any], each: str) -> None:
    """Give each of the `owners` its own value of a field that the request has beside them."""
    if (values := getattr(goals, field)) is None:
        return
    if len(values) != len(owners):
        raise ValueError(f"{field} needs one value for each {each}: {len(owners)}, not {len(values):,}")
    for owner, value in zip(owners, values, strict=True):
        setattr(owner, field, value)
