"""Perplexity with 8-bit products against float32: `python -m benchmarks.int8_perplexity --data FILE...`."""

import argparse
import math
from pathlib import Path

import numpy as np

import gpt_keras
from decoding.engine.penalties import log_softmax
from gpt_keras.backends import int8
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import Passes
from gpt_keras_common.text import read_text

_TOKENS = 512


def perplexity(model: gpt_keras.Transformer, passages: list[list[int]], passes: Passes) -> float:
    pool, log_probs = PagePool(model.config), []
    for ids in passages:
        hidden_1TD, _ = passes.read(pool, [PagedMemory()], np.array([ids[:-1]], np.int32))
        log_probs.append(log_softmax(passes.logits(hidden_1TD[0]))[np.arange(len(ids) - 1), ids[1:]])
    return math.exp(-np.concatenate(log_probs).mean())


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
        passages.append([model.tokenizer.start_id, *ids][:_TOKENS])
    exact, rounded = (perplexity(model, passages, way) for way in (Passes(model), int8.passes(model)))
    print(f"{exact:.2f} in float32, {rounded:.2f} in 8 bits ({rounded / exact - 1:+.1%})")


if __name__ == "__main__":
    main()
