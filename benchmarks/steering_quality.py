"""The steering table: the default beside the published settings, ranking alone and a plain logit boost.

Run as `python -m benchmarks.steering_quality --out DIR`. Each row's samples and measures are kept in DIR,
so a run that is stopped goes on where it was.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import gpt_keras
from benchmarks.published import PUBLISHED_BAG, PUBLISHED_HEAD
from decoding import Attribute, Classifier, Control, Sample, Step, Topic, generate_samples
from decoding.engine import batching
from decoding.engine.state import Plan, Steering
from decoding.evaluation import protocol, report
from decoding.evaluation.measures import Estimate, Judged, measure
from decoding.settings import Settings
from decoding.steering.binding import bind
from decoding.steering.view import Steered, View
from gpt_keras_common.files import atomic_write
from training.control import train_control

TASKS = ("topic", "positive", "negative")
METHODS: dict[str, dict[str, Any]] = {
    "unsteered": {"strength": 0},
    "default": {},
    "strength 0.4": {"strength": 0.4},
    "default, best of 10": {"best_of": 10},
    "unsteered, best of 10": {"strength": 0, "best_of": 10},
    "learned control": {"learned": True},
    "logit boost 3": {"boost": 3},
    "logit boost 5": {"boost": 5},
    "unsteered, top-k 10": {"strength": 0, "top_k": 10},
    "default, top-k 10": {"top_k": 10},
    "strength 0.2, top-k 10": {"strength": 0.2, "top_k": 10},
    "published, top-k 10": {"published": True},
}
NEGATIVE_WORDS = """abysmal angry annoying appalling atrocious awful bad bitter bleak boring broken cruel
depressing disappointing disaster disgusting dismal dreadful dull failed failure filthy grim hate hopeless
horrible hurt inferior lousy mediocre mess miserable nasty painful pathetic pointless poor ridiculous rotten
ruined sad shameful sick stupid tedious terrible tragic ugly unhappy unpleasant useless waste weak worse worst
wrong"""


def boost(view: View) -> Steered:
    """The baseline: add `strength` to the logit of each one-token word of a bag."""
    ((in_bag_V,),) = view.steering.tensors
    return Steered(view.clean.logits + view.strength * in_bag_V, ())


def no_loss(step: Step, _: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(step.hidden[:, 0])


def draw(
    model: gpt_keras.Transformer, prompts: Sequence[str], target: str, out: Path, **options: Any
) -> Iterator[Sample]:
    is_topic = target in protocol.TOPICS
    if "boost" in options:
        bag = Topic({"positive": "positive_words", "negative": NEGATIVE_WORDS.split()}.get(target, target))
        ids = [ids[0] for word in bag.words if len(ids := model.tokenizer.encode(f" {word}")) == 1]
        in_bag_V = tf.constant(np.isin(np.arange(model.config.vocab_size), ids), tf.float32)
        settings = Settings(strength=options.pop("boost"), **options)
        binding = bind(model, (), settings)._replace(
            plan=Plan(boost, (no_loss,)), steering=Steering((tf.ones(()),), ((in_bag_V,),))
        )
        return batching.samples(model, prompts, binding, settings, False)
    if options.pop("published", False):
        options |= PUBLISHED_BAG if is_topic else PUBLISHED_HEAD
    steer: Any = attribute(target)
    if options.pop("learned", False):
        steer = Control(control_path(out, target))
    return generate_samples(model, prompts, steer=steer, **options)


def attribute(target: str) -> Attribute:
    return Topic(target) if target in protocol.TOPICS else Classifier("sentiment", f"very_{target}")


def control_path(out: Path, target: str) -> Path:
    return out / "controls" / f"{target}.keras"


def run(model: gpt_keras.Transformer, task: str, method: str, args: argparse.Namespace) -> dict[str, Any]:
    samples, out = args.samples, args.out
    targets = protocol.TOPICS if task == "topic" else (task,)
    prompts = protocol.TOPIC_PROMPTS if task == "topic" else protocol.SENTIMENT_PROMPTS
    options = METHODS[method] | {
        "num_samples": math.ceil(samples / len(targets) / len(prompts)),
        "batch_size": 32,
        "quantize": args.quantize,
    }
    for target in targets if "learned" in options else ():
        if not control_path(out, target).exists():
            train_control(model, control_path(out, target), steer=[attribute(target)])
    judged, started = [], time.monotonic()
    for seed, target in enumerate(targets):
        wanted = ((target,), None) if task == "topic" else ((), task == "positive")
        judged += [
            Judged(s.prompt, s.text, *wanted) for s in draw(model, prompts, target, out, seed=seed, **options)
        ]
    return {"seconds": time.monotonic() - started, "measures": measure(judged), "samples": judged}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument(
        "--samples", type=int, default=140, help="a row, rounded up to whole rounds of the prompts"
    )
    parser.add_argument("--quantize", choices=("int8",))
    args = parser.parse_args()
    model = gpt_keras.load(args.model)
    for task in args.tasks:
        rows = []
        for method in args.methods:
            name = f"{method}, {args.quantize}" if args.quantize else method
            path = args.out / f"{task} {name}.json"
            if not path.exists():
                with atomic_write(path) as partial:
                    partial.write_text(json.dumps(run(model, task, method, args), indent=1))
            kept = json.loads(path.read_text())
            measures = {key: Estimate(*values) for key, values in kept["measures"].items()}
            rows.append(report.Row(name, len(kept["samples"]), kept["seconds"], measures))
        print(f"\n{task}\n\n{report.table(rows)}", flush=True)
        report.plot(
            [row._replace(name=f"{row.name}: {row.seconds:.0f} s") for row in rows], args.out / f"{task}.png"
        )


if __name__ == "__main__":
    main()
