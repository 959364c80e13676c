import numpy as np
import pytest

from decoding import Classifier, generate_text
from gpt_keras.adapters import Head
from training.discriminator import main
from training.fitting import features


@pytest.fixture
def reviews(tmp_path):
    rng, words = np.random.default_rng(0), {"glad": ["wonderful", "good"], "sad": ["terrible", "bad"]}
    rows = [f"{' '.join(rng.choice(words[label], 6))};{label}" for label in list(words) * 40]
    (tmp_path / "r.csv").write_text("\n".join([*rows, ";glad", "good " * 99 + ";glad"]))
    return tmp_path / "r.csv"


def test_a_head_learns_reports_and_steers(reviews, tiny_model, tiny_model_path, tmp_path, capsys):
    out = tmp_path / "head.keras"
    main(
        [
            "--data",
            str(reviews),
            "--model",
            str(tiny_model_path),
            "--out",
            str(out),
            "--classes",
            "sad",
            "glad",
        ]
    )
    printed = " ".join(capsys.readouterr().out.split())
    assert "r.csv: texts from column 1, labels from column 2" in printed
    assert "81 of 81 rows used, 1 skipped (r.csv:81), 1 cut to 63 tokens" in printed
    assert "0 sad 100.0% of 4 1 glad 100.0% of 4" in printed and Head.read(out).classes == ["sad", "glad"]
    glad, sad = (generate_text(tiny_model, "It", steer=Classifier(out, c), seed=0) for c in ("glad", 0))
    assert glad != sad


def test_hidden_states_are_means_and_are_computed_once(tiny_model, monkeypatch):
    texts = [[5, 6, 7], [8], [9, 9, 9]]
    start = tiny_model.tokenizer.start_id
    expected = [np.mean(tiny_model(np.array([[start, *text]]), return_hidden=True)[0], 0) for text in texts]
    np.testing.assert_allclose(features.mean_hidden(tiny_model, texts), expected, atol=1e-5)
    monkeypatch.setattr(features.tf, "function", None)
    np.testing.assert_allclose(features.mean_hidden(tiny_model, texts), expected, atol=1e-5)


def test_bad_input_is_refused_before_the_model_loads(reviews, tmp_path, refusal):
    flags = ["--model", "absent.keras", "--data", reviews, "--out"]
    (tmp_path / "old.keras").write_text("precious")
    (tmp_path / "v.csv").write_text("Fine day;glad\nSo so, really;meh\nBad day;glad\nWell well;meh\n")
    assert "must end in .keras" in refusal(main, *flags, tmp_path / "head.h5")
    assert "exists already" in refusal(main, *flags, tmp_path / "old.keras")
    assert "glad sad" in refusal(main, *flags, tmp_path / "h.keras", "--classes", "glad")
    assert "'meh'" in refusal(main, *flags, tmp_path / "h.keras", "--valid", tmp_path / "v.csv")
