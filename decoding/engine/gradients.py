"""PPLM's passes in a step. A gradient tape needs the memory as tensors, so these work on a copy of it."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from decoding.engine.job import Job, Reader
from decoding.engine.row import Row
from decoding.steering import attribute, pplm
from decoding.steering.losses import Text
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import as_array, dense, program, stacked


def move_shifts(rows: Sequence[Row], pool: PagePool) -> None:
    """Take a gradient step for each attribute, in the rows where one is due."""
    due = [row for row in rows if row.is_steered and any(guide.loss for guide in row.job.guides)]
    due = [row for row in due if attribute.step_is_due(row.states[0].steps_B[0])]
    for job, group in _by_job(due).items():
        text = _text(group, pool)
        for number, guide in enumerate(job.guides):
            if guide.loss:
                descend = program(
                    attribute.descend, job.exact_model, guide.loss, job.settings.horizon_length or 0
                )
                memory = dense(pool, [row.memories[job.readers.index(Reader(number))] for row in group])
                shifts_BLD = tf.constant(np.concatenate([row.states[number].shifts_BLD for row in group]))
                moved_BLD = descend(text, memory, shifts_BLD, guide.loss_inputs).numpy()
                for row, moved_LD in zip(group, moved_BLD, strict=True):
                    row.states[number] = row.states[number]._replace(shifts_BLD=moved_LD[None])


def published_logits(
    rows: Sequence[Row], logits: Sequence[np.ndarray], pool: PagePool
) -> dict[Row, np.ndarray]:
    """Perturb the last memory of each row that has the published PPLM, and give its logits."""
    clean_of, found = dict(zip(rows, logits, strict=True)), {}
    for job, group in _by_job(rows).items():
        if not job.published:
            continue
        losses, horizon, knobs, inputs = job.published
        clean_BV = tf.constant(np.stack([clean_of[row] for row in group]))
        clean = pplm.Clean(_text(group, pool), dense(pool, [row.memories[0] for row in group]), clean_BV)
        steers_B = tf.constant([row.is_steered for row in group])
        logits_BV, memory, norms_BL = program(pplm.step, job.exact_model, losses, horizon)(
            *(knobs, inputs, clean, dense(pool, [row.memories[-1] for row in group])),
            *(tf.constant(np.stack([row.norms_L for row in group])), steers_B),
        )
        each = zip(group, *map(as_array, (logits_BV, stacked(memory), norms_BL)), strict=True)
        for row, logits_V, entries_SL2HK, norms_L in each:
            found[row], row.norms_L, hidden_TD = logits_V, norms_L, pool.hidden(row.memories[0])
            row.readings[-1].memory = pool.append(PagedMemory(), hidden_TD, entries_SL2HK)
    return found


def _text(rows: Sequence[Row], pool: PagePool) -> Text:
    texts = [row.in_view() for row in rows]
    longest = max(map(len, texts))
    sums = [
        pool.hidden(row.memories[0].first(len(ids) - 1)).sum(0) for row, ids in zip(rows, texts, strict=True)
    ]
    return Text(
        tokens_BS=tf.constant([ids + [0] * (longest - len(ids)) for ids in texts]),
        newest_B=tf.constant([len(ids) - 1 for ids in texts]),
        hidden_sum_BD=tf.constant(np.stack(sums)),
    )


def _by_job(rows: Sequence[Row]) -> dict[Job, list[Row]]:
    groups: dict[Job, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.job, []).append(row)
    return groups
