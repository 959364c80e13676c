"""Quantized decoding beside llama.cpp and CTranslate2, in the same number of bits, in one run.

Run as `python -m benchmarks.quantized_speed --model NAME` on an idle Linux machine. A peer's column is its
time over ours: above 1, ours is faster.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import llama, served
from benchmarks.decoding_speed import Bench, beside, convert_for_peers, installed
from benchmarks.engines import THREADS
from benchmarks.tables import header, row
from data.download import SAMPLE
from gpt_keras_common.commands import load_tensorflow

GREEDY, PROMPT_TOKENS = {"greedy": True}, 800
PARTS = ("decoding", "reading", "serving", "memory")


def decoding(bench: Bench, bits: str, peers: list[str]) -> None:
    engines = [f"{name} {bits}" for name in ("ours", *peers)]
    header(f"Greedy, {bench.args.length} tokens", *engines)
    for rows in bench.args.samples:
        job = bench.job(rows, GREEDY, bench.args.length)
        row(f"{rows} at once", *beside(bench.medians(*((name, job) for name in engines))))


def reading(bench: Bench, bits: str, peers: list[str]) -> None:
    """A description has the prompt read three times. llama.cpp's time is unsteered in both rows."""
    if "llama.cpp" not in peers:
        return
    ids = bench.tokenizer.encode(" ".join(SAMPLE.read_text("utf-8").split() * 2))[: PROMPT_TOKENS - 1]
    job = bench.job(1, GREEDY, 1, bench.tokenizer.decode(ids))
    described = job._replace(steer=["About", "the desert"])
    work = [(f"ours {bits}", job), (f"ours {bits}", described), (f"llama.cpp {bits}", job)]
    *own, other = bench.medians(*work)
    header(f"{PROMPT_TOKENS} tokens, to the first new one", f"ours {bits}", "llama.cpp")
    for name, seconds in zip(("unsteered", "with a description"), own, strict=True):
        row(name, *beside([seconds, other]))


def serving(bench: Bench, bits: str, peers: list[str]) -> None:
    if "llama.cpp" not in peers:
        return
    bench.close()
    length = bench.args.length
    fields = {"prompt": "The potato", "max_tokens": length, "top_p": 0.9, "temperature": 1, "seed": 1}
    own_fields: dict[str, Any] = fields | {"min_length": length}
    other_fields: dict[str, Any] = fields | {"top_k": 0, "min_p": 0, "ignore_eos": True}

    def seconds_a_token(address: str, fields: dict[str, Any]) -> float:
        first, *later = served.stream(address, fields).arrivals
        return (later[-1] - first) / len(later)

    with (
        served.server(str(bench.checkpoint), "--quantize", bits) as ours,
        llama.listening(bench.work, bits, THREADS) as other_address,
    ):
        turns = [
            (seconds_a_token(ours.address, own_fields), seconds_a_token(other_address, other_fields))
            for _ in range(1 + bench.args.repeats)
        ]
    own, other = map(statistics.median, zip(*turns[1:], strict=True))
    header("Served, at top-p 0.9", f"ours {bits}", "llama.cpp")
    row("a token", f"{1000 * own:.1f} ms", f"{other / own:.2f}")
    row("until it is ready", f"{ours.seconds:.1f} s", "")


def memory(bench: Bench, bits: str, peers: list[str]) -> None:
    bench.close()
    header("Peak memory of a whole process, one sample", "GB")
    for name in ("ours", *peers):
        row(f"{name} {bits}", f"{_peak(bench, f'{name} {bits}') / 1e9:.2f}")


def _peak(bench: Bench, name: str) -> float:
    worker = bench.start(name)
    answer = worker.do(bench.job(1, GREEDY, bench.args.length))
    worker.close()
    return answer["peak"] + answer["imports"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default="gpt2", help="gpt2 or a SmolLM2")
    add("--quantize", nargs="+", choices=("int8", "int4"), default=["int8"])
    add("--parts", nargs="+", choices=PARTS, default=PARTS)
    add("--samples", nargs="+", type=int, default=[1, 10])
    add("--length", type=int, default=50)
    add("--repeats", type=int, default=3)
    add("--work", type=Path, help="a folder that keeps the converted models for another run")
    args = parser.parse_args()
    load_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(args, args.work or Path(folder))
        present = [peer for peer in ("llama.cpp", "CTranslate2") if installed(peer, args)]
        convert_for_peers(bench, present, args.quantize)
        for bits in args.quantize:
            started, peak = time.perf_counter(), _peak(bench, f"ours {bits}")
            seconds = time.perf_counter() - started
            print(f"\nThe first process in {bits} took {seconds:.0f} s and {peak / 1e9:.2f} GB.")
            peers = [peer for peer in present if bits == "int8" or peer != "CTranslate2"]  # It has no 4 bits.
            try:
                for part in (decoding, reading, serving, memory):
                    if part.__name__ in args.parts:
                        part(bench, bits, peers)
            finally:
                bench.close()


if __name__ == "__main__":
    main()
