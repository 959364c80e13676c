"""The host's side of sampling: it calls the compiled loop, hands tokens to drafts, and slides windows."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from decoding.engine.arguments import Numbers
from decoding.engine.programs import compiled
from decoding.engine.state import State, read_texts, row_key, slots_for
from decoding.engine.token_step import MAX_STEPS, advance
from decoding.samples import Draft
from decoding.settings import Settings
from decoding.steering.binding import Binding
from gpt_keras import Transformer


def write(
    model: Transformer,
    binding: Binding,
    settings: Settings,
    drafts: Sequence[Draft],
    rows: int,
    pause: float,
) -> Iterator[int]:
    """Finish `drafts` in one batch of `rows`, yielding the number of steps about every `pause` seconds.

    Each compiled call copies the memory once, so calls are as long as the caller can wait.
    """
    plan, steering, _, backend = binding
    context, numbers = model.config.context, Numbers.of(settings)
    needed = max(len(draft.prompt_ids) for draft in drafts) + settings.length + plan.horizon
    slots, program = slots_for(needed, context), compiled(advance, model, plan, backend=backend)
    spare = rows - len(drafts)  # A last, short batch keeps the compiled shape.

    def read(some: Sequence[Draft]) -> State:
        seed = tf.constant(settings.seed, tf.uint32)
        return read_texts(model, backend, plan, [draft.all_ids for draft in some], slots)._replace(
            key=tf.stack([row_key(seed, draft.number, tf.constant(draft.prompt_ids)) for draft in some]),
            count=tf.constant([len(draft.token_ids) for draft in some]),
        )

    state = read([*drafts, *[drafts[0]] * spare])
    steps, written = (1 if plan.method or pause < 1 else MAX_STEPS // 2), 0
    while live := [row for row, draft in enumerate(drafts) if not draft.finish_reason]:
        lengths = state.memory.lengths.numpy()
        if full := [row for row in live if lengths[row] == context]:
            index = np.array(full)[:, None]
            state = tf.nest.map_structure(
                lambda old, new, index=index: tf.tensor_scatter_nd_update(old, index, new),
                state,
                read([drafts[row] for row in full]),
            )
            continue
        done = np.array([row not in live for row in range(rows)])
        rewound = state.memory._replace(lengths=tf.constant(lengths * ~done))  # A finished row may be full.
        state = state._replace(memory=rewound, done=tf.constant(done))
        steps = int(min(steps, MAX_STEPS, settings.length - written, context - lengths[live].max()))
        started = time.monotonic()
        state, drawn = program(state, steering, numbers, tf.constant(steps))
        columns = [field.numpy()[:steps] for field in tf.nest.flatten(drawn)]
        for row in live:
            if not np.isfinite(columns[1][:, row]).all():
                raise ValueError(
                    "the model's logits are not finite; its weights or an attribute's loss are broken"
                )
            for entry in zip(*(column[:, row].tolist() for column in columns), strict=True):
                drafts[row].add(*entry)
        written += steps
        next_steps = max(1, int(steps * pause / (time.monotonic() - started + 1e-6)))
        yield steps
        steps = next_steps
