"""A full queue, clients that leave and requests that fail, none of which may disturb the others."""

import json
import time
from http.client import HTTPConnection

import pytest

from decoding import generate_text
from decoding.engine.sharing.member import Member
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
    wait_until(lambda: not service.scheduler.running)


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_rows_and_no_others(send, service, stream):
    scheduler = service.scheduler
    send(ENDLESS | {"n": 1})
    wait_until(lambda: len(scheduler.running) == 1)
    (staying,) = scheduler.running
    leaving = send(ENDLESS | {"stream": stream})
    wait_until(lambda: len(scheduler.running) == 3)
    its_rows = [running.member.row for running in scheduler.running[1:]]

    leaving.close()
    wait_until(lambda: scheduler.running == [staying])
    assert all(row.steps_left for row in its_rows)


def test_a_full_queue_gives_429_until_a_place_is_free(server, send, service, monkeypatch):
    monkeypatch.setattr(limits, "REQUESTS", 2)
    first = send(ENDLESS | {"n": 1})
    send(ENDLESS | {"n": 1})
    wait_until(lambda: len(service.scheduler.running) == 2)

    refused = server.post(json={"max_tokens": 1})
    assert refusal_of(refused) == (429, "the server is busy with 2 requests; try again soon")
    assert refused.headers["Retry-After"] == "2" and len(service.scheduler.running) == 2
    assert server.get("/health").status_code == 200

    first.close()
    wait_until(lambda: len(service.scheduler.running) == 1)
    # One place is left, and refused requests give it back as answered ones do.
    statuses = [server.post(json={"max_tokens": length}).status_code for length in (-1, -1, 1, 1)]
    assert statuses == [400, 400, 200, 200]


def test_rows_past_the_limit_wait_their_turn(server, send, service, served_model, monkeypatch):
    monkeypatch.setattr(limits, "RUNNING_ROWS", 2)
    first = send(ENDLESS)
    wait_until(lambda: len(service.scheduler.running) == 2)
    waiting = send({"prompt": "It was", "max_tokens": 5, "seed": 1})
    wait_until(lambda: service.scheduler._waiting)
    assert len(service.scheduler.running) == 2

    first.close()
    (choice,) = json.load(waiting.getresponse())["choices"]
    assert choice["text"] == generate_text(served_model, "It was", length=5, seed=1)


def test_a_row_that_fails_takes_no_other_with_it(server, send, service, monkeypatch, capsys):
    def finish_step(member, logits, own=Member.finish_step):
        if member.row.draft.opening.prompt == "Doomed":
            raise RuntimeError("a bug")
        own(member, logits)

    monkeypatch.setattr(Member, "finish_step", finish_step)
    send(ENDLESS | {"n": 1})
    wait_until(lambda: len(service.scheduler.running) == 1)
    (staying,) = service.scheduler.running

    assert refusal_of(server.post(json={"prompt": "Doomed"})) == (500, "the server failed; its log says why")
    assert "RuntimeError: a bug" in capsys.readouterr().err
    written = len(staying.member.row.draft)
    wait_until(lambda: len(staying.member.row.draft) > written + 1)
