"""The `story` protocol: a search by sentences beside one pushed sample and unsteered text.

`python -m benchmarks.stories --out DIR` writes and measures, and goes on where it was stopped. It leaves
`pairs.txt`, in shuffled order. Put an A or a B for each pair in `verdicts.txt`, and run it again.
"""

import argparse
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpt_keras
from benchmarks import blind
from benchmarks.steering_quality import kept
from decoding import About, generate_text
from decoding.evaluation import report
from decoding.evaluation.intervals import wilson
from decoding.evaluation.measures import Judged, measure
from decoding.evaluation.protocol import STORY
from decoding.evaluation.stories import STORIES, Story, keeps_people, repeats_itself
from gpt_keras.quantized_model import BITS, Model

SHARED: dict[str, Any] = {"length": 80, "temperature": 0.8, "min_p": 0.02, "whole_sentences": True, "seed": 1}
METHODS: dict[str, dict[str, Any]] = {"unsteered": {"strength": 0}, "pushed": {}, "search 8": {"search": 8}}
QUESTION = (
    "Which would a writer keep? It should make sense, keep the people and place, and turn to the subject."
)


def write(model: Model, story: Story, options: dict[str, Any]) -> dict[str, Any]:
    started = time.monotonic()
    text = generate_text(model, story.opening, steer=About(story.subject), **SHARED, **options)
    return {"text": text, "seconds": time.monotonic() - started}


def row(name: str, written: Sequence[dict[str, Any]]) -> report.Row:
    judged = [Judged(s.opening, w["text"], (s.subject,), None) for s, w in zip(STORIES, written, strict=True)]
    measures = measure(judged, STORY)
    for column, check in (("keeps people", keeps_people), ("repeats five words", repeats_itself)):
        measures[column] = wilson(np.array([check(each.prompt, each.text) for each in judged]))
    return report.Row(name, len(written), sum(each["seconds"] for each in written), measures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--quantize", choices=BITS)
    args = parser.parse_args()
    model = gpt_keras.load(args.model, quantize=args.quantize)
    written: dict[str, list[dict[str, Any]]] = {name: [] for name in METHODS}
    for number, story in enumerate(STORIES):
        for name, options in METHODS.items():  # By turns, so that their times compare.
            path = args.out / f"{name} {number}.json"
            written[name].append(kept(path, partial(write, model, story, options)))
    tasks = [f"{story.opening} [Turn to: {story.subject}]" for story in STORIES]
    searched, pushed = ([each["text"] for each in written[name]] for name in ("search 8", "pushed"))
    print(blind.preference(args.out, QUESTION, tasks, searched, pushed))
    print(report.table([row(name, texts) for name, texts in written.items()]))


if __name__ == "__main__":
    main()
