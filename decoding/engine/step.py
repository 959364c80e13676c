"""One token for each row: a pass that all rows share, and then each row's push, penalties and draw."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from decoding.engine import filters, gradients, penalties
from decoding.engine.draft import Token
from decoding.engine.reading import token_with
from decoding.engine.row import Row
from decoding.guarantees.healing import spellings
from decoding.steering import entries, guide
from gpt_keras.backends.pages import PagePool
from gpt_keras.backends.passes import ROW_COUNTS, Passes
from gpt_keras.tokenizers import Tokenizer

NOT_FINITE = "the model's logits are not finite; its weights or an attribute's loss are broken"


def step(rows: Sequence[Row], pool: PagePool, passes: Passes) -> Iterator[Callable[[], None]]:
    """Run the shared pass, and give for each row the function that finishes its step."""
    for row in rows:
        row.mark()
    gradients.move_shifts(rows, pool)
    hidden = _run_newest(rows, pool, passes)
    wanted = [_to_project(row, own) for row, own in zip(rows, hidden, strict=True)]
    all_logits = passes.logits(np.concatenate(wanted))
    logits = np.split(all_logits, np.cumsum([len(own) for own in wanted])[:-1])
    perturbed = gradients.published_logits(rows, [own[0] for own in logits], pool)
    for row, own in zip(rows, logits, strict=True):
        yield functools.partial(_finish, row, own, perturbed.get(row))


def _run_newest(rows: Sequence[Row], pool: PagePool, passes: Passes) -> list[list[np.ndarray]]:
    """Add each row's newest token to its memories, and give their final hidden states."""
    no_shifts_LD = np.zeros((pool.config.layers, pool.config.attention_width), np.float32)
    readings = []
    for row in rows:
        pairs = zip(row.job.guides, row.states, strict=True)
        shifts = [no_shifts_LD, *(state.shifts_BLD[0] for own, state in pairs for _ in range(own.readings))]
        # The published PPLM's memory, which comes last, takes passes of its own.
        readings += [(row, *pair) for pair in zip(row.readings, shifts, strict=False)]

    hidden: dict[Row, list[np.ndarray]] = {row: [] for row in rows}
    for first in range(0, len(readings), ROW_COUNTS[-1]):
        owners, some, shifts_R = zip(*readings[first : first + ROW_COUNTS[-1]], strict=True)
        ids_R = np.array(list(map(Row.newest, owners, some)), np.int32)
        output = passes.step(pool, [reading.memory for reading in some], ids_R, np.stack(shifts_R))
        for row, reading, hidden_1D, entries_1L2HK in zip(owners, some, *output, strict=True):
            reading.memory = pool.append(reading.memory, hidden_1D, entries_1L2HK)
            hidden[row].append(hidden_1D)
    return list(hidden.values())


def _to_project(row: Row, hidden: list[np.ndarray]) -> np.ndarray:
    """The clean hidden state, and then one for each guide."""
    clean_1D, *others = hidden
    wanted = [clean_1D]
    for number, own in enumerate(row.job.guides):
        readings, others = others[: own.readings], others[own.readings :]
        state, compared_1D = guide.compare(row.states[number], clean_1D, readings, _steered_tokens(row))
        if row.rules.steers():
            row.states[number] = state
        wanted.append(compared_1D)
    return np.concatenate(wanted)


def _finish(row: Row, logits_NV: np.ndarray, perturbed_V: np.ndarray | None) -> None:
    job, clean_V = row.job, logits_NV[0]
    if not math.isfinite(logits_NV.sum()):
        raise ValueError(NOT_FINITE)
    if not row.draws:
        row.logits_V = clean_V
        return
    steered_V, evidence = _steered(row, logits_NV, perturbed_V)
    drawn = int(filters.draw(restricted(row, steered_V)[None], row.key, len(row.draft), job.sampling)[0])

    token: Token = token_with(
        drawn, penalties.log_softmax(clean_V)[: job.model.tokenizer.vocab_size], job.alternatives
    )
    if steered_V is not clean_V:
        push = float(penalties.log_softmax(steered_V)[drawn]) - token.log_prob
        if not math.isfinite(push):
            raise ValueError(NOT_FINITE)
        token = token._replace(push=push, evidence=[float(evidence_V[drawn]) for evidence_V in evidence])
    for number, shown in enumerate(token.evidence):
        row.states[number] = guide.after_token(
            row.states[number], job.guides[number].tables.tuning.remembered, shown
        )
    row.add(token, clean_V)


