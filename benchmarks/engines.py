"""Ours and the peers behind one interface. Each runs in a process of its own, which `Worker` talks to.

An engine's function imports it and yields, so that the imports' memory can be read; then it loads the model
and yields a function that does a `Job` and returns the longest sample's length.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

THREADS = len(os.sched_getaffinity(0))


class Job(NamedTuple):
    prompt: str
    ids: list[int]  # The start token, then the prompt's.
    rows: int
    length: int
    options: dict[str, Any]  # Ours. Peers take greedy, top_k or top_p.
    steer: list[str] | None = None  # A class of `decoding`, and its arguments.


Engine = Iterator[Callable[[Job], int] | None]


def ours(checkpoint: Path, work: Path, precision: str) -> Engine:
    from decoding.terminal.flags import load_model, load_runtimes

    quantize = None if precision == "float32" else precision
    load_runtimes(argparse.Namespace(quantize=quantize), may_skip_tensorflow=True)
    import decoding
    from gpt_keras.quantized_model import exact

    yield None
    model = load_model(str(checkpoint), quantize)
    steering = cache(lambda kind, *arguments: getattr(decoding, kind)(*arguments))

    def run(job: Job) -> int:
        if "floor" in job.options:
            from benchmarks.floor import weight_passes

            return weight_passes(exact(model), job.rows, job.length)
        options: dict[str, Any] = job.options | {"num_samples": job.rows, "length": job.length}
        options |= {"steer": steering(*job.steer) if job.steer else ()}
        return max(
            len(sample.token_ids) for sample in decoding.generate_samples(model, job.prompt, **options)
        )

    yield run


def transformers(checkpoint: Path, work: Path, precision: str) -> Engine:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, logging

    yield None
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    torch.set_num_threads(THREADS)
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    def run(job: Job) -> int:
        inputs = tokenizer([tokenizer.bos_token + job.prompt] * job.rows, return_tensors="pt")
        options = {"do_sample": True, "top_k": 0} | job.options if "greedy" not in job.options else {}
        written = model.generate(**inputs, min_new_tokens=job.length, max_new_tokens=job.length, **options)
        return written.shape[1] - len(job.ids)

    yield run


def keras_hub(checkpoint: Path, work: Path, precision: str) -> Engine:
    import keras_hub
    import numpy as np

    yield None
    model = keras_hub.models.GPT2CausalLM(keras_hub.models.GPT2Backbone.from_preset(str(checkpoint)))
    programs = {}

    def run(job: Job) -> int:
        key, samplers = json.dumps(job.options), keras_hub.samplers
        if key not in programs:  # `compile` drops the last program, so each sampler's is kept.
            ((name, value),) = job.options.items()
            kinds = {"top_k": samplers.TopKSampler, "top_p": samplers.TopPSampler}
            model.compile(sampler=kinds[name](value) if name in kinds else "greedy")
            programs[key] = model.sampler, model.make_generate_function()
        model.sampler, model.generate_function = programs[key]
        ids = np.array([job.ids + [0] * job.length] * job.rows, np.int32)
        given = np.broadcast_to(np.arange(ids.shape[1]) < len(job.ids), ids.shape)
        written = model.generate({"token_ids": ids, "padding_mask": given}, stop_token_ids=None)
        return written["token_ids"].shape[1] - len(job.ids)

    yield run


def ctranslate2(checkpoint: Path, work: Path, precision: str) -> Engine:
    import ctranslate2

    yield None
    folder = work / "ctranslate2"
    model = ctranslate2.Generator(str(folder), compute_type=precision, intra_threads=THREADS)
    names = json.loads((folder / "vocabulary.json").read_bytes())

    def run(job: Job) -> int:
        results = model.generate_batch(
            [[names[token] for token in job.ids]] * job.rows,
            min_length=job.length,
            max_length=job.length,
            include_prompt_in_result=False,
            sampling_topk=job.options.get("top_k", int("greedy" in job.options)),
            sampling_topp=job.options.get("top_p", 1),
        )
        return max(len(result.sequences_ids[0]) for result in results)

    yield run


def llama_cpp(checkpoint: Path, work: Path, precision: str) -> Engine:
    from benchmarks import llama

    yield None
    with llama.server(work, precision, THREADS) as complete:

        def run(job: Job) -> int:
            options = {"top_k": 0, "top_p": 1, "min_p": 0, "temperature": 1} | job.options
            if options.pop("greedy", False):
                options |= {"top_k": 1, "temperature": 0}
            return complete([job.ids] * job.rows, job.length, options)

        yield run


ENGINES = {
    "ours": ours,
    "transformers": transformers,
    "keras-hub": keras_hub,
    "CTranslate2": ctranslate2,
    "llama.cpp": llama_cpp,
}


class Worker:
    """`name` is an engine's, and then perhaps " int8" or " int4"."""

    def __init__(self, name: str, checkpoint: Path, work: Path, python: str) -> None:
        self.started = time.perf_counter()
        self._process = subprocess.Popen(
            [python, "-m", __name__, name, checkpoint, work],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=Path(__file__).parent.parent,
            env=os.environ | {"TF_CPP_MIN_LOG_LEVEL": "3"},
            text=True,
        )
        self.name = name

    def do(self, job: Job) -> dict[str, float]:
        """The seconds it took, the longest sample, and the peak of memory so far beyond the imports."""
        assert self._process.stdin and self._process.stdout
        print(json.dumps(job), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"{self.name} failed")
        return json.loads(answer)

    def close(self) -> None:
        self._process.communicate()


def _bytes(field: str) -> int:
    """Of this process and its children, from Linux's records."""
    pids = ["self", *Path(f"/proc/self/task/{os.getpid()}/children").read_text().split()]
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _serve(name: str, checkpoint: str, work: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    name, _, precision = name.partition(" ")
    engine = ENGINES[name](Path(checkpoint), Path(work), precision or "float32")
    next(engine)
    imports, run = _bytes("VmRSS"), next(engine)
    assert run
    for line in sys.stdin:
        started = time.perf_counter()
        length = run(Job(*json.loads(line)))
        answer = {
            "seconds": time.perf_counter() - started,
            "length": length,
            "peak": _bytes("VmHWM") - imports,
            "imports": imports,
        }
        print(json.dumps(answer), file=answers, flush=True)
    next(engine, None)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
