import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from data.recipe import RECIPE_VERSION
from training.run.loop import Run
from training.run.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"
STEP = "checkpoints/step-000000001"


@pytest.fixture
def folder(tmp_path):
    return RunFolder(shutil.copytree(FIXTURES / "checkpoint-v1", tmp_path / "run"))


def resume(folder, data=FIXTURES / "corpus-v1"):
    return Run(replace(folder.read_settings(), data=[data]), folder, resume=True)


def test_resumes_version_1(folder):
    run = resume(folder)
    assert [record.step for record in run.train()] == [2, 3]
    assert run.history[-1].validation_perplexity == pytest.approx(223.2702, rel=1e-4)


def test_refuses_other_data(folder, tmp_path):
    (tmp_path / "other.txt").write_text("Quite another story.")
    settings = replace(folder.read_settings(), data=[tmp_path / "other.txt"], recipe_version=RECIPE_VERSION)
    with pytest.raises(ValueError, match="the data has changed"):
        Run(settings, folder, resume=True)


@pytest.mark.parametrize(
    "name", ["run.json", f"{STEP}/checkpoint.json", f"{STEP}/optimizer.npz", f"{STEP}/model.keras"]
)
def test_a_truncated_file_is_named(folder, name):
    path = folder.path / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match=path.name):
        resume(folder)


def test_refuses_pickled_arrays(folder):
    path = folder.path / STEP / "optimizer.npz"
    with np.load(path) as stored:
        arrays = [array.astype(object) for array in stored.values()]
    np.savez(path, *arrays)
    with pytest.raises(ValueError, match="damaged"):
        resume(folder)


def test_refuses_a_later_version(folder):
    (folder.path / STEP / "checkpoint.json").write_text('{"version": 4}')
    with pytest.raises(ValueError, match="version 4"):
        resume(folder)
