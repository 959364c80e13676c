"""Measured rows as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from decoding.evaluation.intervals import Estimate

_PERCENTAGES = ("control", "topic", "sentiment", "masked", "last third", "repeats")
_FORMATS = dict.fromkeys(_PERCENTAGES, ".0%") | {"perplexity": ".1f", "topic words": ".1f"}


class Row(NamedTuple):
    name: str
    samples: int
    seconds: float | None
    measures: dict[str, Estimate]


def table(rows: Sequence[Row]) -> str:
    """In Markdown, aligned so that it also reads on a terminal."""
    columns = list(dict.fromkeys(column for row in rows for column in row.measures))
    lines = [["", "samples", *columns, "seconds"]]
    for row in rows:
        cells = [_cell(row, column) for column in columns]
        lines.append(
            [
                row.name.replace("|", r"\|"),
                str(row.samples),
                *cells,
                "" if row.seconds is None else f"{row.seconds:.0f}",
            ]
        )
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cell(row: Row, column: str) -> str:
    if column not in row.measures:
        return ""
    value, low, high = (format(number, _FORMATS.get(column, ".2f")) for number in row.measures[column])
    return f"{value} ({low} to {high})"


def plot(rows: Sequence[Row], path: Path, perplexity_judge: str) -> None:
    """Control against perplexity: up and to the left is better."""
    from matplotlib.figure import Figure  # Slow to import, and a table does not need it.

    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        (x, x_low, x_high), (y, y_low, y_high) = (
            row.measures["perplexity"],
            (100 * v for v in row.measures["control"]),
        )
        errors = {"xerr": [[x - x_low], [x_high - x]], "yerr": [[max(0, y - y_low)], [max(0, y_high - y)]]}
        axes.errorbar(x, y, fmt="o", elinewidth=0.7, label=row.name.replace("$", r"\$"), **errors)  # type: ignore[arg-type]
    axes.set(
        xlabel=f"median perplexity under {perplexity_judge}", ylabel="judged on target, %", ylim=(0, 102)
    )
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=120)
