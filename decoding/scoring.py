"""How likely a model finds given texts, token by token."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from decoding.engine import reading
from decoding.engine.programs import traced
from decoding.guarantees.healing import open_prompt
from gpt_keras import Transformer
from gpt_keras.backends.xla import EXACT
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.checks import Range

_BATCH_SIZES = Range(1, whole=True)
_USUAL_ROW = 1024  # A batch of longer rows has fewer of them.
_LOGITS_AT_ONCE = 256  # Tokens. Each takes a float for every entry of the vocabulary.


@dataclass(frozen=True)
class Score:
    """A text's tokens, without its prompt's, and the natural log of the probability of each."""

    token_ids: list[int] = field(repr=False)
    log_probs: list[float] = field(repr=False)
    perplexity: float  # NaN for a text that has no tokens.


class _Window(NamedTuple):
    """What the model reads in one row. Its last positions predict `targets`."""

    ids: list[int]
    targets: list[int]


def score_texts(
    model: Transformer,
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
    by_text = [list(_windows(given, scored, model.config.context)) for given, scored in encoded]
    by_window = iter(_score_windows(model, [window for own in by_text for window in own], batch_size))
    scores = []
    for (_, scored), windows in zip(encoded, by_text, strict=True):
        log_probs = [log_prob for _ in windows for log_prob in next(by_window)]
        scores.append(Score(scored, log_probs, float(np.exp(-np.mean(log_probs))) if scored else math.nan))
    return scores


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


def _windows(given: list[int], scored: list[int], context: int) -> Iterator[_Window]:
    """Each token is scored once, with what generation would have had in view when it drew that token."""
    ids, done = given + scored, len(given)
    while done < len(ids):
        recent = ids[:1] + ids[max(1, done - context) : done]
        in_view = reading.window(tf.constant(recent), context).numpy().tolist()
        targets = ids[done : done + context - len(in_view) + 1]
        yield _Window(in_view + targets[:-1], targets)
        done += len(targets)


def _score_windows(model: Transformer, windows: Sequence[_Window], batch_size: int) -> list[list[float]]:
    """Windows of like length share a batch, the longest first."""
    waiting = sorted(range(len(windows)), key=lambda number: len(windows[number].ids))
    log_probs: dict[int, list[float]] = {}
    while waiting:
        longest = len(windows[waiting[-1]].ids)
        rows = max(1, batch_size * _USUAL_ROW // max(longest, _USUAL_ROW))
        numbers = [waiting.pop() for _ in waiting[-rows:]]
        log_probs.update(zip(numbers, _score_batch(model, [windows[n] for n in numbers]), strict=True))
    return [log_probs[number] for number in range(len(windows))]


def _score_batch(model: Transformer, batch: Sequence[_Window]) -> list[list[float]]:
    steps = max(len(window.ids) for window in batch)
    ids_BT, is_scored_BT = np.zeros((len(batch), steps), np.int32), np.zeros((len(batch), steps), bool)
    for row, (ids, targets) in enumerate(batch):
        ids_BT[row, : len(ids)] = ids
        is_scored_BT[row, len(ids) - len(targets) : len(ids)] = True
    read = traced(_hidden_states, model, EXACT, tf.TensorSpec([None, None], tf.int32))
    hidden_ND = read(tf.constant(ids_BT))[is_scored_BT]
    targets_N = np.concatenate([window.targets for window in batch])

    chunks = (slice(start, start + _LOGITS_AT_ONCE) for start in range(0, len(targets_N), _LOGITS_AT_ONCE))
    surprise = tf.nn.sparse_softmax_cross_entropy_with_logits
    log_probs_N = -np.concatenate([surprise(targets_N[at], model.logits(hidden_ND[at])) for at in chunks])
    return [own.tolist() for own in np.split(log_probs_N, is_scored_BT.sum(1).cumsum()[:-1])]


def _hidden_states(model: Transformer, ids_BT: tf.Tensor) -> tf.Tensor:
    return reading.read_in_pieces(model, ids_BT)[0]
