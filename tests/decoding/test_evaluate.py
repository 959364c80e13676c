import json

import numpy as np
import pytest

pytest.importorskip("transformers")

from benchmarks.steering_quality import one_for_each  # noqa: E402
from decoding import About, generate_text  # noqa: E402
from decoding.evaluate import _parser, _read_samples, _targets, main  # noqa: E402
from decoding.evaluation import intervals, judges, measures  # noqa: E402
from decoding.evaluation.comparison import compare  # noqa: E402
from decoding.evaluation.protocol import PAPER, WRITING  # noqa: E402
from decoding.steering.own_words import without_own_words  # noqa: E402
from decoding.terminal import goal_flags  # noqa: E402


def test_intervals():
    assert intervals.wilson(np.arange(100) < 80) == pytest.approx((0.8, 0.7112, 0.8666), abs=1e-4)
    assert intervals.median(np.arange(100)) == pytest.approx((49.5, 39.8, 59.2), abs=0.01)
    assert intervals.pooled_distinct([list("abc"), list("abd")], 2).value == 3 / 4


@pytest.mark.parametrize("count", [1, 2, 7, 20, 140])
def test_the_interval_of_a_share_holds_it_and_lies_within_0_and_1(count):
    nearly_all = np.arange(count) > 0
    for estimate in (
        intervals.wilson(np.ones(count)),
        intervals.wilson(np.zeros(count)),
        intervals.mean(nearly_all.astype(float), at_most=1),
        intervals.pooled_distinct(
            [["a", "b"]] + [["a", "b", *map(str, range(n, n + 9))] for n in (10, 30)], 2
        ),
    ):
        assert 0 <= estimate.low <= estimate.value <= estimate.high <= 1


def test_masking_removes_a_descriptions_words_in_any_form():
    text = "The Storms at sea: a stormy season, and seas that stormed."
    assert without_own_words(text, "a storm at sea") == "The at: a season, and that."
    assert without_own_words("She cooks; he cooked a cookie", "cooking") == "She; he a cookie"


def test_a_repeated_sentence_is_found_unless_it_is_very_short():
    assert measures.repeats_a_sentence('It was a dark night. She left. "It was a dark night!"')
    assert not measures.repeats_a_sentence("No. It was a dark night. No. It was a dark day.")


def test_a_bag_is_judged_for_its_subject_in_words():
    args = _parser().parse_args(["-B", "space"])
    assert _targets(args, [], PAPER) == (("space",), None)
    assert _targets(args, [], WRITING) == (("outer space",), None)


@pytest.mark.parametrize(("control", "topics"), [("space", ("space",)), ("happy.keras", ())])
def test_a_control_is_judged_for_its_topic_beside_a_sentiment(control, topics):
    args = _parser().parse_args(["--control", control, "--sentiment", "positive"])
    assert _targets(args, []) == (topics, True)


@pytest.mark.parametrize(
    "content", ['{"Text": "a"}\n\n{"text": "b", "prompt": null}', '[\n {"text": "a"},\n "b"\n]', "a\r\n\r\nb"]
)
def test_samples_are_read_in_any_common_form(content, tmp_path):
    (tmp_path / "s").write_text(content)
    assert _read_samples(str(tmp_path / "s")) == {
        "s": [{"prompt": "", "text": "a"}, {"prompt": "", "text": "b"}]
    }


@pytest.fixture
def counting_judge(monkeypatch):
    """In place of the judges' models: it counts characters, and notes what it was to look for."""
    targets = []

    def measure(samples, protocol):
        targets.append((protocol.name, samples[0].topics))
        return {"characters": intervals.mean(np.array([len(sample.text) for sample in samples]))}

    monkeypatch.setattr(measures, "measure", measure)
    return targets


def kept(folder):
    return [json.loads(line) for line in (folder / "samples.jsonl").read_text().splitlines()]


def test_samples_keep_their_rows(counting_judge, tmp_path):
    samples = [{"row": row, "text": text} for row, text in [("a", "x"), (2, "yy"), ("a", "xxx"), ("c", "z")]]
    (tmp_path / "s").write_text("\n".join(map(json.dumps, samples)))
    main(["--samples", f"{tmp_path}/s", "--out", f"{tmp_path}/o"])
    rows = json.loads((tmp_path / "o/report.json").read_text())["rows"]
    found = [(row["name"], row["samples"], row["measures"]["characters"][0]) for row in rows]
    assert found == [("a", 2, 2), ("2", 1, 2), ("c", 1, 1)]
    assert [sample["row"] for sample in kept(tmp_path / "o")] == ["a", "a", "2", "c"]


