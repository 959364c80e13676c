"""A full queue and clients that leave, neither of which may disturb the others."""

import json
import time
from http.client import HTTPConnection

import pytest

from decoding.server import limits
from tests.server.client import refusal_of

# This lasts for seconds, and a test needs it for a few steps.
ENDLESS = {"prompt": "The war", "n": 2, "max_tokens": 2048, "min_length": 2048}


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def send(server, service):
    """Send a request, and give its connection without waiting for the reply."""
    connections = []

    def send(fields):
        connections.append(connection := HTTPConnection("127.0.0.1", server.port, timeout=60))
        connection.request("POST", "/v1/completions", json.dumps(fields))
        return connection

    yield send
    for connection in connections:
        connection.close()
    wait_until(lambda: not service.scheduler.requests)


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_rows_and_no_others(send, service, stream):
    scheduler = service.scheduler
    send(ENDLESS | {"n": 1})
    wait_until(lambda: len(scheduler.requests) == 1)
    (staying,) = scheduler.requests
    leaving = send(ENDLESS | {"stream": stream})
    wait_until(lambda: len(scheduler.requests) == 2)

    leaving.close()
    wait_until(lambda: list(scheduler.requests) == [staying])


def test_a_full_queue_gives_429_until_a_place_is_free(server, send, service, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS", 2)
    first = send(ENDLESS | {"n": 1})
    send(ENDLESS | {"n": 1})
    wait_until(lambda: len(service.scheduler.requests) == 2)

    refused = server.post(json={"max_tokens": 1})
    assert refusal_of(refused) == (429, "the server is busy with 2 requests; try again soon")
    assert refused.headers["Retry-After"] == "2" and len(service.scheduler.requests) == 2
    assert server.get("/health").status_code == 200

    first.close()
    wait_until(lambda: len(service.scheduler.requests) == 1)
    # One place is left, and refused requests give it back as answered ones do.
    statuses = [server.post(json={"max_tokens": length}).status_code for length in (-1, -1, 1, 1)]
    assert statuses == [400, 400, 200, 200]
