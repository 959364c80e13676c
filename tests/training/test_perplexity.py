import shutil

import keras
import numpy as np
import pytest

from training.perplexity import main
from training.run.run_folder import RunFolder
from training.run.run_settings import Settings


def test_prints_the_models_own_perplexity_last(tiny_model, tiny_model_path, tmp_path, capsys):
    text = "The bell rang three times, and then it stopped."
    (tmp_path / "a.txt").write_text(text)
    ids = np.array([[tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode(text)]])
    losses = keras.losses.sparse_categorical_crossentropy(
        ids[:, 1:], tiny_model(ids[:, :-1]), from_logits=True
    )
    main(["--model", str(tiny_model_path), "--data", str(tmp_path / "a.txt")])
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)


def test_held_out_text_is_found_by_the_runs_own_recipe(tiny_model_path, tmp_path, capsys):
    books = tmp_path / "books"
    books.mkdir()
    (books / "long.txt").write_text("The army went to war. " * 40)
    (books / "short.txt").write_text("The moon")

    def tokens_scored(recipe_version):
        folder = RunFolder(tmp_path / f"run {recipe_version}")
        folder.begin(Settings(data=[books.resolve()], recipe_version=recipe_version))
        shutil.copy(tiny_model_path, folder.model)
        main(["--model", str(folder.path), "--data", str(books), "--held_out"])
        return int(capsys.readouterr().out.split()[0])

    assert tokens_scored(1) == 2  # The short book, where today the long one's tail is held out.
    assert tokens_scored(2) > 20
