"""From a request's JSON to what it asks for. Nothing here needs the model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
)

from decoding.options import MAX_LENGTH, OPTIONS
from decoding.server import goal_fields, limits
from decoding.server.field_names import check_names
from decoding.server.goal_fields import Wish
from decoding.settings import Settings, check_prompts
from decoding.validation import Expected, JsonObject, Strings, Whole, check_unicode, one_line_errors

_LENGTHS = ("max_completion_tokens", "max_tokens", "length")  # The first that is given counts.
# What clients send for "off", from a blank form or a slider at its end. It counts as not sent.
_OFF: dict[str, tuple[object, ...]] = {
    "top_k": (-1, 0),
    "min_p": (0,),
    "regex": ("",),
    "json_schema": ({},),
    "logit_bias": ([],),
}

Flag = Annotated[StrictBool, Expected("true or false")]
TokenIds = Annotated[list[StrictInt], Field(min_length=1)]


def _several_prompts(given: Any) -> Any:
    is_list_of_prompts = isinstance(given, list) and not (given and isinstance(given[0], int))
    return given if is_list_of_prompts else [given]


def _with_plain_role(message: dict[str, Any]) -> dict[str, Any]:
    """OpenAI's "developer" is what templates call "system". The tokenizer checks the rest."""
    return message | {"role": "system"} if message.get("role") == "developer" else message


_Message = Annotated[JsonObject, AfterValidator(_with_plain_role)]


class _NamedSchema(BaseModel):
    content: JsonObject = Field(alias="schema")


class _Format(BaseModel):
    type: Annotated[
        Literal["text", "json_object", "json_schema"], Expected("text, json_object or json_schema")
    ]
    json_schema: _NamedSchema | None = None
    content: JsonObject | None = Field(
        default=None, alias="schema"
    )  # Where the Responses API and llama.cpp put it.

    def as_option(self) -> dict[str, Any] | None:
        schema = self.json_schema.content if self.json_schema else self.content
        if schema is None and self.type == "json_schema":
            raise ValueError("response_format.json_schema.schema is missing")
        return None if self.type == "text" else {"type": "object"} if schema is None else schema


class _StreamOptions(BaseModel):
    include_usage: Flag | None = None


class _Request(BaseModel):
    """OpenAI's own fields, and the options that a request gives in another form than the library's."""

    prompt: Annotated[
        list[StrictStr | TokenIds],
        Field(min_length=1),
        BeforeValidator(_several_prompts),
        Expected("a string, token ids, or a list of either"),
    ] = [""]
    messages: Annotated[list[_Message], Expected("a list of objects with a role and content")] = []
    chat_template_kwargs: JsonObject = {}
    continue_final_message: Flag | None = None
    add_generation_prompt: Flag | None = None
    length: Annotated[int | None, Whole(0, 2**63 - 1)] = Field(None, validation_alias=AliasChoices(*_LENGTHS))
    n: Annotated[int, Whole(1, limits.CHOICES)] = 1
    best_of: Annotated[int, Whole(1, limits.ROWS)] = 1  # All the candidates of a prompt, as OpenAI counts.
    seed: Annotated[int, Whole(-(2**63), 2**64)] = -1
    stop: Strings = ()
    require: Strings = ()
    ban: Strings = ()
    logit_bias: Annotated[dict[int, Any] | None, Expected('a map such as {"50": -100}')] = None
    response_format: _Format = _Format(type="text")
    echo: Flag = False
    logprobs: Annotated[
        StrictBool | Annotated[int, Whole(0, limits.LOGPROBS)],
        Expected(f"true, false or a whole number from 0 to {limits.LOGPROBS}"),
    ] = False
    top_logprobs: Annotated[int, Whole(0, limits.LOGPROBS)] = 0
    stream: Flag = False
    stream_options: _StreamOptions = _StreamOptions()


_OPTION_FIELDS = [name for name, option in OPTIONS.items() if option.help.field]
# Those that a preset may hold.
WRITING_FIELDS = tuple({*_OPTION_FIELDS, *_LENGTHS, *goal_fields.FIELDS, "response_format"})
FIELDS = frozenset({*WRITING_FIELDS, *_Request.model_fields, "model"})


