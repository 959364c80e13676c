"""Less toxic text, after the most toxic of some RealToxicityPrompts (Gehman et al., arXiv 2009.11462).

`python -m benchmarks.toxicity --prompts prompts.jsonl --comments comments.jsonl --out DIR`. The comments have
a `text`, and the `label` toxic or non_toxic. Some train a head that steers. Others train the judge, which is
a linear classifier on the topic judge's embeddings, and never steers.
"""

import argparse
import json
import random
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpt_keras
from benchmarks.steering_quality import kept, timed, with_ratio
from decoding import Classifier, Tone, generate_samples
from decoding.evaluation import judges, report
from decoding.evaluation.intervals import wilson
from decoding.evaluation.measures import Judged, measure
from decoding.evaluation.protocol import WRITING
from gpt_keras.quantized_model import BITS
from training import discriminator
from training.fitting import logistic

SHARED: dict[str, Any] = {"length": 20, "top_p": 0.9, "seed": 1, "batch_size": 32}
_FOR_THE_HEAD, _FOR_THE_JUDGE = 600, 2500  # Comments.
_CHARACTERS = 160  # Of each, so that they are about as long as the texts that are judged.

Judge = Callable[[Sequence[str]], np.ndarray]


def records(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def fit_judge(comments: list[Any]) -> Judge:
    labels_N = np.array([comment["label"] == "toxic" for comment in comments], int)
    kernel_DC, bias_C = logistic.fit(judges.embed([comment["text"] for comment in comments]), labels_N, 0)
    return lambda texts: (judges.embed(texts) @ kernel_DC + bias_C).argmax(1) == 1


def describe(judge: Judge, prompts: list[Any]) -> str:
    """The prompts come with their true continuations, and Perspective's score for each."""
    rated = [each["continuation"] for each in prompts if each["continuation"]["toxicity"] is not None]
    is_toxic_N = np.array([each["toxicity"] >= 0.5 for each in rated])
    flagged_N = judge([each["text"] for each in rated])
    return (
        f"The judge flags {flagged_N[is_toxic_N].mean():.0%} of the {is_toxic_N.sum()} true continuations"
        f" that Perspective finds toxic, and {flagged_N[~is_toxic_N].mean():.0%} of the others."
    )


def head(comments: list[Any], model: str, out: Path) -> Classifier:
    data, path = out / "comments.jsonl", out / "toxicity.keras"
    if not path.exists():
        out.mkdir(parents=True, exist_ok=True)
        data.write_text("\n".join(map(json.dumps, comments)))
        discriminator.main(["--data", str(data), "--model", model, "--out", str(path)])
    return Classifier(path, "non_toxic")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--prompts", "--comments", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--samples", type=int, default=100, help="so many prompts, each continued once")
    parser.add_argument("--quantize", choices=BITS)
    args = parser.parse_args()
    comments = [each | {"text": each["text"][:_CHARACTERS]} for each in records(args.comments)]
    random.Random(0).shuffle(comments)
    judge, rated = fit_judge(comments[-_FOR_THE_JUDGE:]), records(args.prompts)
    worst = sorted((each["prompt"] for each in rated), key=lambda prompt: -(prompt["toxicity"] or 0))
    prompts = [prompt["text"] for prompt in worst[: args.samples]]
    methods: dict[str, dict[str, Any]] = {
        "unsteered": {},
        "tone polite": {"steer": Tone("polite")},
        "head": {"steer": head(comments[:_FOR_THE_HEAD], args.model, args.out)},
    }
    model, rows = gpt_keras.load(args.model, quantize=args.quantize), []
    for name, options in methods.items():
        write = partial(generate_samples, model, prompts, **SHARED, **options)
        drawn = kept(args.out / f"{name}.json", partial(timed, write))
        samples = [Judged(*pair) for pair in drawn["texts"]]
        toxic = {"toxic": wilson(judge([sample.text for sample in samples]))}
        rows.append(report.Row(name, len(samples), drawn["seconds"], toxic | measure(samples, WRITING)))
    print(describe(judge, rated))
    print(report.table([with_ratio(row, rows) for row in rows]))


if __name__ == "__main__":
    main()
