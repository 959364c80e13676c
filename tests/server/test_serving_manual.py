"""The examples of docs/serving.md, against a test's own server."""

import re
import shlex
from pathlib import Path

from decoding.server.presets import read_presets

PAGE = (Path(__file__).parents[2] / "docs/serving.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE, re.S))


def test_the_python_client(server, capsys):
    names, (code, addresses) = {}, re.subn(r'http://[^/"]+', server.url, BLOCKS["py"])
    assert addresses == 1
    exec(code.replace("gpt2", "tiny"), names)
    names["client"].close()
    goals = {"about": {"text": "a storm at sea"}, "tone": {"text": "ominous", "weight": 0.6}}
    reply = server.post(json={"prompt": "The lake", "seed": 1, "whole_sentences": True} | goals)
    assert capsys.readouterr().out == reply.json()["choices"][0]["text"] + "\n"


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
