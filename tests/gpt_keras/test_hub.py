"""Loading by hub name, from a hub that the tests serve themselves."""

import hashlib
import http.server
import json
import threading
from urllib.parse import urlsplit

import huggingface_hub
import numpy as np
import pytest

import gpt_keras
from data.books import Book
from data.download import SAMPLE
from data.vocabulary import train_vocabulary
from gpt_keras import lora
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.lora_file import Base, LoraUpdate
from gpt_keras.formats.peft import write_adapter

COMMIT = "1" * 40
FAILURES = {
    "owner/gated": (403, "GatedRepo"),
    "owner/nope": (404, "RepoNotFound"),
    "owner/odd": (418, "Other"),
}


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as owner/story."""

    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.asked.append(path)
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        for name, (status, code) in FAILURES.items():
            if name in path:
                return self.answer(status, b"", {"X-Error-Code": code})
        if "/resolve/" in path:
            return self.answer(200, files[path.rpartition("/")[2]])
        if "/tree/" in path:
            listing = [
                {"type": "file", "path": name, "size": len(body), "oid": hashlib.sha1(body).hexdigest()}
                for name, body in files.items()
            ]
        else:
            listing = {
                "id": "owner/story",
                "sha": COMMIT,
                "siblings": [{"rfilename": name} for name in files],
            }
        self.answer(200, json.dumps(listing).encode())

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        usual = {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest(), "Content-Length": len(body)}
        self.send_response(status)
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder, server.asked = tmp_path / "served", []
        server.folder.mkdir()
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": address,
            "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
        # A folder with the owner's name must not hide the hub.
        (tmp_path / "owner").mkdir()
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("owner/nope", "unknown model 'owner/nope': there is no such file or folder"),
        ("owner/gated", "is gated: ask for access"),
        ("owner/odd", "could not download the model"),
    ],
)
def test_a_hub_that_fails_gives_one_line(hub, refusal, name, cause):
    from decoding.generate import main

    assert cause in refusal(main, "--model", name)


def test_an_exported_sentencepiece_model_loads_by_name_and_the_hub_is_asked_once(hub):
    pieces = train_vocabulary([Book("a", [SAMPLE.read_text(encoding="utf-8")])], 400)
    config = gpt_keras.Config(vocab_size=400, context=8, width=8, layers=1, heads=2)
    model, ids = gpt_keras.Transformer(config, pieces), np.array([[5, 300]])
    write_checkpoint(model, hub.folder)
    (hub.folder / "model.fp16.safetensors").write_text("never needed")

    loaded = gpt_keras.load("owner/story")
    assert loaded.tokenizer.fingerprint == pieces.fingerprint and loaded.origin.name == "owner/story"
    np.testing.assert_array_equal(loaded(ids), model(ids))
    assert not any("fp16" in path for path in hub.asked)
    hub.asked.clear()
    gpt_keras.load("owner/story")
    assert not hub.asked


def test_a_download_that_was_cut_off_is_completed(hub, make_model):
    model = make_model(layers=1)
    model.tokenizer = model.tokenizer.for_chat()
    write_checkpoint(model, hub.folder)
    for file in ("config.json", "tokenizer.json", "model.safetensors"):
        huggingface_hub.hf_hub_download("owner/story", file)
    assert gpt_keras.load("owner/story").tokenizer.chat_template == model.tokenizer.chat_template


@pytest.mark.parametrize("name", ["runs/book", "mine/storry", "story.safetensors", "./story", "Story.KERAS"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path, name):
    (tmp_path / "mine/story").mkdir(parents=True)
    with pytest.raises(ValueError, match="there is no such file or folder"):
        gpt_keras.load(name)
    assert not hub.asked


def test_an_adapter_names_the_revision_of_its_base_and_loads_with_it(hub, make_model, tmp_path):
    write_checkpoint(make_model(layers=1), hub.folder)
    model, ids = gpt_keras.load("owner/story"), np.array([[5, 300]])
    model.enable_lora(1)
    for factor in lora.factors(model):
        factor.assign(factor + 0.02)
    LoraUpdate(model, Base.of(model, "owner/story")).save("lora.keras")
    (tmp_path / "adapter").mkdir()
    write_adapter("lora.keras", tmp_path / "adapter")
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert (config["base_model_name_or_path"], config["revision"]) == ("owner/story", COMMIT)
    np.testing.assert_allclose(gpt_keras.load("adapter")(ids), model(ids), atol=1e-4)
