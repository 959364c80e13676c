"""From a JSON schema or a pattern to a grammar for llguidance, or to a refusal that names the place."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import llguidance

MAX_SCHEMA_CHARACTERS = 50_000
MAX_SCHEMA_DEPTH = 32
MAX_PATTERN_CHARACTERS = 10_000

Schema = dict[str, Any]

# One line, as `json.dumps` writes it. Free white space would let a model write nothing else.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
# The keywords whose values hold more schemas.
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_BY_PLACE = ("items", "prefixItems", "additionalItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_PATTERN_ERROR = re.compile(r"regex parse error:\n {4}(.*)\n {4}( *)\^+\nerror: (.*)")


def grammar_of(schema: Schema | None, pattern: str | None, prefix: str = "") -> str:
    """In llguidance's Lark. The `prefix` comes first: it is what healing holds back of the prompt."""
    start = json.dumps(prefix, ensure_ascii=False) if prefix else ""
    if schema is None:
        return f"start: TEXT\nTEXT: {start} /{llguidance.regex_to_lark(pattern or '')}/"
    return f"start: {start} value\nvalue: %json {_for_llguidance(schema)}"


def check_pattern(pattern: str) -> None:
    if not 0 < len(pattern) <= MAX_PATTERN_CHARACTERS:
        raise ValueError(f"regex must have 1 to {MAX_PATTERN_CHARACTERS:,} characters, not {len(pattern):,}")
    # Not in Lark, whose messages would show another spelling of the pattern.
    if error := _error_in(llguidance.LLMatcher.grammar_from_regex(pattern)) or _emptiness(None, pattern):
        raise ValueError(f"regex cannot be used: {error}")


def check_schema(schema: Schema) -> None:
    if (size := len(json.dumps(schema, ensure_ascii=False))) > MAX_SCHEMA_CHARACTERS:
        raise ValueError(f"json_schema has {size:,} characters; the limit is {MAX_SCHEMA_CHARACTERS:,}")
    for place, part in subschemas(schema):
        if not str(reference := part.get("$ref", "#")).startswith("#"):
            raise ValueError(
                f"json_schema at {place} refers to {reference!r:.80}, which is never fetched; put it in $defs"
            )
    if error := _error_in_schema(schema):
        # llguidance names no place, so each part is tried by itself.
        errors = ((place, _own_error(part, error)) for place, part in subschemas(schema))
        place, error = next(((place, own) for place, own in errors if own), ("#", error))
        raise ValueError(f"json_schema cannot be used at {place}: {error}")
    if error := _emptiness(schema, None):
        raise ValueError(f"json_schema cannot be used: {error}")


def _emptiness(schema: Schema | None, pattern: str | None) -> str:
    """A grammar can be valid and yet have no first character."""
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar_of(schema, pattern), log_level=0)
    matcher.compute_bitmask()
    return "no text fits it, or it is too complex" if matcher.is_error() or matcher.is_stopped() else ""


def field_names(schema: Schema | None) -> set[str]:
    return {name for _, part in subschemas(schema) for name in part.get("properties", ())}


def without_values(schema: Schema, is_banned: Callable[[str], bool]) -> Schema:
    """A copy whose enums lack their banned strings, unless they have no others."""
    schema = json.loads(json.dumps(schema))
    for _, part in subschemas(schema):
        values = part.get("enum", ())
        if kept := [value for value in values if not (isinstance(value, str) and is_banned(value))]:
            part["enum"] = kept
    return schema


def subschemas(schema: object, place: str = "#", depth: int = 0) -> Iterator[tuple[str, Schema]]:
    """The schema and every one in it, each with its place, such as "#/properties/age"."""
    if not isinstance(schema, dict):
        return
    if depth > MAX_SCHEMA_DEPTH:
        raise ValueError(f"json_schema at {place:.80}... is nested more than {MAX_SCHEMA_DEPTH} deep")
    yield place, schema
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            inner = {f"{keyword}/{name}": part for name, part in value.items()}
        elif keyword in _BY_PLACE and isinstance(value, list):
            inner = {f"{keyword}/{number}": part for number, part in enumerate(value)}
        else:
            inner = {keyword: value} if keyword in _BY_PLACE else {}
        for path, part in inner.items():
            yield from subschemas(part, f"{place}/{path}", depth + 1)


def _for_llguidance(schema: Schema) -> str:
    return json.dumps(_without_extra_keys(schema) | {"x-guidance": _LAYOUT})


def _without_extra_keys(schema: Schema) -> Schema:
    """An object gets only the keys that its schema names, unless that asks for others.

    JSON Schema allows more by default, and a small model would go on inventing them.
    """
    schema = json.loads(json.dumps(schema))
    parts = [part for _, part in subschemas(schema)]
    for part in parts:
        has_keys = part.keys() & {"properties", "required"}
        if "allOf" in part or (has_keys and part.keys() & {"$ref", "anyOf", "oneOf"}):
            return schema  # One object's keys are named in several places.
    for part in parts:
        names, required = part.get("properties"), part.get("required", [])
        is_complete = names and isinstance(names, dict) and isinstance(required, list)
        is_complete = is_complete and all(str(name) in part["properties"] for name in required)
        if is_complete and not part.keys() & {"patternProperties", "minProperties"}:
            part.setdefault("additionalProperties", False)
    return schema


def _own_error(part: Schema, error: str) -> str:
    """What is wrong with this part without the schemas inside it, given what is wrong with the whole."""
    if f"'{str(part.get('$ref')).removeprefix('#')}'" in error:
        return error
    alone = {keyword: value for keyword, value in part.items() if keyword != "$ref"}
    for keyword in alone.keys() & {*_BY_NAME, *_BY_PLACE}:
        value = alone[keyword]
        if isinstance(value, dict):
            alone[keyword] = {name: True for name in value} if keyword in _BY_NAME else True
        elif isinstance(value, list):
            alone[keyword] = [True] * len(value)
    if "oneOf" in alone and "oneOf" not in error:  # Without their contents, its choices would overlap.
        del alone["oneOf"]
    return _error_in_schema(alone)


def _error_in_schema(schema: Schema) -> str:
    try:
        return _error_in(llguidance.LLMatcher.grammar_from_json_schema(_for_llguidance(schema)))
    except ValueError as error:  # Python's JSON has NaN and any depth, and llguidance's has not.
        return str(error)


def _error_in(grammar: str) -> str:
    """One line on what is wrong, or an empty one."""
    error = llguidance.LLMatcher.validate_grammar(grammar)
    if found := _PATTERN_ERROR.search(error):
        return f"{found[3]}, at character {len(found[2]) + 1} of {found[1]!r:.80}"
    return re.sub(r"\Aat \d+\(\d+\): |Enable 'coerce_one_of'.*", "", error.partition("\n")[0]).rstrip(". ")[
        :200
    ]
