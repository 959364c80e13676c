import os
import subprocess
import sys
from pathlib import Path

import pytest

RUN = Path(__file__).parent.parent / "run"


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def python_of_version(path, version):
    """Answers `-c` as that version would, and makes environments in which installing fails."""
    pretend = f"import sys; sys.version_info = {version}"
    check = f'[ "$1" = -c ] && exec "{sys.executable}" -c "{pretend}; $2"'
    return script(
        path,
        f'{check}\nmkdir -p "$3/bin" && ln -s "$0" "$3/bin/python" && ln -s "$(which false)" "$3/bin/pip"',
    )


def run(python, venv):
    env = os.environ | {"PYTHON": str(python), "VENV": str(venv)}
    result = subprocess.run(["bash", RUN, "generate"], env=env, capture_output=True, text=True)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    return line


@pytest.mark.parametrize(
    ("version", "said"), [((3, 10, 14), "needs Python 3.11"), ((3, 11, 0), "Setting up")]
)
def test_an_interpreter_that_cannot_serve_is_not_kept(tmp_path, version, said):
    assert said in run(python_of_version(tmp_path / "python", version), tmp_path / "venv")
    assert not (tmp_path / "venv").exists()


def test_an_environment_that_was_there_is_named_and_left(tmp_path):
    old = python_of_version(tmp_path / "venv/bin/python", (3, 9, 0))
    assert "older than 3.11; delete it" in run(sys.executable, tmp_path / "venv")
    assert old.exists()
