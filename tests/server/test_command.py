"""`gpt-keras serve` itself: what it refuses at once, and how it ends."""

import json
import signal
import subprocess
import sys

import pytest

from decoding import serve
from tests.server.client import call

# The real command, but quicker to warm: without XLA, and with none of the shipped assets.
COMMAND = """
from gpt_keras_common.commands import load_tensorflow
load_tensorflow()
from tests import plain_graphs
plain_graphs.everywhere()
from decoding import serve
from decoding.server import assets
assets._shipped = list
serve.main()
"""


@pytest.fixture(autouse=True)
def _no_key(monkeypatch):
    monkeypatch.delenv("GPT_KERAS_API_KEY", raising=False)
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # The command sets it, and it must not outlast the test.


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "0.0.0.0"], "other machines could reach '0.0.0.0', so it needs a key"),
        (["--host", "::", "--api_key", ""], "other machines could reach '::', so it needs a key"),
        (["--host", ""], "other machines could reach '', so it needs a key"),
        (["--api_key", "open sesame"], "an API key must be ASCII, without spaces"),
        (["--allow_origin", "localhost:8080"], "an origin looks like http://localhost:8080"),
        (["--port", "65536"], "--port must be"),
        (["--assets", "absent"], "--assets must be a folder, and absent is not one"),
        (["--presets", "absent.json"], "absent.json"),
    ],
)
def test_bad_flags_are_refused_before_a_port_is_opened(refusal, monkeypatch, flags, cause):
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it opened a port"))
    assert cause in refusal(serve.main, *flags)


def test_a_port_in_use_is_refused_before_the_model_loads(refusal, server):
    message = refusal(serve.main, "--port", server.port, "--model", "./absent.keras")
    assert f"cannot listen on 127.0.0.1, port {server.port}" in message and "another --port" in message


def test_without_the_extra_it_says_how_to_install_it(refusal, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert 'in the project folder, pip install ".[serve]"' in refusal(serve.main, "--port", 0)


def test_ctrl_c_tells_a_stream_that_the_server_is_stopping_and_ends_it_cleanly(tiny_model_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_API_KEY", "sesame")
    command = [sys.executable, "-c", COMMAND, "--model", tiny_model_path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert address.startswith("http://127.0.0.1:"), process.stderr.read()
            assert call("GET", f"{address}/v1/models").status_code == 401
            fields = {"about": "war", "max_tokens": 2048, "min_length": 2048, "stream": True}
            key = {"Authorization": "Bearer sesame"}
            with call("POST", f"{address}/v1/completions", json=fields, headers=key, stream=True) as reply:
                events = filter(None, reply.iter_lines(chunk_size=None))
                assert b'"choices"' in next(events)
                process.send_signal(signal.SIGINT)
                *_, last = events
            out, err = process.communicate(timeout=30)
        finally:
            process.kill()
    assert json.loads(last.removeprefix(b"data: "))["error"]["message"] == "the server is stopping"
    assert (process.returncode, out) == (0, "") and err.endswith("Ready. Ctrl-C stops the server.\n")
