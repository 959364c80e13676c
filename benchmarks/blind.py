"""Two ways of writing, compared by a reader who cannot tell which wrote what."""

import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from decoding.evaluation.intervals import wilson


def shuffled(tasks: Sequence[str], ours: Sequence[str], others: Sequence[str]) -> tuple[str, list[str]]:
    """The pairs as the reader sees them, and the letter of our text in each."""
    # The texts are the seed, so a reader learns nothing from the order of an earlier run.
    shuffler, pages, letters = random.Random("".join(ours)), [], []
    for number, (task, our, other) in enumerate(zip(tasks, ours, others, strict=True), 1):
        letters.append(shuffler.choice("AB"))
        first, second = (our, other) if letters[-1] == "A" else (other, our)
        pages.append(f"{number}. {task}\nA: {first!r}\nB: {second!r}\n")
    return "\n".join(pages), letters


def preference(out: Path, question: str, tasks: Sequence[str], *texts: Sequence[str]) -> str:
    """Writes `pairs.txt`. Once `verdicts.txt` has an A or a B for each pair, says how often the first won."""
    pairs, letters = shuffled(tasks, *texts)
    (out / "pairs.txt").write_text(f"{question}\n\n{pairs}", encoding="utf-8")
    if not (out / "verdicts.txt").exists():
        return f"Read {out / 'pairs.txt'}, put an A or a B for each pair in verdicts.txt, and run this again."
    verdicts = (out / "verdicts.txt").read_text().upper().split()
    if len(verdicts) != len(letters) or not set(verdicts) <= {"A", "B"}:
        raise SystemExit(f"verdicts.txt must hold an A or a B for each of {len(letters)} pairs, and no more")
    wins = np.array(verdicts) == letters
    share, low, high = wilson(wins)
    return f"Preferred in {wins.sum()} of {len(wins)} pairs: {share:.0%} ({low:.0%} to {high:.0%})."
