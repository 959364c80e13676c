"""Several ways of writing from the same prompts, measured in one table."""

import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from decoding.api import generate_samples
from decoding.evaluation import report
from decoding.evaluation.intervals import Estimate, mean, wilson
from decoding.evaluation.protocol import PROTOCOLS, Protocol
from gpt_keras.quantized_model import Model
from gpt_keras_common.commands import notice
from gpt_keras_common.files import check_new

Written = Mapping[str, Any]  # A sample's fields. "prompt" and "text" are among them.
Method = Mapping[str, Any] | Sequence[Written]
Measure = Callable[[str, str], float]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Printing it gives the table."""

    rows: list[report.Row]
    samples: dict[str, list[Written]]  # By the name of their method.

    def __repr__(self) -> str:
        return report.table(self.rows)

    def _repr_markdown_(self) -> str:
        return repr(self)


def compare(
    model: "Model | None",
    prompts: str | Sequence[str],
    methods: Mapping[str, Method],
    *,
    measures: Mapping[str, Measure] | None = None,
    protocol: Protocol | str | None = "writing",
    topics: str | Sequence[str] = (),
    positive: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    progress: bool = False,
    **options: Any,
) -> Comparison:
    """A row for each method, which is a `steer` and options over the shared ones, or a list of samples.

    A measure takes a prompt and its text. Its column is the mean of numbers, or the share of True.
    The protocol's judges add their columns, and look for `topics` and for a `positive` or negative mood;
    with no protocol there are no judges. Each method's samples are kept in `out` before they are measured.
    """
    judge = _judge(protocol, (topics,) if isinstance(topics, str) else tuple(topics), positive)
    if out is not None:
        check_new(Path(out))
    # This writes nothing yet, but a mistake in the last method shows before the first has taken its time.
    shared = {"seed": 0, "progress": progress} | options
    pending = {name: _samples(name, model, prompts, method, shared) for name, method in methods.items()}

    comparison = Comparison([], {})
    for name, unwritten in pending.items():
        started = time.monotonic()
        comparison.samples[name] = samples = list(unwritten)
        seconds = time.monotonic() - started if isinstance(methods[name], Mapping) else None
        if not samples:
            raise ValueError(f"the method {name!r} has no samples")
        if out is not None:
            _keep(samples, name, Path(out))
        if progress:
            notice(f"judging {name}")
        own = {column: _estimate(column, measure, samples) for column, measure in (measures or {}).items()}
        comparison.rows.append(report.Row(name, len(samples), seconds, judge(samples) | own))
    return comparison


def _samples(
    name: str, model: "Model | None", prompts: str | Sequence[str], method: Method, shared: dict[str, Any]
) -> Iterable[Written]:
    if isinstance(method, Mapping):
        if model is None:
            raise ValueError(f"the method {name!r} needs a model to write with")
        return map(asdict, generate_samples(model, prompts, **shared | dict(method)))
    if not isinstance(method, Sequence) or not all(isinstance(s, Mapping) and "text" in s for s in method):
        raise ValueError(
            f'the method {name!r} must be options, such as {{"steer": About("war")}},'
            ' or a list of samples, such as [{"prompt": "The", "text": " end"}]'
        )
    return [{"prompt": "", **sample} for sample in method]


def _judge(
    protocol: Protocol | str | None, topics: tuple[str, ...], positive: bool | None
) -> Callable[[Sequence[Written]], dict[str, Estimate]]:
    if protocol is None:
        if topics or positive is not None:
            raise ValueError("topics and positive are for the judges, which need a protocol")
        return lambda samples: {}
    if isinstance(protocol, str) and protocol not in PROTOCOLS:
        raise ValueError(f"protocol must be {', '.join(PROTOCOLS)} or None, got {protocol!r}")
    from decoding.evaluation.measures import Judged, measure  # The judges are an extra.

    chosen = PROTOCOLS[protocol] if isinstance(protocol, str) else protocol
    subjects = tuple(map(chosen.subject, topics))
    return lambda samples: measure(
        [Judged(s["prompt"], s["text"], subjects, positive) for s in samples], chosen
    )


def _estimate(column: str, measure: Measure, samples: Sequence[Written]) -> Estimate:
    values = np.array([measure(sample["prompt"], sample["text"]) for sample in samples])
    if values.ndim != 1 or values.dtype.kind not in "biuf":
        raise ValueError(
            f"the measure {column!r} must give a number, True or False; got {values.tolist()[0]!r:.60}"
        )
    if values.dtype == bool:
        return wilson(values)
    least = float(values.min())  # `mean` is for values from 0 up.
    return Estimate(*(least + number for number in mean(values - least)))


def _keep(samples: Sequence[Written], name: str, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with open(out / "samples.jsonl", "a", encoding="utf-8") as file:
        file.writelines(json.dumps({**sample, "row": name}) + "\n" for sample in samples)
