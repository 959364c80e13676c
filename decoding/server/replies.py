"""A request's updates in OpenAI's forms: a chunk for each, or one reply for all."""

import codecs
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from decoding.server.channel import Echo, Usage
from decoding.server.errors import Refusal
from decoding.server.fields import Asked

if TYPE_CHECKING:
    from decoding.engine.draft import Opening, Token
    from decoding.engine.events import Event
    from gpt_keras.tokenizers import Tokenizer

Json = dict[str, Any]


class _Listed(NamedTuple):
    """A token among a reply's log-probabilities."""

    spelling: bytes
    offset: int  # Of its text, in characters from the prompt's start.
    log_prob: float | None = None
    push: float = 0.0
    alternatives: Sequence[tuple[bytes, float]] = ()


class _Part(NamedTuple):
    """Of one choice."""

    text: str
    tokens: list[_Listed]
    finish_reason: str | None = None
    rejected: Sequence[str] | None = None  # At the end of a searched sentence: those that lost.
    scores: Mapping[str, float] | None = None


class _Speller:
    """Lists tokens one after another, each with the place of its text."""

    def __init__(self, tokenizer: "Tokenizer", previous: int | None, offset: int, left_out: str = "") -> None:
        self._spell, self._previous, self._offset = tokenizer.spell, previous, offset
        self._left_out = left_out.encode()  # Of the first token.
        self._characters = codecs.getincrementaldecoder("utf-8")("replace")

    def next(self, token_id: int, drawn: "Token | Event | None") -> _Listed:
        def spell(token: int) -> bytes:
            return self._spell(token, self._previous).removeprefix(self._left_out)

        spelling = spell(token_id)
        if spelling and not 0x80 <= spelling[0] <= 0xBF:  # In UTF-8, only those bytes carry a character on.
            self._offset += len(self._characters.decode(b"", final=True))
        listed = _Listed(spelling, self._offset)
        if drawn is not None:
            alternatives = [(spell(other), log_prob) for other, log_prob in drawn.alternatives]
            listed = listed._replace(log_prob=drawn.log_prob, push=drawn.push, alternatives=alternatives)
        self._previous, self._left_out = token_id, b""
        self._offset += len(self._characters.decode(spelling))
        return listed


