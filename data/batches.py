"""Cut a corpus into rows, and serve them as batches of (inputs, targets, mask)."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from data.corpus import Corpus
from data.split import Span

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]

# Each width of batch is compiled anew, so there are few, and each must spare a good share of the work.
_MOST_WIDTHS = 4
_WIDTH_STEP = 16
_LEAST_SAVING = 0.05


@dataclass(frozen=True)
class Rows:
    """Row R predicts `lengths_R` tokens from `starts_R` on; its inputs are those tokens shifted by one."""

    corpus: Corpus
    context: int
    starts_R: np.ndarray
    lengths_R: np.ndarray
    opens_R: np.ndarray  # Whether the first input is the start token, in place of the token before.
    repeats_R: np.ndarray  # How many of its first targets the row before has too. They are not learned again.
    # A batch is padded to the first of these that fits, or to `context`.
    narrower_widths: tuple[int, ...] = ()

    def __len__(self) -> int:
        return len(self.starts_R)

    @property
    def token_count(self) -> int:
        """The tokens that the loss is taken on."""
        return int(self.learned_R.sum())

    @property
    def learned_R(self) -> np.ndarray:
        return self.corpus.learned(self.starts_R + self.repeats_R, self.starts_R + self.lengths_R)

    def thinned(self, max_tokens: int) -> "Rows":
        """Rows from all through these, evenly spaced, with about `max_tokens` tokens in all."""
        count = math.ceil(len(self) * max_tokens / self.token_count)
        if count >= len(self):
            return self
        return self.only(((np.arange(count) + 0.5) * len(self) / count).astype(np.int64))

    def only(self, kept: np.ndarray) -> "Rows":
        """The rows that these indices, or this mask, pick."""
        names = ("starts_R", "lengths_R", "opens_R", "repeats_R")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def grouped_by_length(self) -> "Rows":
        """The same rows, to be served with others of like length, in batches no wider than they need."""
        return replace(self, narrower_widths=_narrower_widths(self.lengths_R, self.context))

    def widths(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """The width of the narrowest batch that each of these rows fits."""
        return _fitting([*self.narrower_widths, self.context], self.lengths_R[indices])

    def narrowest_first(self, indices: np.ndarray) -> np.ndarray:
        """Rows of one width keep their order."""
        return indices[np.argsort(self.widths(indices), kind="stable")]

    def batch(self, indices: Sequence[int] | np.ndarray, size: int) -> Batch:
        """The rows at `indices`, padded on the right, and below to `size` rows."""
        width = self.widths(indices).max()
        ids_BT = np.zeros((size, width + 1), np.int32)
        mask_BT = np.zeros((size, width), np.float32)
        for row, index in enumerate(indices):
            start, length = self.starts_R[index], self.lengths_R[index]
            ids_BT[row, : length + 1] = self.corpus.tokens[start - 1 : start + length]
            if self.opens_R[index]:
                ids_BT[row, 0] = self.corpus.start_id
            new = np.arange(self.repeats_R[index], length)
            mask_BT[row, new] = self.corpus.learned(start + new, start + new + 1)
        return ids_BT[:, :-1], ids_BT[:, 1:], mask_BT


def cut_rows(corpus: Corpus, spans: Sequence[Span], context: int, layout: str = "packed") -> Rows:
    """Rows over `spans`: "packed" full of running text, or one of its "paragraphs" in each.

    A paragraph longer than `context` goes on in the next row, so each token is a target once. A conversation
    needs a row of its own, so a corpus that has any is laid out in paragraphs.
    """
    by_paragraph = layout == "paragraphs" or corpus.conversations > 0
    # A span's first token has nothing before it to be predicted from.
    pieces_P2 = np.array([(start + 1, end) for start, end in spans], np.int64)
    if by_paragraph:
        pieces_P2 = np.concatenate([_paragraphs_within(corpus, start, end) for start, end in pieces_P2])
    starts_P, ends_P = pieces_P2.T
    sizes_P, is_conversation_P = ends_P - starts_P, corpus.is_conversation(starts_P)
    # The rows of a long conversation overlap, so that no answer is cut off from what leads up to it.
    is_long_P = is_conversation_P & (sizes_P > context)
    overlaps_P = is_long_P * (context // 2)
    strides_P = context - overlaps_P
    counts_P = (sizes_P - overlaps_P + strides_P - 1) // strides_P  # The rows that each piece takes.
    if is_long_P.any():
        warnings.warn(
            f"{is_long_P.sum():,} of {is_conversation_P.sum():,} conversations pass the context of "
            f"{context:,} tokens, with up to {sizes_P[is_long_P].max():,}, and go on in overlapping rows",
            stacklevel=1,
        )
    if not counts_P.any():
        raise ValueError("the text is too short: it has no token to predict")
    piece_R = np.repeat(np.arange(len(counts_P)), counts_P)
    first_row_P = np.cumsum(counts_P) - counts_P
    place_R = np.arange(len(piece_R)) - first_row_P[piece_R]  # Which of its piece's rows each one is.
    starts_R = starts_P[piece_R] + place_R * strides_P[piece_R]
    lengths_R = np.minimum(ends_P[piece_R] - starts_R, context)
    opens_R = (place_R == 0) & by_paragraph & ~is_conversation_P[piece_R]
    rows = Rows(corpus, context, starts_R, lengths_R, opens_R, (place_R > 0) * overlaps_P[piece_R])
    return rows.only(rows.learned_R > 0)


def epoch_order(rows: Rows, size: int, seed: int, epoch: int) -> np.ndarray:
    """Every row's index once, in the order in which batches of `size` take them."""
    random = np.random.default_rng([seed, epoch])
    order = random.permutation(len(rows))
    if rows.narrower_widths:
        # An epoch's first rows fill the batch that the last epoch left open, and its last ones open another.
        start = -(epoch * len(rows)) % size
        whole_batches = max(0, len(rows) - start) // size
        end = start + whole_batches * size
        batches = rows.narrowest_first(order[start:end]).reshape(whole_batches, size)
        order[start:end] = random.permutation(batches).ravel()
    return order


