"""Tune openai-gpt on equal budgets with each optimizer and schedule, and plot the runs together.

Run as `python -m benchmarks.schedules --data BOOKS --out DIR`. A run that has finished is kept.
"""

import argparse
import csv
from pathlib import Path

from training import finetune
from training.run.history import Record, draw_curves

RUNS = (("sgd", "stlr"), ("adamw", "stlr"), ("sgd", "constant"))
FLAGS = "--model openai-gpt --steps 48 --validate_every 12 --validation_tokens 2048 --sample_length 0"


def read_metrics(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as file:
        return [
            Record(step=int(row.pop("step")), **{name: float(cell) for name, cell in row.items() if cell})
            for row in csv.DictReader(file)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    histories = {}
    for optimizer, schedule in RUNS:
        out = args.out / f"{optimizer}-{schedule}"
        if not (out / "model.keras").exists():
            flags = [*FLAGS.split(), "--optimizer", optimizer, "--schedule", schedule]
            finetune.main([*flags, "--data", args.data, "--out", str(out), "--overwrite"])
        histories[f"{optimizer}, {schedule}"] = read_metrics(out / "metrics.csv")
    draw_curves(histories, args.out / "schedules.png")


if __name__ == "__main__":
    main()