def _steered(row: Row, logits_NV: np.ndarray, perturbed_V: np.ndarray | None) -> tuple[np.ndarray, list[Any]]:
    """The clean logits plus every goal's push, and each guide's evidence."""
    job, settings = row.job, row.job.settings
    steered_V = logits_NV[0]
    evidence: list[np.ndarray] = []
    if not row.rules.steers():
        return steered_V, evidence
    if perturbed_V is not None:
        # The fusion is p̃^gm · p^(1 − gm). Temperature applies to p̃ alone, so p's share undoes the draw's.
        gm, temperature = settings.knob("gm_scale"), settings.temperature if settings.samples_at_random else 1
        steered_V = gm * perturbed_V + (1 - gm) * temperature * steered_V
    if not job.guides:
        return steered_V, evidence
    context = _context(row, logits_NV[:1])
    for own, state, compared_V in zip(job.guides, row.states, logits_NV[1:], strict=True):
        push_1V, evidence_1V = guide.steer(own.tables, state.shown_B, compared_V[None], context)
        steered_V = steered_V + push_1V[0]
        evidence.append(evidence_1V[0])
    return steered_V, evidence


def restricted(row: Row, logits_V: np.ndarray) -> np.ndarray:
    """With the user's own function and the penalties applied, and minus infinity where a rule says no."""
    settings, tokenizer = row.job.settings, row.draft.tokenizer
    allowed_V = row.rules.allowed(row.job.drawable_V)
    if settings.logits_processor:
        logits_V = _processed(settings.logits_processor, row.ids, logits_V, allowed_V)
    if row.bias:
        logits_V = row.bias(row, logits_V)
    ids, new_ids = row.in_view()[1:], row.ids[len(row.opening.ids) :]
    breaks_V = _breaks(tokenizer) if settings.dry else allowed_V
    logits_V = penalties.penalised(logits_V, ids, new_ids, breaks_V, settings)
    if settings.no_repeat_ngram:
        allowed_V = penalties.without_repeats(allowed_V, ids, settings.no_repeat_ngram)
    logits_V[~allowed_V] = -np.inf
    return logits_V


def _processed(
    function: Callable[..., Any], ids: list[int], logits_V: np.ndarray, allowed_V: Any
) -> np.ndarray:
    given_V = np.array(function(np.array(ids), logits_V.copy()), np.float32)
    if given_V.shape != logits_V.shape or not (given_V < np.inf).all():
        raise ValueError(f"logits_processor must give {len(logits_V):,} numbers, none NaN or plus infinity")
    if not (given_V[allowed_V] > -np.inf).any():
        raise ValueError("logits_processor has ruled out every token that may come next")
    return given_V


def _context(row: Row, logits_1V: np.ndarray) -> guide.Context:
    settings, count = row.job.settings, len(row.draft)
    in_window_1V, in_text_1V = np.zeros((2, *logits_1V.shape), bool)
    in_window_1V[0, row.in_view()[1:]] = in_text_1V[0, [*row.opening.unread, *row.ids[1:]]] = True
    pushes = [token.push for token in row.draft.tokens[: -entries.RECENT - 1 : -1]]
    is_over = settings.grad_length is not None and count >= settings.grad_length
    arrays = (
        *(logits_1V, in_window_1V, in_text_1V),
        np.array([entries.newest_first(row.ids)], np.int32),
        np.array([pushes + [0] * (entries.RECENT - len(pushes))], np.float32),
        _steered_tokens(row),
        np.array([0 if is_over else row.job.strength], np.float32),
    )
    return guide.Context._make(arrays)


def _steered_tokens(row: Row) -> np.ndarray:
    """How many of the new tokens the guides have had a say in. In a structure, that is its free text."""
    settings, tokens = row.job.settings, row.draft.tokens
    is_structured = settings.json_schema is not None or settings.regex is not None
    return np.array(
        [sum(bool(token.evidence) for token in tokens) if is_structured else len(tokens)], np.float32
    )


@functools.lru_cache(maxsize=2)
def _breaks(tokenizer: Tokenizer) -> np.ndarray:
    """Line ends, quotes and colons. Names and a dialogue's frame come again after them, and are no loop."""
    marks = [mark.encode() for mark in '\n":“”*']
    return np.array([any(mark in spelled for mark in marks) for spelled in spellings(tokenizer)])
