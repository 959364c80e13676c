"""Time decoding and PPLM here, and unsteered sampling in transformers, in one run.

Run as `python -m benchmarks.decoding_speed` on an idle machine. Both sides use every core, the same prompt
and float32. Times are warm medians; a sample of ours that ends early does not count.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.published import PUBLISHED_BAG
from gpt_keras_cli import load_tensorflow

PROMPT, LENGTH = "The potato", 50
DECODERS: dict[str, dict[str, Any]] = {"top-k 10": {"top_k": 10}, "top-p 0.9": {"top_p": 0.9}}


def timed(run: Callable[[int], int], repeats: int) -> tuple[float, float]:
    """The first call's seconds, then the median. `run(seed)` returns the longest sample's length."""
    seconds: list[float] = []
    for seed in itertools.count():
        started = time.perf_counter()
        if run(seed) == LENGTH or not seconds:
            seconds.append(time.perf_counter() - started)
        if len(seconds) > repeats:
            break
    return seconds[0], statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    load_tensorflow()
    import torch
    import transformers

    import decoding
    import gpt_keras

    model, peer = gpt_keras.load(args.model), transformers.AutoModelForCausalLM.from_pretrained(args.model)
    ids = torch.tensor([[model.tokenizer.start_id, *model.tokenizer.encode(PROMPT)]])

    def ours(rows: int, **options: Any) -> tuple[float, float]:
        def run(seed: int) -> int:
            samples = decoding.generate_samples(
                model, PROMPT, num_samples=rows, length=LENGTH, seed=seed, **options
            )
            return max(len(sample.token_ids) for sample in samples)

        return timed(run, args.repeats)

    def theirs(rows: int, **options: Any) -> float:
        options = {"top_k": 0, "do_sample": True, "num_return_sequences": rows} | options
        options |= {
            "min_new_tokens": LENGTH,
            "max_new_tokens": LENGTH,
            "attention_mask": torch.ones_like(ids),
        }
        return timed(lambda _: peer.generate(ids, **options).shape[1] - ids.shape[1], args.repeats)[1]

    print(
        "| unsteered | samples | ours | transformers | speed-up | our first call |\n|---|---|---|---|---|---|"
    )
    plain, peers = {}, {}
    for rows, (name, options) in itertools.product((1, 10), DECODERS.items()):
        (first, own), other = ours(rows, **options), theirs(rows, **options)
        plain[name, rows], peers[name, rows] = own, other
        print(
            f"| {name} | {rows} | {own:.2f} s | {other:.2f} s | {other / own:.2f} | {first:.0f} s |",
            flush=True,
        )

    print("\n| steered | samples | ours | in units of T | our first call |\n|---|---|---|---|---|")
    for name, options in {"published bag command": PUBLISHED_BAG, "default strength, a bag": {}}.items():
        first, own = ours(10, steer=decoding.Topic("military"), **options)
        print(f"| {name} | 10 | {own:.1f} s | {own / peers['top-k 10', 1]:.1f} | {first:.0f} s |", flush=True)
    print("\nT is transformers' time for one top-k sample.")

    print("\n| against our unsteered time | 1 sample | 10 samples |\n|---|---|---|")
    kinds: dict[str, Any] = {
        "default strength, a bag": decoding.Topic("space"),
        "default strength, a head": decoding.Classifier("sentiment", "very_positive"),
        "a learned control": decoding.Control("space"),
    }
    for name, steer in kinds.items():
        ratios = (ours(rows, steer=steer)[1] / plain["top-p 0.9", rows] for rows in (1, 10))
        print(f"| {name} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)


if __name__ == "__main__":
    main()