class Reply:
    """A stream is `start`, then `chunk` for each update, then `end` or `failure`. Else `keep` and `whole`."""

    def __init__(
        self, tokenizer: "Tokenizer", asked: Asked, model_name: str, openings: "Sequence[Opening]"
    ) -> None:
        self._tokenizer, self._asked, self._is_chat = tokenizer, asked, asked.messages is not None
        self._head: Json = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_name,
            "seed": asked.settings.seed,
        }
        choices = range(asked.settings.num_samples)
        self._spellers = [self._speller_after(opening) for opening in openings for _ in choices]
        self._left_out = [opening.left_out * asked.writes for opening in openings for _ in choices]
        self._parts: list[list[_Part]] = [[] for _ in self._spellers]
        self._begun: set[int] = set()  # The choices that have had a chunk.

    def start(self) -> str:
        return ""

    def chunk(self, update: "Echo | Event") -> str:
        index = update[0]
        choice = self._choice(index, self._part(update), is_first=index not in self._begun)
        self._begun.add(index)
        return server_event(self._envelope([choice]))

    def end(self, usage: Usage) -> str:
        last = server_event(self._envelope([]) | {"usage": _usage(usage)}) if self._asked.stream_usage else ""
        return f"{last}data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> str:
        return server_event(refusal.body)

    def keep(self, update: "Echo | Event") -> None:
        self._parts[update[0]].append(self._part(update))

    def whole(self, usage: Usage) -> Json:
        indices = range(len(self._parts))
        choices = [self._choice(index, self._joined(index), is_first=True) for index in indices]
        return self._envelope(choices) | {"usage": _usage(usage)}

    def _joined(self, index: int) -> _Part:
        parts = self._parts[index]
        tokens = [token for part in parts for token in part.tokens]
        text = "".join(part.text for part in parts)
        return _Part(text, tokens, parts[-1].finish_reason, scores=parts[-1].scores)

    def _speller_after(self, opening: "Opening") -> _Speller:
        """The first new token spells the end that the prompt held back, which an echo has listed already."""
        previous = opening.ids[-1] if len(opening.ids) > 1 else None
        if self._asked.echo:
            return _Speller(self._tokenizer, previous, len(opening.prompt), left_out=opening.held_back)
        return _Speller(self._tokenizer, previous, len(opening.prompt) - len(opening.held_back))

    def _part(self, update: "Echo | Event") -> _Part:
        if isinstance(update, Echo):
            return _Part(update.text, self._prompt_tokens(update))
        if update.token is not None:
            listed = self._spellers[update.row].next(update.token, update)
            return _Part(update.text, [listed], rejected=update.rejected)
        is_cut_short = update.finish_reason == "length" or update.cut_short
        return _Part(update.text, [], "length" if is_cut_short else "stop", scores=update.scores)

    def _prompt_tokens(self, echo: Echo) -> list[_Listed]:
        if echo.first_id is None:
            return []
        speller = _Speller(self._tokenizer, previous=None, offset=0)
        return [speller.next(echo.first_id, None), *(speller.next(token.id, token) for token in echo.tokens)]

    def _envelope(self, choices: list[Json]) -> Json:
        chat_kind = "chat.completion.chunk" if self._asked.stream else "chat.completion"
        return self._head | {"object": chat_kind if self._is_chat else "text_completion", "choices": choices}

    def _choice(self, index: int, part: _Part, is_first: bool) -> Json:
        choice: Json = {"index": index, "finish_reason": part.finish_reason, "logprobs": None}
        if self._asked.logprobs is not None and (part.tokens or not self._asked.stream):
            choice["logprobs"] = (_chat_logprobs if self._is_chat else _completion_logprobs)(part.tokens)
        if part.rejected is not None:
            choice["rejected"] = list(part.rejected)
        if is_first and self._left_out[index]:
            choice["left_out"] = self._left_out[index]
        if part.scores:
            choice["scores"] = dict(part.scores)
        if not self._is_chat:
            return choice | {"text": part.text}
        role = {"role": "assistant"} if is_first else {}
        return choice | {"delta" if self._asked.stream else "message": role | {"content": part.text}}


def server_event(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"


def _completion_logprobs(tokens: Sequence[_Listed]) -> Json:
    def top(token: _Listed) -> dict[str, float] | None:
        """As in OpenAI's replies, the token itself is always there. Of two with one name, the likelier is."""
        if token.log_prob is None:
            return None
        named: dict[str, float] = {}
        for spelling, log_prob in [*token.alternatives, (token.spelling, token.log_prob)]:
            named.setdefault(_name(spelling), log_prob)
        return named

    return {
        "tokens": [_name(token.spelling) for token in tokens],
        "token_logprobs": [token.log_prob for token in tokens],
        "top_logprobs": [top(token) for token in tokens],
        "text_offset": [token.offset for token in tokens],
        "pushes": [token.push for token in tokens],
    }


def _chat_logprobs(tokens: Sequence[_Listed]) -> Json:
    def entry(spelling: bytes, log_prob: float | None) -> Json:
        return {"token": _name(spelling), "bytes": list(spelling), "logprob": log_prob}

    content = [
        entry(token.spelling, token.log_prob)
        | {"top_logprobs": [entry(*other) for other in token.alternatives], "push": token.push}
        for token in tokens
    ]
    return {"content": content}


def _name(spelling: bytes) -> str:
    """A token's text or, for a part of a character, its bytes as OpenAI writes them."""
    try:
        return spelling.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in spelling)


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.cached},
    }
