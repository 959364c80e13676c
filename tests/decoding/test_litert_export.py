"""The exported LiteRT program, under the manual's client."""

import subprocess
import sys

import numpy as np

from benchmarks import litert_client
from decoding.export import main

CHECK = """
reading = reader("The potato")
np.save("logits.npy", [reading.send(token) for token in (None, 5, 9)])
"""


def test_the_manuals_client_needs_no_tensorflow_and_has_the_models_logits(tiny_model, tmp_path):
    tiny_model.save(tmp_path / "x.keras")
    main(["--model", str(tmp_path / "x.keras"), "--format", "litert", "--out", str(tmp_path / "small")])
    alone = "import sys; sys.modules.update(tensorflow=None, keras=None, gpt_keras=None)\n"
    script = alone + litert_client.script(length=3) + CHECK
    assert len(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split()) == 3

    ids = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The potato"), 5, 9]
    exact, found = tiny_model(np.array([ids]))[0, -3:], np.load(tmp_path / "logits.npy")
    assert 0 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < 0.1