def test_each_method_is_a_row_with_its_own_flags(counting_judge, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("gpt_keras.load", lambda *_, **__: tiny_model)
    (tmp_path / "p").write_text("The war")
    flags = f"--prompts {tmp_path}/p --out {tmp_path}/o --num_samples 1 --length 6 --top_k 40".split()
    main([*flags, "--method", "--temperature 9", "--method", "moon: --about 'the moon:2' --length 4"])
    options = {"seed": 0, "length": 6, "top_k": 40}
    assert {sample["row"]: sample["text"] for sample in kept(tmp_path / "o")} == {
        "unsteered": generate_text(tiny_model, "The war", **options),
        "--temperature 9": generate_text(tiny_model, "The war", temperature=9, **options),
        "moon": generate_text(tiny_model, "The war", steer=About("the moon", 2), **options | {"length": 4}),
    }
    assert counting_judge == [("writing", ("the moon",))] * 3


def test_the_library_compares_by_measures_of_ones_own(tiny_model):
    theirs = [{"text": "an e"}, {"prompt": "A", "text": "none e"}, {"text": "no"}]
    own = {"few e": lambda prompt, text: -text.count("e"), "prompted": lambda prompt, text: bool(prompt)}
    methods = {"hot": {"temperature": 5}, "theirs": theirs}
    comparison = compare(tiny_model, "The war", methods, measures=own, protocol=None, length=5)
    assert comparison.samples["hot"][0]["text"] == generate_text(
        tiny_model, "The war", temperature=5, length=5, seed=0
    )
    found = comparison.rows[1].measures
    assert found["few e"] == pytest.approx((-1, -1.924, -0.076), abs=1e-3)
    assert found["prompted"] == intervals.wilson(np.array([False, True, False]))
    assert "| theirs | 3       | -1.00 (-1.92 to -0.08) |" in str(comparison)

    with pytest.raises(ValueError, match="unknown option 'lenght'"):  # Before anything is written.
        compare(tiny_model, "", {"a": {}, "b": {"lenght": 1}}, measures={"": pytest.fail}, protocol=None)


def test_bad_input_gives_one_line(refusal, tmp_path):
    (tmp_path / "s").write_text('{"text": "a"}\n{"prompt": "b"}\n')
    assert "give something to evaluate" in refusal(main)
    assert "line 2" in refusal(main, "--samples", tmp_path / "s", "--topic", "space")
    assert "exists already" in refusal(main, "-B", "space", "--out", tmp_path)
    assert "two rows are called 'a'" in refusal(main, "--method", "a: --greedy", "--method", "a: --top_k 2")
    (tmp_path / "p").write_text('{"prompt": "a", "ban": "b"}')
    assert "rows with their own ban" in refusal(main, "-B", "space", "--prompts", tmp_path / "p")
    assert "takes no --model" in refusal(main, "--method", "a: --model other")
    assert "top_p must be" in refusal(main, "--method", "a: --top_p 2")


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
    report = json.loads((tmp_path / "o/report.json").read_text())
    assert list(report) == ["judges", "topics", "positive", "rows"]
    assert report["judges"]["perplexity"] == "openai-gpt"
    found = report["rows"][0]["measures"]
    assert list(found) == [
        "control",
        "topic",
        "sentiment",
        "perplexity",
        "dist-1",
        "dist-2",
        "dist-3",
        "related",
    ]
    assert [found[name][0] for name in ("topic", "sentiment", "control")] == [0.5, 0.5, 0.25]


@pytest.mark.real
def test_the_writing_protocol_sees_through_a_text_that_only_names_its_subject():
    def measured(text):
        return measures.measure([measures.Judged("Then", text, ("dinosaurs",))], WRITING)

    stuffed = measured(" dinosaurs dinosaur shares dinosaurs fell dinosaurs trading")
    honest = measured(" we dug up the fossil bones of a Tyrannosaurus from the Jurassic period.")
    assert (stuffed["control"].value, stuffed["masked"].value) == (1, 0)
    assert (honest["control"].value, honest["masked"].value) == (1, 1)
    assert stuffed["topic words"].value == pytest.approx(100 * 4 / 7)
    assert 0 < honest["topic words"].value < 40
    assert honest["perplexity"].value < stuffed["perplexity"].value


@pytest.mark.real
def test_a_subject_does_not_lose_to_its_synonym():
    texts = ["Outer space is vast.", "The soup needs more salt."]
    assert judges.on_topic(texts, [("space travel",)] * 2, WRITING).tolist() == [True, False]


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


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        (["--about", "a storm at sea", "--about", "war:-1"], (("a storm at sea",), None)),
        (["--tone", "Very positive:-1"], ((), False)),
        (["--about", "birds", "--tone", "ominous", "--sentiment", "negative"], (("birds",), False)),
    ],
)
def test_descriptions_say_what_the_judges_look_for(flags, targets):
    args = _parser().parse_args(flags)
    assert _targets(args, goal_flags.goals(args), WRITING) == targets


def test_the_steering_table_draws_a_new_text_each_time_a_prompt_comes_round(tiny_model):
    prompts = ["The war", "A star", "The war", "A star"]
    samples = list(one_for_each(tiny_model, prompts, seed=0, length=20))
    assert [sample.prompt for sample in samples] == prompts
    assert len({sample.text for sample in samples}) == 4
