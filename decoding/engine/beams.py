"""Beam search: the continuations with the highest mean log-probability a token."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from decoding.engine import filters
from decoding.engine.arguments import Numbers
from decoding.engine.programs import compiled
from decoding.engine.state import Plan, State, Steering, read_texts, slots_for
from decoding.samples import Draft
from decoding.settings import Settings
from decoding.steering.view import View
from gpt_keras import Transformer
from gpt_keras.backends.xla import Backend


def search(
    model: Transformer, backend: Backend, settings: Settings, root: Draft, tick: Callable[[int], object]
) -> list[Draft]:
    """The finished drafts, best first."""
    width, context = settings.beams, model.config.context
    slots = slots_for(len(root.prompt_ids) + settings.length, context)
    program, numbers = compiled(_expand, model, backend=backend), Numbers.of(settings)
    beams, totals = [root] * width, np.array([0.0] + [-np.inf] * (width - 1))
    finished: list[tuple[float, Draft]] = []
    state, parents = None, list(range(width))

    for steps in range(1, settings.length + 1):
        if state is None or state.memory.lengths[0] == context:
            state = read_texts(model, backend, Plan(), [beam.all_ids for beam in beams], slots)
            parents, newest = list(range(width)), tf.gather(state.tokens, state.memory.lengths, batch_dims=1)
        else:
            newest = tf.constant([beam.token_ids[-1] for beam in beams])
        state, *best = program(state, numbers, tf.constant(parents), newest)
        scores_BN, tokens_BN, log_probs_BN = (x.numpy() for x in best)
        scores_BN = scores_BN + totals[:, None]

        kept: list[tuple[int, float, Draft]] = []
        for rank, flat in enumerate(np.argsort(-scores_BN, axis=None, kind="stable")):
            at = divmod(int(flat), scores_BN.shape[1])
            if len(kept) == width or scores_BN[at] == -np.inf or (rank >= width and steps == settings.length):
                break
            child = beams[at[0]].branch()
            child.add(int(tokens_BN[at]), float(log_probs_BN[at]))
            if not child.finish_reason:
                kept.append((at[0], scores_BN[at], child))
            elif rank < width:
                finished.append((scores_BN[at] / steps, child))
        finished = sorted(finished, key=lambda entry: -entry[0])[:width]
        tick(1)
        if not kept or (len(finished) == width and finished[-1][0] >= kept[0][1] / steps):
            break
        kept += [(kept[0][0], -np.inf, kept[0][2])] * (width - len(kept))
        parents, totals, beams = [k[0] for k in kept], np.array([k[1] for k in kept]), [k[2] for k in kept]
    if not finished:
        raise ValueError("the model's logits are not finite; its weights are broken")
    return [draft for _, draft in finished]


def _expand(
    model: Transformer,
    state: State,
    numbers: Numbers,
    parents_B: tf.Tensor,
    newest_B: tf.Tensor,
) -> tuple[State, tf.Tensor, tf.Tensor, tf.Tensor]:
    """Give each beam its parent's memory and its own newest token; return its best next tokens."""
    state = tf.nest.map_structure(lambda x: tf.gather(x, parents_B), state)
    last_B = state.memory.lengths
    at_last_BS = tf.range(state.tokens.shape[1]) == last_B[:, None]
    state = state._replace(tokens=tf.where(at_last_BS, newest_B[:, None], state.tokens))
    clean = View(model, Plan(), state, Steering(), numbers).clean
    log_probs_BV = tf.nn.log_softmax(clean.logits)
    scores_BV = filters.discourage_repeats(log_probs_BV, state.tokens, last_B, numbers)
    # Twice the width, so that enough go on even if the best all finish.
    scores_BN, tokens_BN = tf.math.top_k(scores_BV, min(2 * parents_B.shape[0], model.config.vocab_size))
    state = state._replace(memory=state.memory.append(clean.new))
    return state, scores_BN, tokens_BN, tf.gather(log_probs_BV, tokens_BN, batch_dims=1)
