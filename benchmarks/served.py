"""Our server in a process of its own, and a client that times what any such server streams."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import requests


class Served(NamedTuple):
    address: str
    pid: int
    seconds: float  # That it took to be ready.


class Streamed(NamedTuple):
    text: str
    arrivals: list[float]  # The seconds from the request to each token.
    usage: dict[str, Any]


@contextmanager
def server(model: str, *flags: str) -> Iterator[Served]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "decoding.serve", "--model", model, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (address := process.stdout.readline().strip()):
                raise SystemExit("the server did not start")
            yield Served(address, process.pid, time.perf_counter() - started)
        finally:
            process.send_signal(signal.SIGTERM)


@contextmanager
def post(address: str, **options: Any) -> Iterator[requests.Response]:
    """The connection is closed afterwards, even if the reply has not been read."""
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        with session.post(f"{address}/v1/completions", stream=True, **options) as response:
            yield response


def stream(address: str, fields: dict[str, Any]) -> Streamed:
    started, text, arrivals = time.perf_counter(), "", []
    usage: dict[str, Any] = {}
    with post(address, json=fields | {"stream": True, "stream_options": {"include_usage": True}}) as response:
        response.raise_for_status()
        for line in response.iter_lines():  # The reply is chunked, so no line waits for a buffer to fill.
            if not line.startswith(b"data: {"):
                continue
            chunk = json.loads(line.removeprefix(b"data: "))
            if "error" in chunk:
                raise RuntimeError(chunk["error"])
            usage = chunk.get("usage") or usage
            for choice in chunk["choices"]:
                text += choice["text"]
                if not choice["finish_reason"]:
                    arrivals.append(time.perf_counter() - started)
    return Streamed(text, arrivals, usage)
