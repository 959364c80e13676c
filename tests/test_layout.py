import ast
import subprocess
import sys
from pathlib import Path

import pytest

from gpt_keras_common.script import COMMANDS

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "gpt_keras_common": set(),
    "gpt_keras": {"gpt_keras_common"},
    "decoding": {"gpt_keras", "gpt_keras_common"},
    "data": {"gpt_keras", "gpt_keras_common"},
    "training": {"gpt_keras", "gpt_keras_common", "decoding", "data"},
}


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way_and_only_the_judges_use_a_peer(package):
    for file in (ROOT / package).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        imported = {name.split(".")[0] for name in names}
        assert imported & set(MAY_IMPORT) <= MAY_IMPORT[package] | {package}, file
        assert file.name == "judges.py" or not imported & {"torch", "transformers", "keras_hub"}, file


@pytest.mark.parametrize("name", COMMANDS)
def test_help_needs_no_tensorflow_and_ignores_a_users_packages(name, tmp_path):
    for package in ("data", "training"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise RuntimeError")
    script = "import sys; sys.modules['tensorflow'] = None; import gpt_keras_common.script as s"
    script += f"; s.main([{name!r}, '-h'])"
    assert COMMANDS[name] in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
