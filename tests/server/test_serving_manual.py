"""The examples of docs/serving.md, against a test's own server."""

import re
import shlex
from pathlib import Path

from decoding import About, Tone, generate_text
from decoding.server.presets import read_presets

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.S))


def test_the_python_client(server, served_model, capsys):
    names, (code, addresses) = {}, re.subn(r'http://[^/"]+', server.url, BLOCKS["py"])
    assert addresses == 1
    exec(code.replace("gpt2", "tiny"), names)
    names["client"].close()
    steer = [About("a storm at sea"), Tone("ominous", 0.6)]
    expected = generate_text(served_model, "The lake", steer=steer, seed=1, whole_sentences=True)
    assert capsys.readouterr().out == f"{expected}\n"


def test_the_body_that_curl_sends(server):
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # What `curl -d` calls it.
    reply = server.post(data=shlex.split(BLOCKS["console"])[-1], headers=form)
    assert reply.status_code == 200 and reply.text.endswith("\n\ndata: [DONE]\n\n")


def test_the_presets(service, tmp_path):
    (file := tmp_path / "presets.json").write_text(BLOCKS["json"])
    asked = [service.read(preset, is_chat=False) for preset in read_presets(file).values()]
    assert [[wish.text for wish in one.wishes] for one in asked] == [
        ["a city at night", "ominous"],
        ["space"],
    ]
