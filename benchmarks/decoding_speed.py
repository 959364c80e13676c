"""Time decoding and PPLM beside the peers, in turn, with equal threads, prompts and lengths.

Run as `python -m benchmarks.decoding_speed` on an idle Linux machine. docs/figures.md says how to install the
peers; one that is not installed is named and left out.
"""

import argparse
import importlib.util
import os
import statistics
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import llama
from benchmarks.engines import ENGINES, Job, Worker
from benchmarks.phrases import BANNED, REQUIRED
from benchmarks.published import PUBLISHED_BAG, PUBLISHED_HEAD
from benchmarks.saved_model import saved_model
from benchmarks.start import start as new_processes
from benchmarks.tables import header, row
from gpt_keras_common.commands import load_tensorflow

PROMPT, LENGTH = "The potato", 50
DECODERS: dict[str, dict[str, Any]] = {"greedy": {"greedy": True}, "top-p 0.9": {"top_p": 0.9}}
TOP_K = {"top_k": 10}
BAG, HEAD = ["Topic", "military"], ["Classifier", "sentiment", "very_positive"]
# The attribute, the options, and the numbers of samples in float32 and in 8 bits.
STEERED: dict[str, tuple[Any, dict[str, Any], tuple[int, ...], tuple[int, ...]]] = {
    "twenty banned words": (None, TOP_K | {"ban": BANNED.split()}, (1, 10), ()),
    "three required phrases": (None, TOP_K | {"require": REQUIRED[0]}, (1,), ()),
    "a description": (["About", "the military"], TOP_K, (1, 10), (1, 10)),
    "default, a bag": (BAG, TOP_K, (1, 10), (1, 10)),
    "default, a head": (HEAD, TOP_K, (1, 10), (10,)),
    "a learned control": (["Control", "space"], TOP_K, (1, 10), ()),
    "published bag command": (BAG, PUBLISHED_BAG, (1, 10), (1, 10)),
    "published head command": (HEAD, PUBLISHED_HEAD, (10,), ()),
}
PARTS = ("peers", "steering", "context", "start", "service", "memory")
_SHORT_FORM = {
    "repeats": 2,
    "parts": ("peers", "steering", "start", "service"),
    "peers": ("transformers", "CTranslate2"),
    "steered": ("a description", "default, a bag"),
}
_ENOUGH_SECONDS = 20  # Work that has taken this long is not repeated again.


class Bench:
    def __init__(self, args: argparse.Namespace, work: Path) -> None:
        from gpt_keras.formats import pretrained

        self.args, self.work = args, work
        self.checkpoint = pretrained.locate(args.model).resolve()
        self.tokenizer = pretrained.load_tokenizer(self.checkpoint)
        os.environ["GPT_KERAS_CACHE"] = str(work)  # For the processes that it starts.
        self._workers: dict[str, Worker] = {}

    def job(
        self,
        rows: int,
        options: dict[str, Any],
        length: int = LENGTH,
        prompt: str = PROMPT,
        steer: Any = None,
    ) -> Job:
        return Job(
            prompt, [self.tokenizer.start_id, *self.tokenizer.encode(prompt)], rows, length, options, steer
        )

    def start(self, name: str) -> Worker:
        python = self.args.keras_hub_python if name == "keras-hub" else sys.executable
        return Worker(name, self.checkpoint, self.work, python)

    def worker(self, name: str) -> Worker:
        if name not in self._workers:
            self._workers[name] = self.start(name)
        return self._workers[name]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def medians(self, *work: tuple[str, Job]) -> list[float]:
        """Warm seconds for each engine's job. They take turns, so that a slow minute is shared."""
        for name, job in work:
            # Two tokens warm most. keras-hub compiles for each length, and ours in float32 as its rows end.
            short = self.job(job.rows, job.options, 2, steer=job.steer)
            self.worker(name).do(job if name in ("keras-hub", "ours") else short)
        seconds: list[list[float]] = [[] for _ in work]
        for _ in range(self.args.repeats):
            for (name, job), kept in zip(work, seconds, strict=True):
                if sum(kept) < _ENOUGH_SECONDS:
                    kept.append(self.timed(name, job))
        return list(map(statistics.median, seconds))

    def timed(self, name: str, job: Job) -> float:
        """Peers are told not to end early. A run of ours that does is drawn again."""
        for _ in range(10):
            if (answer := self.worker(name).do(job))["length"] == job.length:
                return answer["seconds"]
        raise SystemExit(f"{name} wrote {answer['length']} tokens, not {job.length}")


def beside(seconds: Sequence[float]) -> Iterable[str]:
    """Ours comes first."""
    return [f"{seconds[0]:.2f} s", *(f"{other / seconds[0]:.2f}" for other in seconds[1:])]


