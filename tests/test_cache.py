import os
import subprocess
import sys

import pytest

from gpt_keras_common import cache


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "my cache"))
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    return tmp_path / "my cache" / "programs"


def test_a_later_command_reuses_the_compiled_program(programs, tiny_model_path):
    def run():
        flags = f"-m decoding.generate --model {tiny_model_path} --seed 1 --length 9"
        text = subprocess.check_output([sys.executable, *flags.split()])
        return text, {file.name: file.stat().st_mtime_ns for file in programs.iterdir()}

    first = run()
    assert first[1] and run() == first


def test_only_the_newest_programs_are_kept(programs):
    programs.mkdir(parents=True)
    for age in range(40):
        (programs / str(age)).touch()
        os.utime(programs / str(age), (0, 1000 - age))
    cache.keep_programs()
    assert sorted(int(file.name) for file in programs.iterdir()) == list(range(32))


def test_other_compiler_flags_get_other_programs(programs, monkeypatch):
    before = cache._builder()
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX2")
    assert cache._builder() != before


def test_a_cache_that_cannot_be_written_is_left_out(programs):
    programs.parent.write_text("a file, not a folder")
    cache.keep_programs()
    assert not os.environ["TF_XLA_FLAGS"]
