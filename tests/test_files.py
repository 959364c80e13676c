import os
from pathlib import Path

import pytest

from gpt_keras_common.files import atomic_folder, atomic_write, check_new, remove_partials

DEAD = 999_999_999


def test_only_our_own_abandoned_work_is_cleared(tmp_path):
    kept = [
        f".partial-{os.getpid()}-a.npy",
        ".partial-2-notes.txt",
        ".partial-notes",
        ".partial-download/x.npy",
    ]
    cleared = [f".partial-{DEAD}-a.npy", f".partial-{DEAD}-b.npy/inside"]
    for name in kept + cleared:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    remove_partials(tmp_path, "*.npy")
    assert {path.name for path in tmp_path.iterdir()} == {name.split("/")[0] for name in kept}


def test_a_write_clears_what_a_killed_attempt_at_it_left(tmp_path):
    (tmp_path / f".partial-{DEAD}-a[1].txt").touch()
    with atomic_write(tmp_path / "a[1].txt") as partial:
        partial.write_text("new")
    assert [path.name for path in tmp_path.iterdir()] == ["a[1].txt"]


def test_the_working_folder_is_filled_in_place_or_left_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(KeyboardInterrupt), atomic_folder(Path(".")) as folder:
        (folder / "half").touch()
        raise KeyboardInterrupt
    assert not os.listdir()

    Path(f".partial-{DEAD}-{tmp_path.name}").mkdir()
    with atomic_folder(Path(".")) as folder:
        (folder / "whole").touch()
    assert os.listdir() == ["whole"]
    with pytest.raises(ValueError, match="exists already"):
        check_new(".")
