"""Measured rows as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from decoding.evaluation.measures import Estimate

_FORMATS = {"control": ".0%", "topic": ".0%", "sentiment": ".0%", "perplexity": ".1f"}


class Row(NamedTuple):
    name: str
    samples: int
    seconds: float | None
    measures: dict[str, Estimate]


def table(rows: Sequence[Row]) -> str:
    """In Markdown, aligned so that it also reads on a terminal."""
    columns = list(rows[0].measures)
    lines = [["", "samples", *columns, "seconds"]]
    for row in rows:
        cells = [
            "{0:{3}} ({1:{3}} to {2:{3}})".format(*row.measures[c], _FORMATS.get(c, ".2f")) for c in columns
        ]
        lines.append(
            [row.name, str(row.samples), *cells, "" if row.seconds is None else f"{row.seconds:.0f}"]
        )
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def plot(rows: Sequence[Row], path: Path) -> None:
    """Control against perplexity: up and to the left is better."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        (x, x_low, x_high), (y, y_low, y_high) = (
            row.measures["perplexity"],
            (100 * v for v in row.measures["control"]),
        )
        errors = {"xerr": [[x - x_low], [x_high - x]], "yerr": [[max(0, y - y_low)], [max(0, y_high - y)]]}
        axes.errorbar(x, y, fmt="o", elinewidth=0.7, label=row.name, **errors)  # type: ignore[arg-type]
    axes.set(xlabel="median perplexity under GPT-1", ylabel="judged on target, %", ylim=(0, 102))
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=120)
