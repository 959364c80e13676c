"""Beam search: the continuations with the highest mean log-probability a token."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from decoding.engine import filters, reading
from decoding.engine.draft import Draft, Token
from decoding.engine.host_loop import NOT_FINITE, drawable_tokens
from decoding.engine.method import Plan
from decoding.engine.programs import compiled
from decoding.engine.row_settings import RowSettings, stack_rows
from decoding.engine.state import Text
from decoding.engine.view import View
from decoding.guarantees.rules import Rules
from gpt_keras import Transformer

_SPARE_CANDIDATES = 256  # For each beam, where guarantees may rule out its best next tokens.


class _Beam(NamedTuple):
    draft: Draft
    total: float  # Its summed log-probability.
    parent: int  # The row whose memory it goes on from.

    @property
    def mean(self) -> float:
        return self.total / len(self.draft)


class _Candidates(NamedTuple):
    """Each beam's best next tokens: [B, N]."""

    scores: tf.Tensor  # Log-probabilities, after the penalties for repeats.
    tokens: tf.Tensor
    log_probs: tf.Tensor


def search(model: Transformer, plan: Plan, root: Draft, tick: Callable[[int], object]) -> list[Draft]:
    """The finished drafts, best first."""
    settings, width = root.settings, root.settings.beams
    slots = reading.slots_for(model, plan, len(root.opening.ids) + settings.length)
    # Twice the width, so that enough go on even if the best all finish.
    count = 2 * width + (_SPARE_CANDIDATES if settings.bans or settings.min_length else 0)
    program = compiled(_expand, model, min(count, model.config.vocab_size), backend=plan.backend)
    row_settings = stack_rows([RowSettings.of(settings)] * width)
    live = [_Beam(root, 0.0, 0)]
    finished: list[_Beam] = []
    text = None

    while live:
        # The batch keeps its shape: copies of the best beam fill it, and their candidates are not read.
        rows = live + live[:1] * (width - len(live))
        if text is None or not reading.room(text, reading.window_size(model, plan))[0]:
            texts = [reading.ids_in_window(model, plan, beam.draft) for beam in rows]
            text = reading.read_texts(model, plan, (), texts, [0] * width, slots).text
            parents_B = tf.range(width)
        else:
            parents_B = tf.constant([beam.parent for beam in rows])
        newest_B = tf.constant([beam.draft.all_ids[-1] for beam in rows])
        allowed_BV = tf.constant(
            np.stack([Rules(beam.draft).allowed(drawable_tokens(model)) for beam in rows])
        )
        text, candidates = program(text, row_settings, allowed_BV, parents_B, newest_B)

        live, ended = _children(live, tf.nest.map_structure(lambda tensor: tensor.numpy(), candidates), width)
        finished = sorted(finished + ended, key=lambda beam: -beam.mean)[:width]
        tick(1)
        if live and len(finished) == width and finished[-1].mean >= live[0].mean:
            break
    if not finished:
        raise ValueError("no beam could keep to the bans and the minimum length; try more beams, or sample")
    return [beam.draft for beam in finished]


def _children(beams: list[_Beam], candidates: _Candidates, width: int) -> tuple[list[_Beam], list[_Beam]]:
    """The best `width` that go on, best first, and those among the best `width` of all that have finished."""
    if np.isnan(candidates.log_probs).any():
        raise ValueError(NOT_FINITE)
    totals_BN = candidates.scores[: len(beams)] + np.array([[beam.total] for beam in beams])
    is_last_step = len(beams[0].draft) + 1 == beams[0].draft.settings.length
    live: list[_Beam] = []
    ended: list[_Beam] = []
    rank = in_doubt = 0
    for flat_index in np.argsort(-totals_BN, axis=None, kind="stable"):
        parent, column = divmod(int(flat_index), totals_BN.shape[1])
        if len(live) == width or totals_BN[parent, column] == -math.inf or (is_last_step and rank >= width):
            break
        child = beams[parent].draft.branch()
        child.add(Token(int(candidates.tokens[parent, column]), float(candidates.log_probs[parent, column])))
        referee = Rules(child)
        if referee.objects():
            continue
        if not child.finish_reason and referee.firm_tokens() < len(child):
            # It ends in a banned word, and will most likely die. Such beams must not crowd out the rest.
            in_doubt += 1
            if in_doubt > width // 2:
                continue
        if not child.finish_reason:
            live.append(_Beam(child, totals_BN[parent, column], parent))
        elif rank < width:
            ended.append(_Beam(child, totals_BN[parent, column], parent))
        rank += 1
    return live, ended


def _expand(
    model: Transformer,
    count: int,
    text: Text,
    settings: RowSettings,
    allowed_BV: tf.Tensor,
    parents_B: tf.Tensor,
    newest_B: tf.Tensor,
) -> tuple[Text, _Candidates]:
    """Give each beam its parent's memory and its own newest token, and find its best `count` next tokens."""
    text = tf.nest.map_structure(lambda tensor: tf.gather(tensor, parents_B), text)
    last_B = text.memory.lengths
    is_last_BS = tf.range(text.slots + 1) == last_B[:, None]
    text = text._replace(tokens=tf.where(is_last_BS, newest_B[:, None], text.tokens))

    (clean,) = View.of(model, text, settings, tf.ones_like(parents_B, tf.bool)).run([text.memory])
    log_probs_BV = tf.nn.log_softmax(clean.logits)
    scores_BV = filters.restrict(log_probs_BV, allowed_BV, text.tokens, last_B, settings)
    scores_BN, tokens_BN = tf.math.top_k(scores_BV, count)
    candidates = _Candidates(scores_BN, tokens_BN, tf.gather(log_probs_BV, tokens_BN, batch_dims=1))
    return text._replace(memory=text.memory.append(clean.entry)), candidates
