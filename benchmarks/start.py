"""Time a new process to its first token and to its last: our command, transformers, and the LiteRT client."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import litert_client
from benchmarks.tables import header, row

PROMPT, LENGTH = "The potato", 50
_TRANSFORMERS = f"""
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer, TextStreamer

class Streamer(TextStreamer):
    def put(self, ids):  # Each token at once, where its own would wait for a whole word.
        print(self.tokenizer.decode(ids.flatten()), end="", flush=True)

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype="float32")
lengths = dict(min_new_tokens={LENGTH}, max_new_tokens={LENGTH})
inputs = tokenizer({PROMPT!r}, return_tensors="pt")
model.generate(**inputs, do_sample=True, top_k=0, top_p=0.9, streamer=Streamer(tokenizer), **lengths)
"""
_KINDS = {
    "ours": [],
    "ours in 8 bits": ["--quantize", "int8"],
    "ours, by a description": ["--about", "outer space"],
    "ours, by a bag": ["-B", "space"],
}


def start(checkpoint: Path, work: Path, repeats: int, short: bool) -> None:
    """The first run of each fills the caches, and the later ones take turns."""
    model = ["--model", str(checkpoint)]
    _seconds(["-m", "decoding.export", *model, "--format", "litert", "--out", "small"], work)
    generate = ["-m", "decoding.generate", *model, "--prompt", PROMPT, "--seed", "1"]
    ours = {name: [*generate, *flags] for name, flags in list(_KINDS.items())[: 2 if short else None]}
    commands = {
        "transformers": ["-c", _TRANSFORMERS, str(checkpoint)],
        **ours,
        "the LiteRT client, by a description": ["-c", litert_client.script(LENGTH)],
    }
    first, *later = [[_seconds(command, work) for command in commands.values()] for _ in range(1 + repeats)]
    medians = [
        [statistics.median(times) for times in zip(*runs, strict=True)] for runs in zip(*later, strict=True)
    ]

    header(
        "A new process",
        "First token",
        "Against transformers",
        "Last token",
        "Against",
        "Last, with nothing kept",
    )
    for name, (_, cold), (began, ended) in zip(commands, first, medians, strict=True):
        row(
            name,
            f"{began:.1f} s",
            f"{began / medians[0][0]:.2f}",
            f"{ended:.1f} s",
            f"{ended / medians[0][1]:.2f}",
            f"{cold:.1f} s",
        )


def _seconds(arguments: list[str], work: Path) -> tuple[float, float]:
    """Until the command prints something past the prompt, and until the last that it prints."""
    environment = os.environ | {
        "GPT_KERAS_CACHE": str(work / "start"),
        "PYTHONPATH": str(Path(__file__).parents[1]),
    }
    started, printed, arrivals = time.perf_counter(), b"", []
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=work,
        env=environment,
    ) as process:
        assert process.stdout
        while piece := os.read(process.stdout.fileno(), 4096):
            printed += piece
            if not PROMPT.encode().startswith(printed):
                arrivals.append(time.perf_counter() - started)
    if process.returncode or not arrivals:
        raise SystemExit(f"this failed: python {' '.join(arguments):.200}")
    return arrivals[0], arrivals[-1]
