"""The steering table: the default beside the published settings, ranking alone and a plain logit boost.

Run as `python -m benchmarks.steering_quality --out DIR`. Samples and measures are kept in DIR as they are
made, so a run that is stopped goes on where it was. After a change to steering or of judge, give a new DIR.
"""

import argparse
import hashlib
import json
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpt_keras
from benchmarks.published import PUBLISHED_BAG, PUBLISHED_HEAD
from benchmarks.steering_tasks import TASKS, Target, keeps_guarantees
from decoding import Control, Sample, Topic, generate_samples
from decoding.evaluation import report
from decoding.evaluation.intervals import Estimate, wilson
from decoding.evaluation.measures import Judged, measure
from decoding.evaluation.protocol import PROTOCOLS
from gpt_keras.quantized_model import BITS
from gpt_keras_common.files import atomic_write
from training.control import train_control

PPLM_TASKS = ("topic", "positive", "negative")
FILTERS: dict[str, dict[str, Any]] = {"paper": {}, "writing": {"top_k": 300, "top_p": 0.9}}
METHODS: dict[str, dict[str, Any]] = {
    "unsteered": {"strength": 0},
    "default": {},
    "strength 0.4": {"strength": 0.4},
    "strength 0.7": {"strength": 0.7},
    "strength 1.5": {"strength": 1.5},
    "default, best of 10": {"best_of": 10},
    "unsteered, best of 10": {"strength": 0, "best_of": 10},
    "search 8": {"search": 8},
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


def boost(model: gpt_keras.Transformer, bag: Topic, nats: float) -> dict[int, float]:
    """The baseline: a `logit_bias` for each one-token word of a bag."""
    return {ids[0]: nats for word in bag.words if len(ids := model.tokenizer.encode(f" {word}")) == 1}


def draw(model: gpt_keras.Transformer, target: Target, out: Path, **options: Any) -> Iterator[Sample]:
    steer = target.steer
    if "boost" in options:
        words = {"positive": "positive_words", "negative": NEGATIVE_WORDS.split()}
        steer, bag = [], Topic(words.get(target.name, target.name))
        options["logit_bias"] = boost(model, bag, options.pop("boost"))
    if options.pop("published", False):
        options |= PUBLISHED_BAG if target.topics else PUBLISHED_HEAD
    if options.pop("learned", False):
        steer = [Control(control_path(out, target))]
    return one_for_each(model, target.prompts, steer=steer, **target.options, **options)


def one_for_each(model: gpt_keras.Transformer, prompts: Sequence[str], **options: Any) -> Iterator[Sample]:
    """A new sample for each entry of `prompts`. With a seed, a prompt given twice would get the same text."""
    counts = Counter(prompts)
    drawn = defaultdict(list)
    for sample in generate_samples(model, list(counts), num_samples=max(counts.values()), **options):
        drawn[sample.prompt].append(sample)
    return (drawn[prompt].pop(0) for prompt in prompts)


def control_path(out: Path, target: Target) -> Path:
    return out / "controls" / f"{target.name}.keras"


def kept(path: Path, make: Callable[[], Any]) -> Any:
    """What the JSON file holds, after making it if it is missing."""
    if not path.exists():
        made = json.dumps(make(), indent=1)
        with atomic_write(path) as unfinished:
            unfinished.write_text(made)
    return json.loads(path.read_text())


def timed(samples: Callable[[], Iterable[Sample]]) -> dict[str, Any]:
    started = time.monotonic()
    texts = [(sample.prompt, sample.text) for sample in samples()]
    return {"seconds": time.monotonic() - started, "texts": texts}


class Table:
    """Draws and judges rows, and keeps each part of the work in a file as soon as it is done."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.protocol = args, PROTOCOLS[args.protocol]
        if args.judge:
            self.protocol = replace(self.protocol, perplexity_judge=args.judge)
        self.model = gpt_keras.load(args.model)
        self.folder: Path = args.out / f"{Path(args.model).name} {args.protocol} {args.samples}"

    def row(self, task: str, method: str) -> report.Row:
        name = f"{method}, {self.args.quantize}" if self.args.quantize else method
        found = kept(self.folder / f"{task} {name}.json", lambda: self._judge(task, method, name))
        measures = {key: Estimate(*values) for key, values in found["measures"].items()}
        return report.Row(name, len(found["samples"]), found["seconds"], measures)

    def _judge(self, task: str, method: str, name: str) -> dict[str, Any]:
        targets = TASKS[task](self.protocol)
        filters = {} if "top-k 10" in method else FILTERS[self.args.protocol]
        options = filters | METHODS[method]
        options |= {"batch_size": 32, "quantize": self.args.quantize, "length": targets[0].length}
        share = math.ceil(self.args.samples / len(targets))
        unsteered = options.get("strength") == 0 and "best_of" not in options
        judged, guaranteed, seconds = [], [], 0.0
        for number, target in enumerate(targets):
            if unsteered:
                drawn = self._unsteered(targets, number, share, options)
            else:
                path = self.folder / "drawn" / f"{task} {name} {number}.json"
                drawn = kept(path, partial(self._steered, target, number, share, options))
            seconds += drawn["seconds"]
            wanted = (target.topics, target.positive)
            judged += [Judged(prompt, text, *wanted) for prompt, text in drawn["texts"]]
            guaranteed += [keeps_guarantees(target, text) for _, text in drawn["texts"] if target.options]
        measures = measure(judged, self.protocol)
        if guaranteed:
            measures = {"control": wilson(np.array(guaranteed))} | measures
        return {"seconds": seconds, "measures": measures, "samples": judged}

    def _steered(self, target: Target, number: int, share: int, options: dict[str, Any]) -> dict[str, Any]:
        if "learned" in options and not control_path(self.folder, target).exists():
            train_control(self.model, control_path(self.folder, target), steer=target.steer)
        target = replace(target, prompts=prompts_in_turn(target, number, share))
        return timed(lambda: draw(self.model, target, self.folder, seed=number, **options))

    def _unsteered(
        self, targets: list[Target], number: int, share: int, options: dict[str, Any]
    ) -> dict[str, Any]:
        """One target's part of a set of samples, which all tasks with the same prompts and options share."""
        prompts = [prompt for n, target in enumerate(targets) for prompt in prompts_in_turn(target, n, share)]
        options = {key: value for key, value in options.items() if key != "strength"}
        key = hashlib.sha256(json.dumps([options, prompts]).encode()).hexdigest()[:12]
        drawn = kept(
            self.folder / "drawn" / f"unsteered {key}.json",
            lambda: timed(lambda: one_for_each(self.model, prompts, seed=0, **options)),
        )
        part = drawn["texts"][number * share : (number + 1) * share]
        return {"seconds": drawn["seconds"] / len(targets), "texts": part}


def prompts_in_turn(target: Target, number: int, share: int) -> tuple[str, ...]:
    """`share` prompts for a task's target of this number, going on from where the last target stopped."""
    return tuple(target.prompts[(number * share + i) % len(target.prompts)] for i in range(share))


def with_ratio(row: report.Row, rows: Sequence[report.Row]) -> report.Row:
    """Adds the row's perplexity over the median of the unsteered row that has the same decoder."""
    for other in rows:
        same_decoder = ("top-k 10" in other.name) == ("top-k 10" in row.name)
        if same_decoder and other.name.startswith("unsteered") and "best of" not in other.name:
            unsteered = other.measures["perplexity"].value
            ratio = Estimate(*(value / unsteered for value in row.measures["perplexity"]))
            return row._replace(measures=row.measures | {"ratio": ratio})
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--protocol", choices=FILTERS, default="paper")
    parser.add_argument("--judge", help="another model to judge perplexity, with the writing protocol")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=PPLM_TASKS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["unsteered", "default"])
    parser.add_argument("--samples", type=int, default=140, help="a row, rounded up to equal shares")
    parser.add_argument("--quantize", choices=BITS)
    args = parser.parse_args()
    if args.judge and args.protocol == "paper":
        parser.error("the paper's protocol has its own judge")
    for_pplm = [method for method in args.methods if {"boost", "published"} & set(METHODS[method])]
    if for_pplm and not set(args.tasks) <= set(PPLM_TASKS):
        parser.error(f"the method {for_pplm[0]!r} is for these tasks only: {', '.join(PPLM_TASKS)}")
    table = Table(args)
    for task in args.tasks:
        rows = [table.row(task, method) for method in args.methods]
        print(f"\n{task}\n\n{report.table([with_ratio(row, rows) for row in rows])}", flush=True)
        if "control" in rows[0].measures:
            timed_rows = [row._replace(name=f"{row.name}: {row.seconds:.0f} s") for row in rows]
            report.plot(timed_rows, table.folder / f"{task}.png", table.protocol.perplexity_judge)


if __name__ == "__main__":
    main()
