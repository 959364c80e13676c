"""One token for each row: a pass that all rows share, and then each row's push, penalties and draw."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from decoding.engine import filters, penalties
from decoding.engine.reading import token_with
from decoding.engine.row import Row
from decoding.guarantees.healing import spellings
from decoding.steering import entries, guide
from gpt_keras.backends.pages import MOST_ROWS, PagePool
from gpt_keras.quantized_model import AnyPasses
from gpt_keras.tokenizers import Tokenizer

# The final hidden states of a row's memories, by the number of their guide. The clean one's is None.
_Hidden = dict[int | None, list[np.ndarray]]


def step(rows: Sequence[Row], pool: PagePool, passes: AnyPasses) -> Iterator[Callable[[], None]]:
    """Run the shared pass, and give for each row the function that finishes its step."""
    for row in rows:
        row.mark()
    if takes_gradients := any(row.job.takes_gradients for row in rows):
        from decoding.engine import gradients  # It alone needs TensorFlow.

        gradients.move_shifts(rows, pool)
    hidden = _run_newest(rows, pool, passes)
    wanted = [_to_project(row, own) for row, own in zip(rows, hidden, strict=True)]
    all_logits = passes.logits(np.concatenate(wanted))
    logits = np.split(all_logits, np.cumsum([len(own) for own in wanted])[:-1])
    perturbed = gradients.published_logits(rows, [own[0] for own in logits], pool) if takes_gradients else {}
    for row, own in zip(rows, logits, strict=True):
        yield functools.partial(_finish, row, own, perturbed.get(row))


def _run_newest(rows: Sequence[Row], pool: PagePool, passes: AnyPasses) -> list[_Hidden]:
    """Add each row's newest token to its memories."""
    no_shifts_LD = np.zeros((pool.config.layers, pool.config.attention_width), np.float32)
    readings = [
        (row, reading, reader.guide)
        for row in rows
        for reading, reader in zip(row.readings, row.job.readers, strict=True)
        if not reader.is_perturbed
    ]
    hidden: dict[Row, _Hidden] = {row: {} for row in rows}
    for first in range(0, len(readings), MOST_ROWS):
        some = readings[first : first + MOST_ROWS]
        ids_R = np.array([row.newest(reading) for row, reading, _ in some], np.int32)
        shifts_R = [no_shifts_LD if own is None else row.states[own].shifts_BLD[0] for row, _, own in some]
        output = passes.step(pool, [reading.memory for _, reading, _ in some], ids_R, np.stack(shifts_R))
        for (row, reading, own), hidden_1D, entries_1L2HK in zip(some, *output, strict=True):
            reading.memory = pool.append(reading.memory, hidden_1D, entries_1L2HK)
            hidden[row].setdefault(own, []).append(hidden_1D)
    return list(hidden.values())


def _to_project(row: Row, hidden: _Hidden) -> np.ndarray:
    """The clean hidden state and then, if the row is steered, one for each guide."""
    wanted = [clean_1D := hidden[None][0]]
    for number, state in enumerate(row.states if row.is_steered else ()):
        row.states[number], compared_1D = guide.compare(state, clean_1D, hidden[number])
        wanted.append(compared_1D)
    return np.concatenate(wanted)


def _finish(row: Row, logits_NV: np.ndarray, perturbed_V: np.ndarray | None) -> None:
    job, clean_V = row.job, logits_NV[0]
    log_total = penalties.log_total(clean_V)
    if not row.draws:
        row.logits_V = clean_V
        return
    steered_V, evidence = _steered(row, logits_NV, perturbed_V)
    is_pushed = bool(evidence) or perturbed_V is not None
    steered_log_total = penalties.log_total(steered_V) if is_pushed else log_total
    drawn = int(filters.draw(restricted(row, steered_V)[None], row.key, len(row.draft), job.sampling)[0])

    token = token_with(drawn, clean_V[: job.model.tokenizer.vocab_size], log_total, job.alternatives)
    if is_pushed:
        push = float(steered_V[drawn]) - steered_log_total - token.log_prob
        token = token._replace(push=push, evidence=[float(evidence_V[drawn]) for evidence_V in evidence])
    for number, shown in enumerate(token.evidence):
        recent_1M = np.array([entries.newest_first([*row.ids[-entries.RECENT :], drawn])])
        row.states[number] = guide.after_token(
            job.guides[number].tables, row.states[number], shown, recent_1M
        )
    row.add(token, clean_V)


def _steered(
    row: Row, logits_NV: np.ndarray, perturbed_V: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The clean logits plus every goal's push, and each guide's evidence."""
    job, settings, (steered_V, *compared) = row.job, row.job.settings, logits_NV
    if perturbed_V is not None and row.rules.steers():
        # The fusion is p̃^gm · p^(1 − gm). Temperature applies to p̃ alone, so p's share undoes the draw's.
        gm, temperature = settings.knob("gm_scale"), settings.temperature if settings.samples_at_random else 1
        steered_V = gm * perturbed_V + (1 - gm) * temperature * steered_V
    if not compared:
        return steered_V, []
    context, evidence = _context(row, logits_NV[:1]), []
    for own, state, compared_V in zip(job.guides, row.states, compared, strict=True):
        push_1V, evidence_1V = guide.steer(own.tables, state, compared_V[None], context)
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
    in_window_1V = np.zeros(logits_1V.shape, bool)
    in_window_1V[0, row.in_view()[1:]] = True
    pushes = [token.push for token in row.draft.tokens[: -entries.RECENT - 1 : -1]]
    return guide.Context(
        logits_BV=logits_1V,
        in_window_BV=in_window_1V,
        recent_BM=np.array([entries.newest_first(row.ids)], np.int32),
        recent_pushes_BM=np.array([pushes + [0] * (entries.RECENT - len(pushes))], np.float32),
        strength_B=np.array([row.job.strength], np.float32),
    )


@functools.lru_cache(maxsize=2)
def _breaks(tokenizer: Tokenizer) -> np.ndarray:
    """Line ends, quotes and colons. Names and a dialogue's frame come again after them, and are no loop."""
    marks = [mark.encode() for mark in '\n":“”*']
    return np.array([any(mark in spelled for mark in marks) for spelled in spellings(tokenizer)])
