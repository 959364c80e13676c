"""Types for pydantic that can say what they expect, and pydantic's errors as one line each."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, GetCoreSchemaHandler, StrictBool, StrictStr, ValidationError
from pydantic_core import CoreSchema, core_schema

from gpt_keras_common.checks import Range


@dataclass(frozen=True)
class Expected:
    """Completes "NAME must be", for any value that the annotations before this one refuse."""

    words: str

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return _expecting(self.words, handler(source))


@dataclass(frozen=True)
class Number(Range):
    """Neither True nor "5" is a number, but NumPy's are."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        bounds: dict[str, Any] = {"gt" if self.open_low else "ge": self.low, "le": self.high}
        kind = core_schema.int_schema if self.whole else core_schema.float_schema
        schema = core_schema.no_info_before_validator_function(_from_numpy, kind(strict=True, **bounds))
        return _expecting(self.in_words(), schema)


@dataclass(frozen=True)
class Whole(Number):
    whole: bool = True


def _expecting(words: str, schema: CoreSchema) -> CoreSchema:
    return core_schema.custom_error_schema(schema, "expected", custom_error_message=words)


def _from_numpy(value: Any) -> Any:
    return value.item() if type(value).__module__ == "numpy" else value


def listed(value: Any) -> list[Any]:
    """One item may stand for a list of one."""
    is_list = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_list else [value]


Switch = Annotated[StrictBool, BeforeValidator(_from_numpy), Expected("True or False")]
String = Annotated[StrictStr, Expected("a string")]
Strings = Annotated[tuple[StrictStr, ...], BeforeValidator(listed), Expected("a string or a list of strings")]
JsonObject = Annotated[dict[StrictStr, Any], Expected("an object of names and values")]


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Of all that pydantic finds wrong, the first becomes a plain ValueError that names its place."""
    try:
        yield
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(part for part in error["loc"] if isinstance(part, str))
        match error["type"]:
            case "expected":
                message = f"{name} must be {error['msg']}, got {error['input']!r:.60}"
            case "value_error":  # One of our own functions refused it, in its own words.
                message = str(error["ctx"]["error"])
            case "extra_forbidden":
                message = f"unknown field {name!r:.60}"
            case "missing":
                message = f"{name} is missing"
            case "model_type":
                message = f"{name} must be an object, got {error['input']!r:.60}"
            case _:
                message = f"{name}: {error['msg']}, got {error['input']!r:.60}"
        raise ValueError(message) from None


def check_unicode(what: str, text: str) -> None:
    """JSON and a shell can both spell half of a surrogate pair, which no tokenizer takes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{what} is not valid Unicode at character {error.start + 1}") from None