def peers(bench: Bench) -> None:
    """A peer's column is its time over ours: above 1, ours is faster."""
    engines = ["ours", *bench.args.peers]
    header("50 tokens", "Samples", *engines, "Share of the floor")
    for rows in (1, 10):
        for decoder, options in DECODERS.items():
            work = [(name, bench.job(rows, options)) for name in engines]
            if bench.args.short:
                row(decoder, rows, *beside(bench.medians(*work)), "")
                continue
            floor, *seconds = bench.medians(("ours", bench.job(rows, {"floor": True})), *work)
            row(decoder, rows, *beside(seconds), f"{floor / seconds[0]:.0%}")
    first = bench.job(1, DECODERS["greedy"], 1)
    row("the first token", 1, *beside(bench.medians(*((name, first) for name in engines))), "")


def steering(bench: Bench) -> None:
    header("Steered", "Samples", "Ours", "In units of T", "Against unsteered", "Speed-up in 8 bits")
    for name, (steer, options, sizes, sizes_in_8_bits) in STEERED.items():
        for rows in sizes[: 1 if bench.args.short else None] if name in bench.args.steered else ():
            job = bench.job(rows, options, steer=steer)
            work = [("ours", job), ("transformers", bench.job(1, TOP_K)), ("ours", bench.job(rows, TOP_K))]
            own, t, plain, *rounded = bench.medians(*work, *[("ours int8", job)] * (rows in sizes_in_8_bits))
            speed_up = f"{own / rounded[0]:.2f}" if rounded else ""
            row(name, rows, f"{own:.1f} s", f"{own / t:.1f} (T = {t:.2f} s)", f"{own / plain:.2f}", speed_up)


def context(bench: Bench) -> None:
    def job(position: int, length: int) -> Job:
        return bench.job(1, DECODERS["greedy"], length, " potato" * (position - 1))

    header("One sample", "Ours", "Against")
    # Fifty tokens around a position, less the time for the prompt and its first token.
    seconds = bench.medians(*(("ours", job(at - 28, n)) for at in (50, 1000) for n in (1, 1 + LENGTH)))
    early, late = ((seconds[i + 1] - seconds[i]) / LENGTH for i in (0, 2))
    row("a token at position 1,000", f"{late * 1000:.0f} ms", f"{late / early:.2f} times one at position 50")
    own, other = bench.medians(("ours", job(900, 1)), ("transformers", job(900, 1)))
    row("a 900-token prompt, to the first token", f"{own:.2f} s", f"{own / other:.2f} times transformers")


def start(bench: Bench) -> None:
    new_processes(bench.checkpoint, bench.work, bench.args.repeats, bench.args.short)


def service(bench: Bench) -> None:
    saved_model(str(bench.checkpoint))


def memory(bench: Bench) -> None:
    from gpt_keras import load

    def peak(worker: Worker, rows: int, length: int) -> float:
        return worker.do(bench.job(rows, TOP_K, length))["peak"]

    weights = 4 * load(bench.checkpoint).count_params()
    header("Peak memory beyond the imports, one sample", "MB", "Against the float32 weights")
    for name in ["ours", *bench.args.peers]:
        worker = bench.start(name)
        most = peak(worker, 1, LENGTH)
        row(name, f"{most / 1e6:.0f}", f"{most / weights:.2f}")
        worker.close()
    worker = bench.start("ours")
    batch, many = (peak(worker, rows, 2) for rows in (16, 1000))
    worker.close()
    print(f"\n1,000 samples peak at {many / batch:.2f} times one batch of 16.")


def installed(peer: str, args: argparse.Namespace) -> bool:
    if peer == "keras-hub":
        return bool(args.keras_hub_python)
    if peer == "llama.cpp":
        return llama.is_installed()
    return bool(importlib.util.find_spec(peer.lower()))


def convert_for_peers(bench: Bench, peers: Sequence[str], precisions: Sequence[str]) -> None:
    if "CTranslate2" in peers and not (bench.work / "ctranslate2").exists():
        from ctranslate2.converters import TransformersConverter

        stored = "float32" if "float32" in precisions else "int8"
        TransformersConverter(str(bench.checkpoint)).convert(f"{bench.work}/ctranslate2", quantization=stored)
    if "llama.cpp" in peers:
        llama.convert(bench.checkpoint, bench.work, precisions)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add, others = parser.add_argument, list(ENGINES)[1:]
    add(
        "--model",
        default="gpt2",
        help="a hub name or checkpoint folder; keras-hub needs a GPT-2",
    )
    add("--repeats", type=int, default=3)
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--peers", nargs="+", choices=others, default=others)
    add("--steered", nargs="+", choices=STEERED, default=list(STEERED), help="rows of the steering part")
    add("--keras_hub_python", metavar="PATH", help="the Python of an environment that has keras-hub")
    add("--short", action="store_true", help="the main rows, against transformers and CTranslate2 alone")
    if parser.parse_args(argv).short:
        parser.set_defaults(**_SHORT_FORM)
    args = parser.parse_args(argv)
    if absent := [peer for peer in args.peers if not installed(peer, args)]:
        print(f"Not installed, and left out: {', '.join(absent)}")
    args.peers = [peer for peer in args.peers if peer not in absent]

    load_tensorflow()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(args, Path(work))
        convert_for_peers(bench, args.peers, ["float32"])
        for part in (peers, steering, context, start, service, memory):
            try:
                if part.__name__ in args.parts:
                    part(bench)
            finally:
                bench.close()


if __name__ == "__main__":
    main()
