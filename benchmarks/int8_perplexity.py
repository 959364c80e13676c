"""Perplexity with 8-bit products against float32: `python -m benchmarks.int8_perplexity --data FILE...`."""

import argparse
import math
from pathlib import Path

import tensorflow as tf

import gpt_keras
from decoding.compiled import compiled
from gpt_keras import int8
from gpt_keras.text import read_text

_TOKENS = 512


def loss(model: gpt_keras.Transformer, ids_1T: tf.Tensor, rounded: int8.Matrices) -> tf.Tensor:
    with int8.using(model, rounded):
        logits_1TV = model.logits(model.hidden_states(ids_1T[:, :-1]))
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids_1T[:, 1:], logits_1TV))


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
    exact, rounded = (
        math.exp(sum(compiled(loss, model)(ids, matrices) for ids in passages) / len(passages))
        for matrices in ((), int8.matrices(model, both_ways=False))
    )
    print(f"{exact:.2f} in float32, {rounded:.2f} in 8 bits ({rounded / exact - 1:+.1%})")


if __name__ == "__main__":
    main()
