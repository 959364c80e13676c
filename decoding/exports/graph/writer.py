"""The loop of a saved graph. It does for a batch what `engine.row` and `engine.step` do for plain sampling.

One graph serves every call. It knows each goal that a call can have, and works only for those that are on.
Axis letters: B texts, G guides, K readings of a text, U those of G or K that are in use, R memory rows.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from decoding.engine import filters
from decoding.engine.job import Job
from decoding.engine.openings import open_all, tokens_to_read
from decoding.engine.penalties import NOT_FINITE
from decoding.engine.row import newest_kept
from decoding.exports.graph import descriptions
from decoding.exports.graph.checks import checked
from decoding.exports.graph.descriptions import Described
from decoding.exports.graph.functions import shaped_like, shared, specs
from decoding.exports.graph.memories import Memories, padded
from decoding.exports.graph.rows import ROWS, Rows, take
from decoding.steering import attribute, entries, guide
from decoding.steering.descriptions import preface_size
from decoding.steering.losses import Loss, Text
from gpt_keras.backends import passes, xla
from gpt_keras.backends.active import using


class Options(NamedTuple):
    """The settings that a call chooses. Each is one number."""

    seed: tf.Tensor
    length: tf.Tensor
    top_k: tf.Tensor
    top_p: tf.Tensor
    temperature: tf.Tensor
    strength: tf.Tensor


class Request(NamedTuple):
    openings: Rows  # The start token comes first.
    first_allowed_BV: tf.Tensor  # Which tokens may be a text's first.
    options: Options
    described: tuple[Described, Described]  # The call's `about` and `tone`.


class Written(NamedTuple):
    new: Rows  # Without any end token.
    left_out_B: tf.Tensor  # How many tokens after the start token did not fit in the context.


class _Progress(NamedTuple):
    texts: Rows  # The openings, and the new tokens.
    start_B: tf.Tensor  # After the start token, the first place that is in view.
    count: tf.Tensor  # Steps so far.
    is_writing_B: tf.Tensor
    memories: Memories  # All the texts' clean rows, and then those of each further reading.
    states: list[guide.State]
    pushes_BM: tf.Tensor  # Of the newest tokens, newest first.


def writer(job: Job) -> Callable[[Request], Written]:
    """The job's goals are built in."""
    options = Options._make(tf.TensorSpec([], kind) for kind in ["uint32", *["int32"] * 2, *["float32"] * 3])
    allowed = tf.TensorSpec([None, job.model.config.vocab_size], tf.bool)
    request = Request(ROWS, allowed, options, specs((descriptions.nothing(job.exact_model),) * 2))
    return shared(lambda request: _Loop(job, request).run(), request)


