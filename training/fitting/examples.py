"""The texts that a control learns from, as rows of tokens."""

import heapq
import random
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from data.books import list_files, read_books
from decoding import generate_samples
from decoding.guarantees.healing import open_prompt
from decoding.steering.goal import Goal
from gpt_keras import Transformer

COUNT = 96
_ROW, _LONGEST_OPENING = 48, 8
_PASSAGE = re.compile(r"\S{1,100}(?:[ \t]+\S{1,100}){0,39}")  # A line, or 40 words of a longer one.
# A control would learn a tight nucleus as a lower temperature, and write duller text.
_TOP_P = 0.98


class Examples(NamedTuple):
    ids_NT: np.ndarray
    gate_NT: np.ndarray  # 1 where the control acts and the next token is a target: not on the prompt.


def written(model: Transformer, steer: Sequence[Goal], count: int, seed: int, progress: bool) -> Examples:
    """The model's steered texts, after unsteered openings of its own, so no prompt list is needed."""
    options: dict[str, Any] = {"seed": seed, "batch_size": 32, "progress": progress}
    starts = generate_samples(model, num_samples=count, length=_LONGEST_OPENING, **options)
    openings = [model.tokenizer.decode(s.token_ids[: _LONGEST_OPENING - s.index % 6]) for s in starts]
    options |= {"length": _ROW - _LONGEST_OPENING, "top_p": _TOP_P}
    samples = generate_samples(model, openings, steer=steer, **options)
    return _rows(model, [(open_prompt(model.tokenizer, s.prompt).ids[1:], s.token_ids) for s in samples])


def read_passages(
    paths: Sequence[str], seed: int, unwrap: str = "auto", text_column: str | None = None
) -> list[str]:
    """A sample from all through the files, of as many as training could use."""
    books = read_books(list_files(paths), unwrap, text_column)
    texts = (text for book in books for text in book.texts)
    found = (match[0] for text in texts for match in _PASSAGE.finditer(text))
    # Those with the smallest random keys are a uniform sample, and the rest need not be kept in memory.
    generator = random.Random(seed)
    passages = heapq.nsmallest(100 * COUNT, found, key=lambda _: generator.random())
    words = sum(len(passage.split()) for passage in passages)
    if words < 200:
        raise ValueError(f"the examples hold {words} words; a control needs 200, and thousands are better")
    return passages


def given(model: Transformer, passages: Sequence[str]) -> Examples:
    return _rows(model, [(ids[:1], ids[1:]) for ids in model.tokenizer.encode_batch(passages)])


def _rows(model: Transformer, pairs: Sequence[tuple[list[int], list[int]]]) -> Examples:
    width = min(_ROW, model.config.context)
    ids_NT, gate_NT = np.zeros((len(pairs), width + 1), np.int32), np.zeros((len(pairs), width), np.float32)
    for row, (prompt, text) in enumerate(pairs):
        ids = [model.tokenizer.start_id, *prompt, *text][: width + 1]
        ids_NT[row, : len(ids)], gate_NT[row, len(prompt) : len(ids) - 1] = ids, 1
    kept = gate_NT.any(1)
    if not kept.any():
        raise ValueError("every example is empty or a single token, so there is nothing to learn")
    return Examples(ids_NT[kept], gate_NT[kept])
