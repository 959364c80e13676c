import os

import numpy as np
import pytest

from gpt_keras_common import cache

DEAD = 999_999_999


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "my cache"))
    (tmp_path / "my cache").mkdir()
    return tmp_path / "my cache"


def add(kind, name, size=100_000):
    def write(path):
        path.write_bytes(bytes(size))

    return cache.cached(kind, name, lambda path: path.read_bytes() and path, write, pytest.fail)


def left_by_a_dead_process(root, *paths):
    """Entries of 100 kB, the first being the oldest."""
    for age, path in enumerate(paths):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(bytes(100_000))
        for made in (root / path, (root / path).parent):
            os.utime(made, (age, age))


def kept(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.stat().st_size == 100_000}


def test_one_limit_holds_for_all_kinds_and_the_least_recently_used_go_first(root, monkeypatch):
    key = "a" * 16
    users = ["hidden/notes.npy", "mine.txt"]
    old = [
        f"hidden/{key}.npy",
        f"corpora/{key}/tokens.bin",
        f"litert/{'c' * 16}.tflite",
        "gutenberg/pg11.txt",
    ]
    left_by_a_dead_process(root, *users, *old, f"litert/{key}.tflite")
    add("hidden", f"{key}.npy")
    (root / "in-use" / str(os.getpid())).rename(root / "in-use" / str(DEAD))
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "0.00045")
    add("litert", "b" * 16)
    assert kept(root) == {*users, old[0], old[3], f"litert/{key}.tflite", f"litert/{'b' * 16}"}
    assert not (root / "corpora" / key).exists() and not (root / "in-use" / str(DEAD)).exists()


def test_what_live_processes_use_stays_even_past_the_limit(root, monkeypatch):
    theirs = ["gutenberg/pg1.txt", f"litert/{'c' * 16}.tflite"]
    left_by_a_dead_process(root, *theirs, "gutenberg/pg2.txt")
    (root / "in-use").mkdir()
    (root / "in-use" / str(os.getppid())).write_text("gutenberg/pg1\nlitert/*\n")
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "0")
    add("hidden", "a" * 16)
    add("hidden", "b" * 16)
    assert kept(root) == {*theirs, f"hidden/{'a' * 16}", f"hidden/{'b' * 16}"}
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "lots")
    with pytest.raises(ValueError, match="GPT_KERAS_CACHE_GB must be a number"):
        add("hidden", "a" * 16)


def test_any_use_closes_an_open_cache_to_others(root):
    for name in ("corpora", "litert"):
        (root / name).mkdir()
        (root / name).chmod(0o777)
    add("hidden", "a" * 16)
    assert {folder.stat().st_mode & 0o777 for folder in root.iterdir()} == {0o700}


def test_hidden_states_outlive_a_cut_file_and_a_cache_that_cannot_be_written(root, tiny_model, monkeypatch):
    from training.fitting import features

    texts = [[5, 6], [7], [8, 9]]
    expected = features.mean_hidden(tiny_model, texts)
    monkeypatch.setattr(features, "_compute", lambda *_: expected)
    [file] = root.glob("hidden/*.npy")
    whole = file.read_bytes()
    for size in (0, 3, 40, len(whole) - 1):
        file.write_bytes(whole[:size])
        file.with_name(f".partial-{DEAD}-{'a' * 32}.npy").touch()
        np.testing.assert_array_equal(features.mean_hidden(tiny_model, texts), expected)
        assert not any(file.parent.glob(".partial*")) and file.read_bytes() == whole

    monkeypatch.setenv("GPT_KERAS_CACHE", str(file))
    with pytest.warns(UserWarning, match="could not keep anything in"):
        np.testing.assert_array_equal(features.mean_hidden(tiny_model, texts), expected)
