import json

import numpy as np
import pytest

pytest.importorskip("transformers")

from decoding import measures  # noqa: E402
from decoding.evaluate import _parser, _targets, main  # noqa: E402


def test_intervals():
    assert measures.wilson(np.arange(100) < 80) == pytest.approx((0.8, 0.7112, 0.8666), abs=1e-4)
    assert measures.median(np.arange(100)) == pytest.approx((49.5, 39.8, 59.2), abs=0.01)
    assert measures.pooled_distinct([list("abc"), list("abd")], 2).value == 3 / 4


@pytest.mark.parametrize(("control", "topics"), [("space", ("space",)), ("happy.keras", ())])
def test_a_control_is_judged_for_its_topic_beside_a_sentiment(control, topics):
    args = _parser().parse_args(["--control", control, "--sentiment", "positive"])
    assert _targets(args, []) == (topics, True)


def test_bad_input_gives_one_line(refusal, tmp_path):
    (tmp_path / "s").write_text('{"text": "a"}\n{"prompt": "b"}\n')
    assert "give something to evaluate" in refusal(main)
    assert "sample 2 of" in refusal(main, "--samples", tmp_path / "s", "--topic", "space")
    assert "exists already" in refusal(main, "-B", "space", "--out", tmp_path)


@pytest.mark.real
def test_anyones_samples_are_judged(tmp_path):
    texts = [
        "What a wonderful view of the planets and stars!",
        "The rocket launch into orbit was an awful failure.",
        "The judge gave a fair and kind verdict in court.",
        "The priest's sermon was dull and terrible.",
    ]
    (tmp_path / "s").write_text("\n".join(texts))
    main(
        [
            "--samples",
            f"{tmp_path}/s",
            "--topic",
            "space",
            "--sentiment",
            "positive",
            "--out",
            f"{tmp_path}/o",
        ]
    )
    found = json.loads((tmp_path / "o/report.json").read_text())["rows"][0]["measures"]
    assert [found[name][0] for name in ("topic", "sentiment", "control")] == [0.5, 0.5, 0.25]


@pytest.mark.real
def test_a_range_of_strengths_is_kept_and_plotted(tiny_model_path, tmp_path, capsys):
    flags = [
        "-B",
        "space",
        "--strengths",
        "1",
        "2",
        "--num_samples",
        "1",
        "--length",
        "4",
        "--out",
        str(tmp_path),
    ]
    main(["--model", str(tiny_model_path), *flags])
    rows = [json.loads(line)["row"] for line in (tmp_path / "samples.jsonl").read_text().splitlines()]
    assert rows == ["unsteered"] * 20 + ["strength 1"] * 20 + ["strength 2"] * 20
    assert (tmp_path / "control.png").read_bytes().startswith(b"\x89PNG")
    assert "all-MiniLM-L6-v2" in capsys.readouterr().out
