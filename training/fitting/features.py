"""The frozen model's mean hidden state for each of many texts, computed once and cached."""

import hashlib
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from gpt_keras import Transformer, identity
from gpt_keras_common.cache import cache_dir
from gpt_keras_common.files import atomic_write

_BATCH_TOKENS = 1024


def mean_hidden(model: Transformer, texts: Sequence[Sequence[int]]) -> np.ndarray:
    """One row for each list of token ids, which is read after the start token."""
    key = hashlib.sha256(repr((identity.digest(model), texts)).encode())
    path = cache_dir() / "hidden" / f"{key.hexdigest()[:32]}.npy"
    if path.exists():
        return np.load(path)

    run = tf.function(
        lambda ids_BT: tf.reduce_mean(model.hidden_states(ids_BT), 1),
        input_signature=[tf.TensorSpec([None, None], tf.int32)],
        autograph=False,
    )
    features_ND = np.empty((len(texts), model.config.width), np.float32)
    order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
    with tqdm(total=sum(map(len, texts)), desc="hidden states", unit="token", disable=None) as bar:
        # Texts of one length share a batch, so there is no padding to mask or to pay for.
        for length, group in itertools.groupby(order, key=lambda i: len(texts[i])):
            while rows := list(itertools.islice(group, max(1, _BATCH_TOKENS // (length + 1)))):
                features_ND[rows] = run(
                    np.array([[model.tokenizer.start_id, *texts[i]] for i in rows], np.int32)
                )
                bar.update(length * len(rows))
    with atomic_write(path) as partial:
        np.save(partial, features_ND)
    return features_ND
