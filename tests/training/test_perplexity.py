import keras
import numpy as np
import pytest

from training.perplexity import main


def test_prints_the_models_own_perplexity_last(tiny_model, tiny_model_path, tmp_path, capsys):
    text = "The bell rang three times, and then it stopped."
    (tmp_path / "a.txt").write_text(text)
    ids = np.array([[tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode(text)]])
    losses = keras.losses.sparse_categorical_crossentropy(
        ids[:, 1:], tiny_model(ids[:, :-1]), from_logits=True
    )
    main(["--model", str(tiny_model_path), "--data", str(tmp_path / "a.txt")])
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)
