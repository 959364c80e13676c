"""The frozen model's mean hidden state for each of many texts, computed once and cached."""

import functools
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from gpt_keras import Transformer, identity
from gpt_keras_common.cache import cached
from gpt_keras_common.files import atomic_write

_BATCH_TOKENS = 1024
_KEY_LENGTH = 32


def mean_hidden(model: Transformer, texts: Sequence[Sequence[int]]) -> np.ndarray:
    """One row for each list of token ids, which is read after the start token."""
    key = hashlib.sha256(repr((identity.digest(model), texts)).encode()).hexdigest()[:_KEY_LENGTH]
    compute = functools.cache(lambda: _compute(model, texts))

    def write(path: Path) -> None:
        with atomic_write(path) as partial:
            np.save(partial, compute())

    return cached("hidden", f"{key}.npy", np.load, write, instead=compute)


def _compute(model: Transformer, texts: Sequence[Sequence[int]]) -> np.ndarray:
    run = tf.function(
        lambda ids_BT: tf.reduce_mean(model.hidden_states(ids_BT), 1),
        input_signature=[tf.TensorSpec([None, None], tf.int32)],
        autograph=False,
    )
    features_ND = np.empty((len(texts), model.config.width), np.float32)
    with tqdm(total=sum(map(len, texts)), desc="hidden states", unit="token", disable=None) as bar:
        for rows in _batches(texts):
            ids_BT = np.array([[model.tokenizer.start_id, *texts[row]] for row in rows], np.int32)
            features_ND[rows] = run(ids_BT)
            bar.update(ids_BT[:, 1:].size)
    return features_ND


def _batches(texts: Sequence[Sequence[int]]) -> Iterator[list[int]]:
    """Row numbers. Texts of one length share a batch, so there is no padding to mask or to pay for."""
    rows_by_length = defaultdict(list)
    for row, text in enumerate(texts):
        rows_by_length[len(text)].append(row)
    for length, rows in sorted(rows_by_length.items()):
        batch_size = max(1, _BATCH_TOKENS // (length + 1))
        for first in range(0, len(rows), batch_size):
            yield rows[first : first + batch_size]
