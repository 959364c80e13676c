"""A stored run keeps the recipe that it began with. The figures here are release 0.1's own."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from data.recipe import Recipe
from training.run.loop import Run
from training.run.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_a_run_that_release_0_1_began_on_raw_text_resumes_with_its_own_batches(tmp_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "empty cache"))
    monkeypatch.chdir(shutil.copytree(FIXTURES / "run-v1-text", tmp_path / "stored"))
    folder = RunFolder(Path("run"))
    settings = folder.read_settings()
    with pytest.warns(UserWarning), pytest.raises(ValueError, match="the data has changed"):
        Run(replace(settings, recipe_version=Recipe.version), folder, resume=True)

    run = Run(settings, folder, resume=True)
    assert (run.split.training, run.split.held_out) == ([(121, 835)], ["code.jsonl"])
    assert [record.loss for record in run.train()] == pytest.approx([5.527949, 5.332174], rel=1e-4)
    assert run.history[-1].validation_perplexity == pytest.approx(159.0081, rel=1e-4)


def test_reads_the_settings_of_version_2():
    recipe = RunFolder(FIXTURES / "run-v2").read_settings().recipe
    assert (recipe.version, recipe.unwrap, recipe.text_column) == (2, "never", "tweet")
