"""The arithmetic of attention, apart from its weights. Axis letters are as in `shapes`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from gpt_keras import randomness
from gpt_keras.config import Config
from gpt_keras.shapes import reshape, sizes


class Past(NamedTuple):
    """One layer's memory, and which of its slots each row may see."""

    mem_k: tf.Tensor
    mem_v: tf.Tensor
    visible_BS: tf.Tensor

    def scores(self, q_BHTK: tf.Tensor) -> tf.Tensor:
        return _scores(q_BHTK, self.mem_k, tf.expand_dims(tf.expand_dims(self.visible_BS, 1), 1))

    def values(self, weights_BHTS: tf.Tensor) -> tf.Tensor:
        return weights_BHTS @ self.mem_v


class PagedPast(NamedTuple):
    """One layer's memory in pages, which rows may share (Kwon et al., arXiv 2309.06180). P is a page's slots.

    Each row reads its own pages where they lie, and no more than it has filled. No shape here depends on
    the rows' lengths, so one compiled program serves them all. It takes one new position a row.
    """

    pool_N2HPK: tf.Tensor  # Every page's keys and values, as bits: Keras would cast floats, all of them.
    pages_BM: tf.Tensor  # Each row's pages, in order.
    lengths_B: tf.Tensor

    def attend(self, q_BHGK: tf.Tensor, new_scores_BHG1: tf.Tensor, new_v_BH1K: tf.Tensor) -> tf.Tensor:
        """The softmax is taken a page at a time (Milakov and Gimelshein, arXiv 1805.02867)."""
        page_size = self.pool_N2HPK.shape[3]
        q_BHGK, new_v_BH1K = tf.cast(q_BHGK, tf.float32), tf.cast(new_v_BH1K, tf.float32)

        def read_row(row: tf.Tensor, out_BHGK: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            q_HGK, length = q_BHGK[row], self.lengths_B[row]

            def read_page(number: tf.Tensor, best: tf.Tensor, total: tf.Tensor, read: tf.Tensor) -> tuple:
                page_2HPK = tf.bitcast(tf.gather(self.pool_N2HPK, self.pages_BM[row, number]), tf.float32)
                is_filled_P = number * page_size + tf.range(page_size) < length
                scores_HGP = _scores(q_HGK, page_2HPK[0], is_filled_P)
                new_best = tf.maximum(best, tf.reduce_max(scores_HGP, -1, keepdims=True))
                weights_HGP, rescale = tf.exp(scores_HGP - new_best), tf.exp(best - new_best)
                total = total * rescale + tf.reduce_sum(weights_HGP, -1, keepdims=True)
                return number + 1, new_best, total, read * rescale + weights_HGP @ page_2HPK[1]

            own_HG1 = new_scores_BHG1[row]
            start = (0, own_HG1, tf.ones_like(own_HG1), tf.broadcast_to(new_v_BH1K[row], q_HGK.shape))
            _, _, total, read = tf.while_loop(
                lambda number, *_: number * page_size < length, read_page, start
            )
            return row + 1, tf.tensor_scatter_nd_update(out_BHGK, [[row]], [read / total])

        return tf.while_loop(lambda row, _: row < tf.size(self.lengths_B), read_row, (0, q_BHGK))[1]


class Elsewhere:
    """Stands for a past that someone else attends to. It has their result, and hears the question."""

    def __init__(self, out_BTD: tf.Tensor) -> None:
        self.out_BTD = out_BTD
        self.asked: tuple[tf.Tensor, ...] = ()


def split_heads(config: Config, qkv_BTD: tf.Tensor) -> list[tf.Tensor]:
    """The queries, keys and values, each [B, H, T, K]."""
    rows, steps = sizes(qkv_BTD)[:2]
    heads = [config.heads, config.memory_heads, config.memory_heads]
    qkv_BTHK = reshape(qkv_BTD, [rows, steps, sum(heads), config.key_width])
    return [tf.transpose(x_BTHK, [0, 2, 1, 3]) for x_BTHK in tf.split(qkv_BTHK, heads, 2)]


def attend(
    config: Config,
    q_BHTK: tf.Tensor,
    k_BHTK: tf.Tensor,
    v_BHTK: tf.Tensor,
    pasts: Sequence[Any],
    padding_mask: tf.Tensor | None,
    dropout_key: tf.Tensor | None,
) -> tf.Tensor:
    """What each position reads from the memory, and from the new positions up to itself."""
    if pasts and isinstance(pasts[0], Elsewhere):
        pasts[0].asked = q_BHTK, k_BHTK, v_BHTK
        return pasts[0].out_BTD
    rows, _, steps, width = sizes(q_BHTK)
    # Query heads that share a key head (arXiv 2305.13245) are laid end to end, as if they were more steps.
    # So the memory is read once for the whole group. In GPT a group is one head, and this changes nothing.
    group = config.heads // config.memory_heads
    q_BHTK = tf.reshape(q_BHTK, [rows, config.memory_heads, group * steps, width]) * width**-0.5

    def weigh(scores: tf.Tensor) -> tf.Tensor:
        weights = tf.cast(tf.nn.softmax(scores), v_BHTK.dtype)
        return randomness.dropout(weights, config.dropout, dropout_key, 0)

    visible_BHTT = tf.tile(tf.range(steps), [group])[:, None] >= tf.range(steps)
    if padding_mask is not None:
        visible_BHTT &= tf.cast(padding_mask, tf.bool)[:, None, None]
    scores = _scores(q_BHTK, k_BHTK, visible_BHTT)
    if pasts and isinstance(pasts[0], PagedPast):
        out_BHTK = tf.cast(pasts[0].attend(q_BHTK, scores, v_BHTK), v_BHTK.dtype)
    elif pasts:
        weights = weigh(tf.concat([scores, _scores_of_pasts(q_BHTK, pasts)], -1))
        on_new, on_past = tf.split(weights, [steps, -1], -1)
        out_BHTK = on_new @ v_BHTK + _values_of_pasts(on_past, pasts)
    else:
        out_BHTK = weigh(scores) @ v_BHTK

    out_BHTK = tf.reshape(out_BHTK, [rows, config.heads, steps, width])
    return tf.reshape(tf.transpose(out_BHTK, [0, 2, 1, 3]), [rows, steps, config.attention_width])


def _scores_of_pasts(q_BHTK: tf.Tensor, pasts: Sequence[Past]) -> tf.Tensor:
    """Each past is scored by its own share of the rows."""
    shares = zip(tf.split(q_BHTK, len(pasts)), pasts, strict=True)
    return tf.concat([past.scores(q) for q, past in shares], 0)


def _values_of_pasts(weights_BHTS: tf.Tensor, pasts: Sequence[Past]) -> tf.Tensor:
    shares = zip(tf.split(weights_BHTS, len(pasts)), pasts, strict=True)
    return tf.concat([past.values(weights) for weights, past in shares], 0)


def _scores(q_BHTK: tf.Tensor, k_BHSK: tf.Tensor, visible_BHTS: tf.Tensor) -> tf.Tensor:
    scores_BHTS = tf.matmul(q_BHTK, k_BHSK, transpose_b=True)
    # A finite floor, so that a fully padded row does not become NaN.
    return tf.where(visible_BHTS, tf.cast(scores_BHTS, tf.float32), tf.float32.min)
