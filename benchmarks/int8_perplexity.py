"""Perplexity with 8-bit products against float32: `python -m benchmarks.int8_perplexity --data FILE...`."""

import argparse
import math
from pathlib import Path

import tensorflow as tf

import gpt_keras
from gpt_keras.backends import int8
from gpt_keras.backends.active import using
from gpt_keras.backends.xla import EXACT, Backend
from gpt_keras_common.text import read_text

_TOKENS = 512


def perplexity(model: gpt_keras.Transformer, passages: list[tf.Tensor], backend: Backend) -> float:
    losses = []
    with using(backend):
        for ids in passages:
            hidden, _ = backend.forward(model, ids[:, :-1], [])
            losses.append(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], model.logits(hidden)))
    return math.exp(tf.reduce_mean(tf.concat(losses, axis=1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="a passage is taken from each")
    args = parser.parse_args()
    model = gpt_keras.load(args.model)
    passages = []
    for path in args.data:
        words = read_text(path, 2**26).split()
        ids = model.tokenizer.encode(" ".join(words[len(words) // 2 :][:_TOKENS]))
        passages.append(tf.constant([[model.tokenizer.start_id, *ids][:_TOKENS]]))
    exact, rounded = (perplexity(model, passages, way) for way in (EXACT, int8.backend(model)))
    print(f"{exact:.2f} in float32, {rounded:.2f} in 8 bits ({rounded / exact - 1:+.1%})")


if __name__ == "__main__":
    main()