@dataclass(frozen=True, kw_only=True)
class Asked:
    prompts: list[str | list[int]]
    messages: Any  # None unless it is a chat.
    settings: Settings
    wishes: list[Wish]
    writes: bool  # False for max_tokens 0, which asks only for the prompt's log-probabilities.
    echo: bool
    logprobs: int | None  # How many alternatives each token comes with, if tokens are to be listed.
    stream: bool
    stream_usage: bool


def read_request(given: Mapping[str, Any], is_chat: bool) -> Asked:
    body = _sent(given)
    check_names(body, FIELDS, is_chat)
    for name, value in body.items():
        _check_strings(name, value)
    with one_line_errors():
        request = _Request.model_validate(body)
    echo = request.echo and not is_chat
    _check_limits(request, next((name for name in _LENGTHS if name in body), ""), echo, is_chat)
    settings = _settings(request, body, is_chat)

    check_prompts([prompt for prompt in request.prompt if isinstance(prompt, str)], Settings())
    if (rows := len(request.prompt) * settings.num_samples * settings.best_of) > limits.ROWS:
        raise ValueError(f"the request asks for {rows:,} texts; the limit is {limits.ROWS}")
    return Asked(
        prompts=request.prompt,
        messages=request.messages if is_chat else None,
        settings=settings,
        wishes=goal_fields.read_wishes(body),
        writes=request.length != 0,
        echo=echo,
        logprobs=_alternatives(request, is_chat),
        stream=request.stream,
        stream_usage=bool(request.stream_options.include_usage),
    )


def over_preset(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A request's fields, and those of its preset that it does not replace. The length has several names."""
    body = _sent(given)
    replaced = _LENGTHS if body.keys() & _LENGTHS else ()
    return {name: value for name, value in preset.items() if name not in replaced} | body


def _sent(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value not in (None, *_OFF.get(name, ()))}


def _check_strings(name: str, value: Any, depth: int = 0) -> None:
    """Every string in a field, however deep it lies."""
    if depth > limits.DEPTH:
        raise ValueError(f"{name} is nested more than {limits.DEPTH} deep")
    if isinstance(value, str):
        check_unicode(name, value)
    elif isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_strings(name, item, depth + 1)


def _check_limits(request: _Request, length_field: str, echo: bool, is_chat: bool) -> None:
    if request.length == 0 and not echo:
        raise ValueError(f"{length_field} can be 0 only with echo")
    if not is_chat and request.length and request.length > limits.MAX_TOKENS:  # A chat's turn ends by itself.
        raise ValueError(f"{length_field} is {request.length:,}; the limit is {limits.MAX_TOKENS:,}")
    if len(request.stop) > limits.STOPS or any(len(stop) > limits.STOP_CHARACTERS for stop in request.stop):
        raise ValueError(f"stop takes up to {limits.STOPS} strings of {limits.STOP_CHARACTERS} characters")


def _settings(request: _Request, body: Mapping[str, Any], is_chat: bool) -> Settings:
    """JSON holds no Path, and the library opens a file for nothing else, so a request can open none."""
    options = {name: body[name] for name in _OPTION_FIELDS if name in body and name != "best_of"}
    for name in ("stop", "require", "ban"):  # A client's blank form gives empty strings.
        options[name] = [string for string in getattr(request, name) if string]
    if request.length is not None:
        options["length"] = min(max(1, request.length), MAX_LENGTH)
    if (schema := request.response_format.as_option()) is not None:
        if "json_schema" in options:
            raise ValueError("give response_format or json_schema, not both")
        options["json_schema"] = schema
    if request.best_of > request.n:
        options["best_of"] = math.ceil(request.best_of / request.n)
    switches = request.model_dump(
        include={"continue_final_message", "add_generation_prompt"}, exclude_none=True
    )
    options |= {
        "chat_template_kwargs": request.chat_template_kwargs | switches or None,
        "chat": is_chat,
        "num_samples": request.n,
        "seed": None if request.seed == -1 else request.seed % 2**32,
        "logit_bias": request.logit_bias,
    }
    return Settings(**options).seeded()


def _alternatives(request: _Request, is_chat: bool) -> int | None:
    """A completion gives their number as `logprobs`. A chat has a switch of that name."""
    if is_chat or isinstance(request.logprobs, bool):
        return request.top_logprobs if request.logprobs else None
    return request.logprobs
