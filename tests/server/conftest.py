"""Real servers on a tiny model. They share one warmed service, which runs in a thread."""

import json
import threading
from contextlib import ExitStack

import numpy as np
import pytest

from decoding.server.app import Status
from decoding.server.guard import Access
from decoding.server.listener import listening
from decoding.server.presets import read_presets
from tests.server.client import call

TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"


@pytest.fixture(scope="session")
def served_model(make_model):
    """`tiny_model` with a chat template. It is a copy, because a served model may never change."""
    model = make_model()
    model._carry(model.tokenizer.with_chat_template(TEMPLATE))
    return model


@pytest.fixture(scope="session")
def assets(served_model, make_head, tmp_path_factory):
    from gpt_keras.adapters import ValueShift

    folder = tmp_path_factory.mktemp("assets")
    (folder / "sky.txt").write_text("moon\nstar\nplanet\n")
    make_head(served_model).rename(folder / "mood.keras")
    control = ValueShift.for_model(served_model, depth=2, width=32, tokens=served_model.config.vocab_size)
    control.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in control.weights])
    control.write(folder / "calm.keras")
    return folder


@pytest.fixture(scope="session")
def service(served_model, assets, tmp_path_factory):
    from decoding.server.service import Service

    file = tmp_path_factory.mktemp("presets") / "presets.json"
    file.write_text(json.dumps({"warlike": {"about": "war:2", "max_tokens": 6}}))
    with pytest.MonkeyPatch.context() as patch:
        # Each takes a while to read, and this tokenizer gives each another shape to warm.
        patch.setattr("decoding.steering.bags.shipped", lambda: ["military", "space"])
        patch.setattr("decoding.steering.shipped.files_by_name", lambda folder: {})
        service = Service(served_model, "tiny", assets=assets, presets=read_presets(file), say=lambda _: None)
    for _ in service.scheduler.chores:  # Now, and not in the middle of a test.
        service.scheduler.take_turn()
        while service.scheduler.requests:
            service.scheduler.take_turn()
    thread = threading.Thread(target=service.scheduler.run, daemon=True)
    thread.start()
    yield service
    service.scheduler.stop()
    thread.join()


class Server:
    """One that is `held` says that it is loading until it is released."""

    def __init__(self, service, port=0, held=False, **access):
        self._service, self._exits = service, ExitStack()
        self._status = Status(None if held else service, "loading the model")
        self.url = self._exits.enter_context(listening(self._status, Access(**access), port))
        self.port = int(self.url.rpartition(":")[2])

    def get(self, path, **options):
        return call("GET", self.url + path, **options)

    def post(self, path="/v1/completions", **options):
        return call("POST", self.url + path, **options)

    def release(self):
        self._status.service = self._service

    def stop(self):
        self._exits.close()


@pytest.fixture(scope="session")
def server(service):
    server = Server(service)
    yield server
    server.stop()


@pytest.fixture
def start_server(service):
    with ExitStack() as exits:

        def start(**options):
            server = Server(service, **options)
            exits.callback(server.stop)
            return server

        yield start
