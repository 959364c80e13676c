"""From a request's JSON to what it asks for. Nothing here needs the model.

Clients send fields that are meant for other servers, so unknown ones are ignored. Those that ask for
something which this server cannot do are refused.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from decoding.server import goal_fields, limits
from decoding.server.goal_fields import Wish
from decoding.settings import CLASSIC, Settings, check_prompts
from gpt_keras_common.checks import Range

# These mean what the library's options of the same names mean.
_NUMBERS = (
    *("temperature", "top_k", "top_p", "min_p", "no_repeat_ngram", "min_length", "strength", "grad_length"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)
_OTHER_OPTIONS = ("greedy", "whole_sentences", "finish_word", "note")
_LENGTHS = ("max_completion_tokens", "max_tokens", "length")  # The first that is given counts.
_CHAT_LENGTH = 256
_UNSUPPORTED = ("suffix", "tools", "functions", "beams", "horizon_length", *CLASSIC)
# Those that a preset may hold.
WRITING_FIELDS = (
    *(*_NUMBERS, *_OTHER_OPTIONS, *_LENGTHS, *goal_fields.FIELDS),
    *("require", "ban", "stop", "seed", "best_of", "logit_bias"),
)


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
    body = _without_nulls(given)
    _refuse_unsupported(body)
    length_field = next((name for name in _LENGTHS if name in body), "max_tokens")
    length = _whole(body, length_field, 0, limits.MAX_TOKENS, _CHAT_LENGTH if is_chat else Settings.length)
    echo = _switch(body, "echo") and not is_chat
    if not length and not echo:
        raise ValueError(f"{length_field} can be 0 only with echo")
    settings = _settings(body, max(1, length))

    prompts: list[str | list[int]] = [""] if is_chat else _prompts(body.get("prompt", ""))
    check_prompts([prompt for prompt in prompts if isinstance(prompt, str)], Settings())
    if (rows := len(prompts) * settings.num_samples * settings.best_of) > limits.ROWS:
        raise ValueError(f"the request asks for {rows:,} texts; the limit is {limits.ROWS}")
    stream_options = body.get("stream_options")
    return Asked(
        prompts=prompts,
        messages=_messages(body.get("messages", [])) if is_chat else None,
        settings=settings,
        wishes=goal_fields.read_wishes(body),
        writes=length > 0,
        echo=echo,
        logprobs=_logprobs(body, is_chat),
        stream=_switch(body, "stream"),
        stream_usage=isinstance(stream_options, dict) and bool(stream_options.get("include_usage")),
    )


def over_preset(preset: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A request's fields, and those of its preset that it does not replace. The length has several names."""
    body = _without_nulls(given)
    replaced = _LENGTHS if body.keys() & _LENGTHS else ()
    return {name: value for name, value in preset.items() if name not in replaced} | body


def _without_nulls(body: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in body.items() if value is not None}


def _refuse_unsupported(body: Mapping[str, Any]) -> None:
    for name in _UNSUPPORTED:
        if body.get(name) and not (name == "beams" and body[name] == 1):
            raise ValueError(f"this server does not take {name}")
    if body.get("response_format", {"type": "text"}) != {"type": "text"}:
        raise ValueError("this server writes plain text only, so it takes no other response_format")


def _settings(body: Mapping[str, Any], length: int) -> Settings:
    for name in _NUMBERS:
        if isinstance(body.get(name), bool):
            raise ValueError(f"{name} must be a number, got {body[name]!r}")
    options = {name: body[name] for name in (*_NUMBERS, *_OTHER_OPTIONS) if name in body}
    if options.get("top_k") == -1:  # How other servers say that every token is kept.
        options["top_k"] = 0
    choices = _whole(body, "n", 1, limits.CHOICES, default=1)
    # OpenAI's best_of counts all the candidates of a prompt, and the library's those of one sample.
    candidates = _whole(body, "best_of", 1, limits.ROWS, default=1)
    seed = _whole(body, "seed", -(2**63), 2**64, default=-1)
    return Settings(
        **options,
        length=length,
        num_samples=choices,
        best_of=math.ceil(candidates / choices),
        seed=None if seed == -1 else seed % 2**32,
        stop=_stops(_strings(body, "stop")),
        require=_strings(body, "require"),
        ban=_strings(body, "ban"),
        logit_bias=_logit_bias(body.get("logit_bias") or {}),
    ).seeded()


def _prompts(given: object) -> list[str | list[int]]:
    def is_one(prompt: object) -> bool:
        is_ids = isinstance(prompt, list) and bool(prompt) and all(type(token) is int for token in prompt)
        return is_ids or isinstance(prompt, str)

    prompts = [given] if is_one(given) else given
    if not (isinstance(prompts, list) and prompts and all(map(is_one, prompts))):
        raise ValueError(f"prompt must be a string, token ids, or a list of either; got {given!r:.60}")
    return prompts


def _messages(given: object) -> object:
    """With OpenAI's newer forms turned into the plain one. The tokenizer checks the rest."""

    def plain(message: object) -> object:
        if not isinstance(message, dict):
            return message
        role, content = message.get("role"), message.get("content")
        if isinstance(content, list) and all(map(_is_text_part, content)):
            content = "".join(part["text"] for part in content)
        return {"role": "system" if role == "developer" else role, "content": content}

    return [plain(message) for message in given] if isinstance(given, list) else given


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _logprobs(body: Mapping[str, Any], is_chat: bool) -> int | None:
    """A completion gives the number of alternatives as `logprobs`. A chat has a switch of that name."""
    if is_chat or isinstance(body.get("logprobs"), bool):
        return _whole(body, "top_logprobs", 0, limits.LOGPROBS, 0) if body.get("logprobs") else None
    return _whole(body, "logprobs", 0, limits.LOGPROBS, 0) if "logprobs" in body else None


def _logit_bias(given: object) -> dict[int, float]:
    if not isinstance(given, dict) or not all(token.isdecimal() and len(token) < 10 for token in given):
        raise ValueError(f'logit_bias must map token ids to numbers, as in {{"50": -100}}; got {given!r:.60}')
    return {int(token): bias for token, bias in given.items()}


def _stops(stops: list[str]) -> list[str]:
    if len(stops) > limits.STOPS or any(len(stop) > limits.STOP_CHARACTERS for stop in stops):
        raise ValueError(f"stop takes up to {limits.STOPS} strings of {limits.STOP_CHARACTERS} characters")
    return stops


def _strings(body: Mapping[str, Any], name: str) -> list[str]:
    """Empty ones, which a client's blank form gives, are left out. A string is never a file's name."""
    given = body.get(name, [])
    strings = given if isinstance(given, list) else [given]
    if not all(isinstance(string, str) for string in strings):
        raise ValueError(f"{name} must be a string or a list of strings, got {given!r:.60}")
    return [string for string in strings if string]


def _whole(body: Mapping[str, Any], name: str, low: int, high: int, default: int) -> int:
    value = body.get(name, default)
    if isinstance(value, bool):
        raise ValueError(f"{name} must be a whole number, got {value!r}")
    Range(low, high, whole=True).check(name, value)
    return value


def _switch(body: Mapping[str, Any], name: str) -> bool:
    if not isinstance(value := body.get(name, False), bool):
        raise ValueError(f"{name} must be true or false, got {value!r:.60}")
    return value
