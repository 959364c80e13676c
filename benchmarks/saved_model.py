"""Time the exported SavedModel beside the library, in turn, on one batch of prompts.

Run as `python -m benchmarks.saved_model` on an idle machine.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.tables import header, row
from gpt_keras_common.commands import load_tensorflow

PROMPTS = [
    "The potato",
    "Once upon a time",
    "The lake was",
    "In summary, the report",
    "She opened the door and",
    "The year is 1910.",
    "My dog",
    "The president of the country said that",
]
LENGTH = 50


def saved_model(model_name: str, repeats: int = 5, about: str = "") -> None:
    """Print a table of one row. The first call of each side compiles, and is not timed."""
    import tensorflow as tf

    import gpt_keras
    from decoding import About, generate_samples
    from decoding.exports.saved_model import write_saved_model

    model, steer = gpt_keras.load(model_name), [About(about)] if about else []
    with tempfile.TemporaryDirectory() as folder:
        write_saved_model(model, [], Path(folder))
        served = tf.saved_model.load(folder).signatures["generate_text"]

    def library(seed: int) -> list[str]:
        return [
            sample.text for sample in generate_samples(model, PROMPTS, steer=steer, length=LENGTH, seed=seed)
        ]

    def exported(seed: int) -> list[str]:
        texts = served(prompts=PROMPTS, about=about, length=LENGTH, seed=seed)["texts"]
        return [text.decode() for text in texts.numpy()]

    seconds: dict[Callable[[int], list[str]], list[float]] = {library: [], exported: []}
    equal = 0
    for seed in range(1 + repeats):
        texts = []
        for write, times in seconds.items():
            started = time.perf_counter()
            texts.append(write(seed))
            times.append(time.perf_counter() - started)
        equal += sum(ours == theirs for ours, theirs in zip(*texts, strict=True))

    ours, theirs = (statistics.median(times[1:]) for times in seconds.values())
    work = f"{len(PROMPTS)} prompts, {LENGTH} tokens" + (f", about {about}" if about else "")
    header("model", "work", "library, s", "SavedModel, s", "ratio", "equal texts")
    row(
        model_name,
        work,
        f"{ours:.2f}",
        f"{theirs:.2f}",
        f"{theirs / ours:.2f}",
        f"{equal} of {(1 + repeats) * len(PROMPTS)}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--about", default="", help="a subject to steer both toward")
    args = parser.parse_args()
    load_tensorflow()
    saved_model(args.model, args.repeats, args.about)


if __name__ == "__main__":
    main()
