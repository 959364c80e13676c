"""What happened at each step, as a table and as curves."""

import csv
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from matplotlib.figure import Figure

from gpt_keras_common.files import atomic_write


@dataclass(frozen=True, kw_only=True)
class Record:
    """The state after `step` updates. Step 0 has only a perplexity, and most others have none."""

    step: int
    loss: float | None = None
    rate: float | None = None
    tokens_per_second: float | None = None
    validation_perplexity: float | None = None


def write_metrics(history: list[Record], path: Path) -> None:
    with atomic_write(path) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Record)])
        writer.writeheader()
        writer.writerows(map(asdict, history))


def draw_curves(histories: dict[str, list[Record]], path: Path) -> None:
    """A line for each named run."""
    titles = {
        "loss": "training loss",
        "validation_perplexity": "validation perplexity",
        "rate": "learning rate",
    }
    figure = Figure(figsize=(12, 3.4))
    figure.subplots_adjust(left=0.05, right=0.98, bottom=0.15, top=0.9, wspace=0.25)
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True), titles.items(), strict=True):
        for label, history in histories.items():
            points = {r.step: value for r in history if (value := getattr(r, name)) is not None}
            axes.plot(
                list(points), list(points.values()), marker="o" if len(points) < 30 else None, label=label
            )
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    if len(histories) > 1:
        axes.set_yscale("log")  # Optimizers' rates lie far apart.
        axes.legend()
    with atomic_write(path) as temporary:
        figure.savefig(temporary, dpi=110)
