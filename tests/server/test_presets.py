"""Files of presets, good and bad."""

import json

import pytest

from decoding.server.presets import read_presets
from decoding.server.service import Service

PRESETS = {"café": {"about": "a café in Besançon", "max_tokens": 9}, "plain": {}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_editors_save_it(tmp_path, encoding):
    file = tmp_path / "presets.json"
    file.write_text(json.dumps(PRESETS, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert read_presets(file) == PRESETS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "presets.json is not JSON such as"),
        ('{\n"noir": {"tone": "sad",}\n}', "line 2 column"),
        ('[{"tone": "sad"}]', "must give each preset's fields under its name"),
        ('{"tone": "sad"}', "must give each preset's fields under its name"),
        ('{"noir": {}, "noir": {}}', "has 'noir' twice"),
        ('{"noir": {"tone": "sad", "tone": "tense"}}', "has 'tone' twice"),
        ('{"": {}}', "a preset needs a name that can be typed, got ''"),
        ('{"noir": {"tones": "sad"}}', "the preset noir: unknown field 'tones'.*tone"),
        ('{"noir": {"prompt": "It was"}}', "the preset noir: unknown field 'prompt'"),
        ('{"noir": {"temperature": "warm"}}', "the preset noir: temperature must be"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, cause):
    (file := tmp_path / "presets.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_presets(file)


@pytest.mark.parametrize(
    ("presets", "cause"),
    [
        ({"tiny": {}}, "a preset cannot have the model's own name, tiny"),
        ({"noir": {"bag_of_words": "night"}}, "the preset noir: unknown bag 'night'"),
    ],
)
def test_what_needs_the_model_is_refused_before_warming_up(served_model, monkeypatch, presets, cause):
    monkeypatch.setattr("decoding.server.assets._shipped", lambda: [])
    said = []
    with pytest.raises(ValueError, match=cause):
        Service(served_model, "tiny", presets=presets, say=said.append)
    assert "warming up" not in said


@pytest.mark.parametrize("name", ["max_completion_tokens", "max_tokens", "length"])
def test_a_requests_length_replaces_its_presets_under_any_name(service, name):
    assert service.read({"model": "warlike", name: 3}, is_chat=False).settings.length == 3
    assert service.read({"model": "warlike", name: None}, is_chat=False).settings.length == 6
