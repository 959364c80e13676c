import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from decoding import generate_text
from gpt_keras_common import cache, program_cache
from gpt_keras_common.commands import command

WHOLE = b"\x0a\x01k\x12\x82\x01" + b"g" * 130 + b"\x1a\x04code"
DEAD = 999_999_999


def program(number):
    return f"0123456789ab__{number}__7__XLA_CPU_JIT.pb"


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "my cache"))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    folder = tmp_path / "my cache" / "programs"
    folder.mkdir(parents=True)
    return folder


def names(folder):
    return {file.name for file in folder.iterdir()}


def test_a_later_command_reuses_the_program_and_outlives_a_cut_one_on_a_full_disk(
    programs, tiny_model, tiny_model_path
):
    def run(seed=1, **options):
        flags = f"-m decoding.generate --model {tiny_model_path} --seed {seed} --length 20"
        text = subprocess.check_output([sys.executable, *flags.split()], **options)
        return text, {file.name: file.stat().st_mtime_ns for file in programs.iterdir()}

    first = run()
    # Commands run on TensorFlow whichever backend the user has chosen.
    assert sorted(name.rpartition(".")[2] for name in first[1]) == ["graph", "pb"]
    text, files = run(seed=2, env=os.environ | {"KERAS_BACKEND": "jax"})
    assert files == first[1] and text.decode() == generate_text(tiny_model, length=20, seed=2) + "\n"

    for file in programs.iterdir():
        file.write_bytes(file.read_bytes()[:-1])
    no_room = run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert no_room == (first[0], {})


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


def test_one_limit_holds_for_all_kinds_and_the_least_recently_used_go_first(programs, monkeypatch):
    root, key = programs.parent, "a" * 16
    users = ["hidden/notes.npy", "mine.txt"]
    old = [f"hidden/{key}.npy", f"corpora/{key}/tokens.bin", f"programs/{program(1)}", "gutenberg/pg11.txt"]
    left_by_a_dead_process(root, *users, *old, f"litert/{key}.tflite")
    add("hidden", f"{key}.npy")
    (root / "in-use" / str(os.getpid())).rename(root / "in-use" / str(DEAD))
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "0.00045")
    add("litert", "b" * 16)
    assert kept(root) == {*users, old[0], old[3], f"litert/{key}.tflite", f"litert/{'b' * 16}"}
    assert not (root / "corpora" / key).exists() and not (root / "in-use" / str(DEAD)).exists()


def test_what_live_processes_use_stays_even_past_the_limit(programs, monkeypatch):
    root = programs.parent
    theirs = ["gutenberg/pg1.txt", f"programs/{program(1)}"]
    left_by_a_dead_process(root, *theirs, "gutenberg/pg2.txt")
    (root / "in-use").mkdir()
    (root / "in-use" / str(os.getppid())).write_text("gutenberg/pg1\nprograms/*\n")
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "0")
    add("hidden", "a" * 16)
    add("hidden", "b" * 16)
    assert kept(root) == {*theirs, f"hidden/{'a' * 16}", f"hidden/{'b' * 16}"}
    monkeypatch.setenv("GPT_KERAS_CACHE_GB", "lots")
    with pytest.raises(ValueError, match="GPT_KERAS_CACHE_GB must be a number"):
        add("hidden", "a" * 16)


def test_any_use_closes_an_open_cache_to_others(programs):
    corpora = programs.with_name("corpora")
    corpora.mkdir()
    for folder in (corpora, programs):
        folder.chmod(0o777)
    program_cache.keep_programs()
    assert {folder.stat().st_mode & 0o777 for folder in programs.parent.iterdir()} == {0o700}
    assert "persistent_cache_directory" in os.environ["TF_XLA_FLAGS"]


def test_programs_cut_anywhere_are_cleared(programs):
    for size in range(len(WHOLE) + 1):
        (programs / program(size)).write_bytes(WHOLE[:size])
    (programs / "graph.pb").touch()
    program_cache.keep_programs()
    assert names(programs) == {program(len(WHOLE)), "graph.pb"}


def test_a_read_only_cache_is_read_unless_it_holds_a_cut_program(programs, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    (programs / program(1)).write_bytes(WHOLE)
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    monkeypatch.setattr("pathlib.Path.unlink", refuse)
    program_cache.keep_programs()
    assert "read_only=true" in os.environ["TF_XLA_FLAGS"]

    monkeypatch.setenv("TF_XLA_FLAGS", "")
    (programs / program(2)).touch()
    program_cache.keep_programs()
    assert not os.environ["TF_XLA_FLAGS"]


def test_a_disk_that_fills_during_a_run_gets_one_line(programs, refusal):
    @command
    def main(argv):
        raise RuntimeError(f"Graph execution error:\n{programs}/x.tmp; No space left on device")

    assert "programs failed during this run (No space left on device)" in refusal(main)


def test_other_compiler_flags_get_other_programs(programs, monkeypatch):
    before = program_cache._builder()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2")
    assert program_cache._builder() != before


def test_a_cache_that_cannot_be_made_is_left_out(programs):
    programs.rmdir()
    programs.write_text("a file, not a folder")
    program_cache.keep_programs()
    assert not os.environ["TF_XLA_FLAGS"]


def test_hidden_states_outlive_a_cut_file_and_a_cache_that_cannot_be_written(
    programs, tiny_model, monkeypatch
):
    from training.fitting import features

    texts = [[5, 6], [7], [8, 9]]
    expected = features.mean_hidden(tiny_model, texts)
    monkeypatch.setattr(features, "_compute", lambda *_: expected)
    [file] = programs.parent.glob("hidden/*.npy")
    whole = file.read_bytes()
    for size in (0, 3, 40, len(whole) - 1):
        file.write_bytes(whole[:size])
        file.with_name(f".partial-{DEAD}-{'a' * 32}.npy").touch()
        np.testing.assert_array_equal(features.mean_hidden(tiny_model, texts), expected)
        assert not any(file.parent.glob(".partial*")) and file.read_bytes() == whole

    monkeypatch.setenv("GPT_KERAS_CACHE", str(file))
    with pytest.warns(UserWarning, match="could not keep anything in"):
        np.testing.assert_array_equal(features.mean_hidden(tiny_model, texts), expected)
