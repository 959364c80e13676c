"""Runs that earlier releases stored."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpt_keras
from training.run.loop import Run
from training.run.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path / "cache"))


def test_a_run_on_raw_text_resumes_from_its_cached_corpus_to_the_result_of_its_own_release(tmp_path):
    shutil.copytree(FIXTURES / "corpus-v1", tmp_path / "cache/corpora/0123456789abcdef")
    folder = RunFolder(shutil.copytree(FIXTURES / "checkpoint-v1", tmp_path / "run"))
    run = Run(replace(folder.read_settings(), data=[tmp_path / "moved away"]), folder, resume=True)
    assert [record.step for record in run.train()] == [2, 3]
    assert run.history[-1].validation_perplexity == pytest.approx(223.2702, rel=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_without_that_corpus_it_prepares_the_text_again_and_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "run-v1-text", tmp_path / "stored"))
    folder = RunFolder(Path("run"))
    with pytest.warns(UserWarning, match="prepared by today's rules"):
        run = Run(folder.read_settings(), folder, resume=True)
    assert [record.step for record in run.train()] == [2, 3]
    assert [record.step for record in run.history if record.validation_perplexity] == [1, 3]
    assert run.history[1].loss == pytest.approx(5.637453) and folder.model.exists()


def test_resumes_a_checkpoint_of_version_3_whose_start_is_its_best(tmp_path):
    folder = RunFolder(shutil.copytree(FIXTURES / "checkpoint-v3", tmp_path / "run"))
    start = gpt_keras.load(folder.checkpoints / "step-000000000")
    run = Run(replace(folder.read_settings(), data=[FIXTURES / "corpus-v1"], lr=1e-6), folder, resume=True)
    assert [record.step for record in run.train()] == [2, 3] and run.best.step == 0
    np.testing.assert_equal(gpt_keras.load(folder.path).get_weights(), start.get_weights())


def test_reads_the_settings_of_version_2():
    recipe = RunFolder(FIXTURES / "run-v2").read_settings().recipe
    assert (recipe.version, recipe.unwrap, recipe.text_column) == (2, "never", "tweet")


def test_reads_the_settings_of_version_5():
    settings = RunFolder(FIXTURES / "run-v5").read_settings()
    assert (settings.lr, settings.pad_to) == (3e-4, 8)