class _Loop:
    def __init__(self, job: Job, request: Request) -> None:
        self._job, self._model, self._request, self._options = job, job.exact_model, request, request.options
        self._rows = tf.size(request.openings.sizes)

        self._guides = [*job.guides, *descriptions.guides(self._model)]
        self._tables = [own.tables for own in job.guides]
        for own, described in zip(self._guides[len(job.guides) :], request.described, strict=True):
            self._tables.append(described.tables(own))
        is_given_G = tf.stack([True] * len(job.guides) + [one.is_given for one in request.described])
        self._is_on_G = is_given_G & (request.options.strength > 0)
        counts = [own.readings for own in self._guides]
        self._first_readings = list(itertools.accumulate(counts, initial=1))[:-1]
        self._is_used_K = tf.concat([[True], tf.repeat(self._is_on_G, counts)], 0)
        self._heads = take(self._all_heads(), tf.where(self._is_used_K)[:, 0])

        # The library's rules for a long text take Python's numbers, so they are tabled for both windows.
        context = job.model.config.context
        windows = [context, context - preface_size(job.model)]
        has_prefaces_G = [bool(own.prefaces) for own in self._guides]
        which = tf.cast(tf.reduce_any(self._is_on_G & has_prefaces_G), tf.int32)
        self._window, self._newest_kept = tf.unstack(
            tf.gather([[size, newest_kept(size)] for size in windows], which)
        )
        read = [[tokens_to_read(size + 1, size, length) for length in range(context + 1)] for size in windows]
        self._read_if_long = tf.constant(read)[which, tf.minimum(request.options.length, context)]

    def run(self) -> Written:
        whole, length, rows = self._request.openings, self._options.length, self._rows
        left_out_B = tf.where(whole.sizes > self._window, whole.sizes - tf.maximum(self._read_if_long, 2), 0)
        openings = whole.since(1 + left_out_B).after(self._model.tokenizer.start_id)
        key_B = openings.each(lambda ids: filters.row_key(self._options.seed, 0, ids), tf.uint32)

        tokens = tf.reduce_max(self._heads.sizes) + tf.reduce_max(openings.sizes) + length - 2
        first = _Progress(
            texts=openings,
            start_B=tf.ones([rows], tf.int32),
            count=tf.constant(0),
            is_writing_B=tf.ones([rows], tf.bool),
            memories=Memories.empty(self._model, tf.size(self._heads.sizes) * rows, tokens),
            states=list(map(self._first_state, self._guides)),
            pushes_BM=tf.zeros([rows, entries.RECENT]),
        )
        (last,) = tf.while_loop(
            lambda now: (now.count < length) & tf.reduce_any(now.is_writing_B),
            lambda now: [shaped_like(self._step(self._shifted(self._read(now)), key_B), first)],
            [first],
            parallel_iterations=1,
        )
        return Written(last.texts.since(openings.sizes), left_out_B)

    def _first_state(self, own: guide.Guide) -> guide.State:
        state, bag = own.start(self._model.config.width, []), own.tables.entries
        state = take(state, tf.zeros([self._rows], tf.int32))
        if not bag:
            return state
        is_written_BN = self._request.openings.each(lambda ids: entries.written_in(bag, ids[1:]), tf.bool)
        return state._replace(is_written_BN=is_written_BN)

    def _all_heads(self) -> Rows:
        """What each reading has before the text: the start token, and a description's sentence."""
        start, built_in = [self._model.tokenizer.start_id], iter(open_all(self._job, [""])[0].heads)
        own = [next(built_in) if g.prefaces else start for g in self._job.guides for _ in range(g.readings)]
        width = 1 + preface_size(self._model)
        heads = Rows.of(tf.ragged.constant([start, *own])).with_width(width)
        called = (described.heads for described in self._request.described)
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), heads, *called)

    def _for_each_reading(self, x_B: tf.Tensor) -> tf.Tensor:
        return tf.gather(x_B, tf.tile(tf.range(self._rows), [tf.size(self._heads.sizes)]))

    def _read(self, now: _Progress) -> _Progress:
        """Slide the windows that are full, and bring every memory up to its text's newest token."""
        is_full_B = 1 + now.texts.sizes - now.start_B > self._window
        now = now._replace(start_B=tf.where(is_full_B, now.texts.sizes - self._newest_kept, now.start_B))
        memories = now.memories.emptied(self._for_each_reading(is_full_B))
        return now._replace(memories=memories.with_read(self._model, self._in_view(now)))

    def _in_view(self, now: _Progress) -> Rows:
        """What each row of the memory reads."""
        heads = take(self._heads, tf.repeat(tf.range(tf.size(self._heads.sizes)), self._rows))
        return heads.extended(tf.nest.map_structure(self._for_each_reading, now.texts.since(now.start_B)))

    def _shifted(self, now: _Progress) -> _Progress:
        """After each attribute's gradient step, if one is due."""
        states = list(now.states)
        for number, own in enumerate(self._guides):
            if own.loss:
                states[number] = states[number]._replace(shifts_BLD=self._shifts(now, number, own.loss))
        return now._replace(states=states)

    def _shifts(self, now: _Progress, number: int, loss: Loss) -> tf.Tensor:
        model, rows, shifts_BLD = self._model, self._rows, now.states[number].shifts_BLD

        def descend() -> tf.Tensor:
            # Attributes are built in, so when one is on, all the readings before it are in use.
            first = self._first_readings[number] * rows
            memory = tf.nest.map_structure(lambda x: x[first : first + rows], now.memories.memory)
            in_view = now.texts.since(now.start_B).after(model.tokenizer.start_id)
            text = Text(in_view.ids, in_view.sizes - 1, now.memories.hidden_sum_RD[:rows])
            return attribute.descend(
                model, loss, 0, text, memory, shifts_BLD, self._guides[number].loss_inputs
            )

        return tf.cond(self._is_on_G[number] & attribute.step_is_due(now.count), descend, lambda: shifts_BLD)

    def _step(self, now: _Progress, key_B: tf.Tensor) -> _Progress:
        """One more token for each text. One that has ended is run with the others, and keeps nothing."""
        model, rows = self._model, self._rows
        pairs = zip(self._guides, now.states, strict=True)
        shifts = [state.shifts_BLD for own, state in pairs for _ in range(own.readings)]
        shifts_RLD = _in_use([tf.zeros_like(shifts[0]), *shifts], self._is_used_K)
        ids_R1 = padded(self._in_view(now).last())[:, None]
        hidden_R1D, new = passes.forward(model, ids_R1, now.memories.memory, shifts_RLD)
        states, logits_NV = self._compared(now, hidden_R1D[:, 0])

        token_B, push_B, evidence_BG = tf.map_fn(
            lambda row: self._choose(now, row, logits_NV, key_B[row]),
            tf.range(rows),
            fn_output_signature=(tf.int32, tf.float32, tf.TensorSpec([len(self._guides)])),
        )
        is_kept_B = now.is_writing_B & tf.reduce_all(token_B[:, None] != list(model.tokenizer.end_ids), -1)
        texts = now.texts.extended(Rows(token_B[:, None], tf.cast(is_kept_B, tf.int32)))
        after_token = functools.partial(guide.after_token, recent_BM=texts.newest_first(entries.RECENT))
        return now._replace(
            texts=texts,
            count=now.count + 1,
            is_writing_B=is_kept_B,
            memories=now.memories.with_step(hidden_R1D, new, self._for_each_reading(is_kept_B)),
            states=list(map(after_token, self._tables, states, tf.unstack(evidence_BG, axis=1))),
            pushes_BM=tf.concat([push_B[:, None], now.pushes_BM[:, :-1]], 1),
        )

    def _compared(self, now: _Progress, hidden_RD: tf.Tensor) -> tuple[list[guide.State], tf.Tensor]:
        """The guides' states, and from one product the clean logits and then those of each that is on."""
        # A reading that is not in use takes another's hidden states, and nothing comes of them.
        first_rows_K = (tf.cumsum(tf.cast(self._is_used_K, tf.int32)) - 1) * self._rows
        hidden_KBD = tf.gather(hidden_RD, first_rows_K[:, None] + tf.range(self._rows))
        states, wanted = [], [hidden_KBD[0]]
        for own, state, first in zip(self._guides, now.states, self._first_readings, strict=True):
            readings = [hidden_KBD[first + number] for number in range(own.readings)]
            state, compared_BD = guide.compare(state, wanted[0], readings)
            states.append(state)
            wanted.append(compared_BD)
        with using(xla.FEW):
            return states, self._model.logits(_in_use(wanted, tf.concat([[True], self._is_on_G], 0)))

    def _choose(
        self, now: _Progress, row: tf.Tensor, logits_NV: tf.Tensor, key: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """A text's token, its push, and its evidence for each guide."""
        clean_1V = steered_1V = logits_NV[row][None]
        places_G, evidence = tf.cumsum(tf.cast(self._is_on_G, tf.int32)) * self._rows + row, []
        context, nothing_1V = self._context(now, row, clean_1V), tf.zeros_like(clean_1V)
        for number, (tables, state) in enumerate(zip(self._tables, now.states, strict=True)):
            given = tables, take(state, row[None]), logits_NV[places_G[number]][None], context
            push_1V, evidence_1V = tf.cond(
                self._is_on_G[number], lambda given=given: guide.steer(*given), lambda: (nothing_1V,) * 2
            )
            steered_1V += push_1V
            evidence.append(evidence_1V)

        steered_1V = checked(steered_1V, tf.math.is_finite(tf.reduce_sum(steered_1V)), NOT_FINITE)
        allowed_V = (self._request.first_allowed_BV[row] | (now.count > 0)) & self._job.drawable_V
        chosen = {name: getattr(self._options, name) for name in ("temperature", "top_k", "top_p")}
        sampling = self._job.sampling._replace(**chosen)
        allowed_1V = tf.ensure_shape(tf.where(allowed_V, steered_1V, -float("inf")), clean_1V.shape)
        token = filters.draw(allowed_1V, key[None], now.count[None], sampling)[0]
        push = tf.nn.log_softmax(steered_1V)[0, token] - tf.nn.log_softmax(clean_1V)[0, token]
        return token, push, tf.stack([evidence_1V[0, token] for evidence_1V in evidence])

    def _context(self, now: _Progress, row: tf.Tensor, logits_1V: tf.Tensor) -> guide.Context:
        ids = now.texts.ids[row, now.start_B[row] : now.texts.sizes[row]]
        return guide.Context(
            logits_BV=logits_1V,
            in_window_BV=tf.math.unsorted_segment_sum(tf.ones_like(ids), ids, logits_1V.shape[1])[None] > 0,
            recent_BM=now.texts.newest_first(entries.RECENT)[row][None],
            recent_pushes_BM=now.pushes_BM[row][None],
            strength_B=self._options.strength[None],
        )


def _in_use(parts: list[tf.Tensor], is_used: tf.Tensor) -> tf.Tensor:
    """The rows of the parts that are in use, one after another, and padded."""
    used_UB = tf.gather(tf.stack(parts), tf.where(is_used)[:, 0])
    return padded(tf.reshape(used_UB, [-1, *parts[0].shape[1:]]))