def tokens_served(rows: Rows, size: int, seed: int, batches: int) -> int:
    """The tokens in the first so many of `shuffled_batches`."""
    epochs, rest = divmod(batches * size, len(rows))
    return epochs * rows.token_count + rows.only(epoch_order(rows, size, seed, epochs)[:rest]).token_count


def shuffled_batches(rows: Rows, size: int, seed: int, first: int = 0) -> tf.data.Dataset:
    """Endless batches, shuffled anew each epoch. Batch n is the same whichever one comes `first`."""

    @functools.lru_cache(maxsize=1)
    def order(epoch: int) -> np.ndarray:
        return epoch_order(rows, size, seed, epoch)

    def generate() -> Iterator[Batch]:
        for start in itertools.count(first * size, size):
            places = (divmod(count, len(rows)) for count in range(start, start + size))
            yield rows.batch([order(epoch)[place] for epoch, place in places], size)

    return _dataset(generate, size)


def ordered_batches(rows: Rows, size: int) -> tf.data.Dataset:
    """Each row once: in order, or the narrowest first if they are grouped by length."""
    order = rows.narrowest_first(np.arange(len(rows)))
    starts = range(0, len(rows), size)

    def generate() -> Iterator[Batch]:
        for start in starts:
            yield rows.batch(order[start : start + size], size)

    known_length = tf.data.experimental.assert_cardinality(len(starts))  # For progress bars.
    return _dataset(generate, size).apply(known_length)


def _paragraphs_within(corpus: Corpus, start: int, end: int) -> np.ndarray:
    first = np.searchsorted(corpus.paragraphs[:, 1], start, side="right")
    last = np.searchsorted(corpus.paragraphs[:, 0], end)
    return np.clip(corpus.paragraphs[first:last], start, end)


def _narrower_widths(lengths_R: np.ndarray, context: int) -> tuple[int, ...]:
    """Widths below `context`, chosen one at a time: each is the one that spares the most padding."""
    lengths, counts = np.unique(lengths_R, return_counts=True)

    def cells(widths: list[int]) -> int:
        return int(counts @ _fitting(sorted(widths), lengths))

    widths = [context]
    while len(widths) < _MOST_WIDTHS:
        choices = [[*widths, width] for width in range(_WIDTH_STEP, context, _WIDTH_STEP)]
        best = min(choices, key=cells, default=widths)
        if cells(best) > (1 - _LEAST_SAVING) * cells(widths):
            break
        widths = best
    return tuple(sorted(widths)[:-1])


def _fitting(rising_widths: list[int], lengths: np.ndarray) -> np.ndarray:
    """For each length, the first width that holds it."""
    return np.array(rising_widths)[np.searchsorted(rising_widths, lengths)]


def _dataset(generate: Callable[[], Iterator[Batch]], size: int) -> tf.data.Dataset:
    signature = tuple(tf.TensorSpec((size, None), dtype) for dtype in (tf.int32, tf.int32, tf.float32))
    options = tf.data.Options()
    # A batch takes microseconds, and a prefetching thread that runs Python can outlive the interpreter.
    options.autotune.enabled = False
    options.experimental_optimization.inject_prefetch = False
    return tf.data.Dataset.from_generator(generate, output_signature=signature).with_options(options)
