"""A request's updates in OpenAI's forms: a chunk for each, or one reply for all."""

import secrets
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from decoding.server.fields import Asked
from decoding.server.ticket import Echo, Usage

if TYPE_CHECKING:
    from decoding.engine.draft import Token
    from decoding.engine.row import Event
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


class Reply:
    def __init__(self, tokenizer: "Tokenizer", asked: Asked, model_name: str, prompts: Sequence[str]) -> None:
        self._tokenizer, self._asked, self._is_chat = tokenizer, asked, asked.messages is not None
        self._head = {
            "id": f"{'chatcmpl' if self._is_chat else 'cmpl'}-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": model_name,
            "seed": asked.settings.seed,
        }
        # For each choice: where its next text begins, its latest token, and what has been kept for `whole`.
        self._offsets = [len(prompt) for prompt in prompts for _ in range(asked.settings.num_samples)]
        self._previous: list[int | None] = [None for _ in self._offsets]
        self._parts: list[list[_Part]] = [[] for _ in self._offsets]

    def chunk(self, update: "Echo | Event") -> Json:
        index = update[0]
        is_first = self._previous[index] is None
        return self._envelope([self._choice(index, self._part(update), is_first)])

    def usage_chunk(self, usage: Usage) -> Json:
        return self._envelope([]) | {"usage": _usage(usage)}

    def keep(self, update: "Echo | Event") -> None:
        self._parts[update[0]].append(self._part(update))

    def whole(self, usage: Usage) -> Json:
        choices = []
        for index, parts in enumerate(self._parts):
            text = "".join(part.text for part in parts)
            tokens = [token for part in parts for token in part.tokens]
            choices.append(self._choice(index, _Part(text, tokens, parts[-1].finish_reason), is_first=True))
        return self._envelope(choices) | {"usage": _usage(usage)}

    def _part(self, update: "Echo | Event") -> _Part:
        if isinstance(update, Echo):
            return _Part(update.text, self._prompt_tokens(update))
        index, offset = update.row, self._offsets[update.row]
        self._offsets[index] += len(update.text)
        if update.token is None:
            return _Part(update.text, [], "length" if update.finish_reason == "length" else "stop")
        return _Part(update.text, [self._listed(index, update.token, update, offset)])

    def _prompt_tokens(self, echo: Echo) -> list[_Listed]:
        if echo.first_id is None:
            return []
        tokens = [_Listed(self._tokenizer.spell(echo.first_id, None), offset=0)]
        self._previous[echo.choice] = echo.first_id
        for token in echo.tokens:
            offset = tokens[-1].offset + _characters_begun(tokens[-1].spelling)
            tokens.append(self._listed(echo.choice, token.id, token, offset))
        return tokens

    def _listed(self, index: int, token_id: int, drawn: "Token | Event", offset: int) -> _Listed:
        spell, previous = self._tokenizer.spell, self._previous[index]
        self._previous[index] = token_id
        alternatives = [(spell(other, previous), log_prob) for other, log_prob in drawn.alternatives]
        return _Listed(spell(token_id, previous), offset, drawn.log_prob, drawn.push, alternatives)

    def _envelope(self, choices: list[Json]) -> Json:
        chat_kind = "chat.completion.chunk" if self._asked.stream else "chat.completion"
        return self._head | {"object": chat_kind if self._is_chat else "text_completion", "choices": choices}

    def _choice(self, index: int, part: _Part, is_first: bool) -> Json:
        choice: Json = {"index": index, "finish_reason": part.finish_reason, "logprobs": None}
        if self._asked.logprobs is not None and (part.tokens or not self._asked.stream):
            choice["logprobs"] = (_chat_logprobs if self._is_chat else _completion_logprobs)(part.tokens)
        if not self._is_chat:
            return choice | {"text": part.text}
        role = {"role": "assistant"} if is_first else {}
        return choice | {"delta" if self._asked.stream else "message": role | {"content": part.text}}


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


def _characters_begun(spelling: bytes) -> int:
    """In UTF-8, the bytes from 0x80 to 0xBF only carry a character on."""
    return sum(not 0x80 <= byte <= 0xBF for byte in spelling)


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "total_tokens": usage.prompt + usage.completion,
        "prompt_tokens_details": {"cached_tokens": usage.remembered},
    }
