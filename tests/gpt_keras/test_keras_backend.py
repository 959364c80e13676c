import importlib
import sys

import pytest

from gpt_keras.backends import keras_check

ADVICE = "needs Keras's tensorflow backend, not {}: set KERAS_BACKEND=tensorflow"


def test_another_backend_is_named(monkeypatch):
    monkeypatch.setattr("keras.backend.backend", lambda: "torch")
    with pytest.raises(ImportError, match=ADVICE.format("torch")):
        importlib.reload(keras_check)


def test_so_is_one_that_is_chosen_but_not_installed(monkeypatch, tmp_path):
    (tmp_path / "keras.py").write_text("import jax")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "keras")
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=ADVICE.format("jax")):
        importlib.reload(keras_check)
