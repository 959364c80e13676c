"""How likely a model finds given texts, token by token."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from decoding.engine.batch import Batch
from decoding.engine.reading import Reading
from decoding.engine.row import newest_kept
from decoding.guarantees.healing import open_prompt
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import Model, passes_of
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.checks import Range

_BATCH_SIZES = Range(1, whole=True)
_READ_AT_ONCE = 1024  # Tokens.


@dataclass(frozen=True)
class Score:
    """A text's tokens, without its prompt's, and the natural log of the probability of each."""

    token_ids: list[int] = field(repr=False)
    log_probs: list[float] = field(repr=False)
    perplexity: float  # NaN for a text that has no tokens.


def score_texts(
    model: Model,
    texts: str | Iterable[str],
    prompts: str | Iterable[str] | None = None,
    batch_size: int = 8,
) -> list[Score]:
    """A score for each text, in order. `prompts`, one for all or one for each, are read but not scored."""
    _BATCH_SIZES.check("batch_size", batch_size)
    texts = _checked("texts", [texts] if isinstance(texts, str) else texts)
    if prompts is None or isinstance(prompts, str):
        prompts = [prompts or ""] * len(texts)
    prompts = _checked("prompts", prompts)
    if len(prompts) != len(texts):
        raise ValueError(
            f"give one prompt, or one for each of the {len(texts):,} texts, got {len(prompts):,}"
        )

    encoded = [_encode(model.tokenizer, *pair) for pair in zip(prompts, texts, strict=True)]
    context, log_probs = model.config.context, [[] for _ in encoded]  # type: ignore[var-annotated]
    batch = Batch(PagePool(model.config), passes_of(model), context)
    by_size = sorted(range(len(encoded)), key=lambda number: sum(map(len, encoded[number])))
    windows = ((number, window) for number in by_size for window in _windows(*encoded[number], context))
    while some := list(itertools.islice(windows, batch_size)):
        while batch.read([window for _, window in some], _READ_AT_ONCE):
            pass
        for number, window in some:
            log_probs[number] += [token.log_prob for token in window.tokens]
    return [
        Score(scored, own, float(np.exp(-np.mean(own))) if scored else math.nan)
        for (_, scored), own in zip(encoded, log_probs, strict=True)
    ]


def _checked(name: str, strings: Iterable[str]) -> list[str]:
    if not isinstance(strings, Iterable) or isinstance(strings, bytes):
        raise ValueError(f"{name} must be a string or a list of strings, got {strings!r}")
    listed = list(strings)
    for number, string in enumerate(listed):
        if not isinstance(string, str):
            raise ValueError(f"{name}[{number}] must be a string, got {string!r}")
        try:
            string.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name}[{number}] is not valid Unicode, at character {error.start:,}") from None
    return listed


def _encode(tokenizer: Tokenizer, prompt: str, text: str) -> tuple[list[int], list[int]]:
    """The ids that are given, and those to score. A prompt's last space goes with the text's first word."""
    if not prompt or not text:
        return [tokenizer.start_id], tokenizer.encode(text)
    opening = open_prompt(tokenizer, prompt)
    return opening.ids, tokenizer.encode_within(opening.held_back + text)


def _windows(given: list[int], scored: list[int], context: int) -> Iterator[Reading]:
    """Each token is scored once, with what generation would have had in view when it drew that token."""
    ids, done = given + scored, len(given)
    while done < len(ids):
        in_view = ids[:done] if done <= context else ids[:1] + ids[done - newest_kept(context) : done]
        targets = ids[done : done + context - len(in_view) + 1]
        yield Reading(in_view + targets, scored=len(targets))
        done += len(targets)
