"""The `story` protocol: a search by sentences beside one pushed sample and unsteered text.

`python -m benchmarks.stories --out DIR` writes and measures, and goes on where it was stopped. It leaves
`pairs.txt`, in shuffled order. Put an A or a B for each pair in `verdicts.txt`, and run it again.
"""

import argparse
import random
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpt_keras
from benchmarks.steering_quality import kept
from decoding import About, generate_text
from decoding.evaluation import report
from decoding.evaluation.intervals import wilson
from decoding.evaluation.measures import Judged, measure
from decoding.evaluation.protocol import STORY
from decoding.evaluation.stories import STORIES, Story, keeps_people, repeats_itself

SHARED: dict[str, Any] = {"length": 80, "temperature": 0.8, "min_p": 0.02, "whole_sentences": True, "seed": 1}
METHODS: dict[str, dict[str, Any]] = {"unsteered": {"strength": 0}, "pushed": {}, "search 8": {"search": 8}}


def write(model: gpt_keras.Transformer, story: Story, options: dict[str, Any]) -> dict[str, Any]:
    started = time.monotonic()
    text = generate_text(model, story.opening, steer=About(story.subject), **SHARED, **options)
    return {"text": text, "seconds": time.monotonic() - started}


def row(name: str, written: Sequence[dict[str, Any]]) -> report.Row:
    judged = [Judged(s.opening, w["text"], (s.subject,), None) for s, w in zip(STORIES, written, strict=True)]
    measures = measure(judged, STORY)
    for column, check in (("keeps people", keeps_people), ("repeats five words", repeats_itself)):
        measures[column] = wilson(np.array([check(each.prompt, each.text) for each in judged]))
    return report.Row(name, len(written), sum(each["seconds"] for each in written), measures)


def blind_pairs(searched: Sequence[str], pushed: Sequence[str]) -> tuple[str, list[str]]:
    """The pairs as a reader sees them, and the letter of the searched text in each."""
    shuffler, pages, letters = random.Random(0), [], []
    for number, (story, *texts) in enumerate(zip(STORIES, searched, pushed, strict=True), 1):
        letters.append(shuffler.choice("AB"))
        first, second = texts if letters[-1] == "A" else texts[::-1]
        pages.append(f"{number}. {story.opening} [Turn to: {story.subject}]\nA: {first!r}\nB: {second!r}\n")
    return "\n".join(pages), letters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--quantize", choices=("int8",))
    args = parser.parse_args()
    model, written = gpt_keras.load(args.model), {}
    for name, options in METHODS.items():
        write_one = partial(write, model, options=options | {"quantize": args.quantize})
        written[name] = [
            kept(args.out / f"{name} {n}.json", partial(write_one, s)) for n, s in enumerate(STORIES)
        ]
    pairs, letters = blind_pairs(
        *([each["text"] for each in written[name]] for name in ("search 8", "pushed"))
    )
    (args.out / "pairs.txt").write_text(pairs)
    if (verdicts := args.out / "verdicts.txt").exists():
        wins = np.array([a == b for a, b in zip(verdicts.read_text().split(), letters, strict=True)])
        print(f"The search is preferred in {wins.sum()} of {len(wins)} pairs.")
    print(report.table([row(name, texts) for name, texts in written.items()]))


if __name__ == "__main__":
    main()
