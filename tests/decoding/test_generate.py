import io
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import decoding
import gpt_keras
from decoding import About, Tone, Topic, generate_text, stream_text
from decoding.generate import _parser, main
from decoding.terminal import display, goal_flags
from gpt_keras.adapters import ValueShift

PUBLISHED = """-B military --cond_text The --length 50 --gamma 1.5 --num_iterations 3 --num_samples 10
--stepsize 0.03 --window_length 5 --kl_scale 0.01 --gm_scale 0.99 --colorama --sample"""


@pytest.fixture
def run(tiny_model, capsys, monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(gpt_keras, "load", lambda *_, **__: tiny_model)  # Its programs are compiled already.

    def run(*argv):
        main([str(arg) for arg in argv])
        return capsys.readouterr()

    return run


def test_an_unseeded_run_reports_a_seed_that_repeats_it(run):
    out, err = run("--top_p", 0.9)
    assert run("--top_p", 0.9, "--seed", re.fullmatch(r"seed (\d+)\n", err)[1]) == (out, "")


def test_json_has_a_line_for_each_sample_of_each_prompt(run, tiny_model, tmp_path):
    (tmp_path / "p").write_bytes("The café\r\n\r\nA war \r\n".encode("utf-16"))
    out, _ = run("--prompts", tmp_path / "p", "--num_samples", 2, "--seed", 7, "--length", 5, "--json")
    lines = [json.loads(line) for line in out.splitlines()]
    assert [(line["prompt"], line["index"]) for line in lines] == [
        (p, i) for p in ("The café", "A war") for i in (0, 1)
    ]
    assert lines[2]["text"] == generate_text(tiny_model, "A war", seed=7, length=5)
    assert (len(lines[2]["token_ids"]), lines[2]["seed"], lines[2]["finish_reason"]) == (5, 7, "length")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", '{"prompt": "The", "require": ["zebra"], "length": 12}\n{"Prompt": "A", "about": "war"}'),
        ("p.csv", "Prompt;Require;Length;About;id\nThe;zebra;12;;1\nA;;;war;2\n"),
    ],
)
def test_a_row_of_prompts_is_written_with_its_own_options(
    run, tiny_model, tiny_model_path, tmp_path, name, content
):
    (tmp_path / name).write_text(content)
    flags = ["--model", tiny_model_path, "--require", "moon", "--seed", 1, "--length", 6, "--json"]
    out, _ = run("--prompts", tmp_path / name, *flags)
    assert [json.loads(line)["text"] for line in out.splitlines()] == [
        generate_text(tiny_model, "The", require=["moon", "zebra"], seed=1, length=12),
        generate_text(tiny_model, "A", steer=About("war"), require="moon", seed=1, length=6),
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [('"top_p": 2', "p.jsonl, line 2: top_p must be"), ('"required": "a"', "did you mean require?")],
)
def test_a_bad_row_of_prompts_is_named(refusal, tmp_path, row, cause):
    (tmp_path / "p.jsonl").write_text(f'{{"prompt": "A"}}\n{{"prompt": "B", {row}}}')
    assert cause in refusal(main, "--prompts", tmp_path / "p.jsonl")


@pytest.mark.filterwarnings("default::UserWarning")
@pytest.mark.parametrize("flags", [[], ["--json"], ["-B", "space", "--colorama"], ["--interactive"]])
def test_a_long_prompt_gets_one_notice(run, monkeypatch, flags):
    monkeypatch.setattr(sys, "stdin", io.StringIO("The\nThe\n"))
    _, err = run("--prompt", " war" * 99, "--length", 3, "--seed", 0, *flags)
    assert err.count("notice: the prompt is too long") == 1


@pytest.mark.parametrize("prompt", ["The film was", "The film was "])
def test_a_choice_is_printed_as_a_word_of_its_own(run, prompt):
    assert run("--prompt", prompt, "--choice", "good").out == "The film was good\n"
    assert (
        run("--prompt", prompt, "--choice", "good", "--num_samples", 2).out.count("The film was good\n") == 2
    )


@pytest.mark.parametrize("samples", [1, 2])
def test_the_suffix_is_printed_after_the_passage(run, tiny_model, samples):
    out, _ = run(
        "--prompt", "A day.", "--suffix", "The end.", "--length", 6, "--seed", 0, "--num_samples", samples
    )
    passage = generate_text(tiny_model, "A day.", suffix="The end.", length=6, seed=0)
    assert f"A day.{display.printable(passage)}The end.\n" in out


def test_the_published_command_shows_a_baseline_and_colours_the_bag(run):
    out, _ = run(*PUBLISHED.split(), "--seed", 3)
    assert re.findall(r"^== (.*) ==$", out, re.M) == ["unsteered", *(f"steered {n}" for n in range(1, 11))]
    assert set(re.findall("\x1b\\[1;31m(.*?)\x1b", out)) & {"army", "war", "soldier"}


def test_bags_and_heads_combine_and_best_of_reports_scores(run, tiny_head_path):
    flags = ["-B", "space;military:-0.5", "-D", f"{tiny_head_path}:2", "--class_label", 1, "--best_of", 4]
    out, _ = run(*flags, "--cond_text", "Ignored", "--uncond", "--json", "--length", 8)
    line = json.loads(out)
    assert line["prompt"] == "" and set(line["scores"]) == {"total", "attribute", "fluency", "diversity"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--top_p 1.5", "top_p must be in (0, 1], got 1.5"),
        ("--temperature nan", "temperature must be"),
        ("--length 1000000", "length must be a whole number from 1 to 100,000"),
        ("--num_samples 100000 --best_of 2", "limit of 100,000"),
        ("--model no/such/file.keras", "unknown model"),
        ("-B nonsense", "unknown bag 'nonsense'"),
        ("-B empty.txt", "empty.txt is empty"),
        ("-B space:nan", "a weight must be"),
        ("-B space --strength 1 --stepsize 0.1", "give only one"),
        ("--strength 2", "give -B, -D or"),
        ("-D mine.keras", "--class_label"),
        ("-D sentiment", "each -D needs one --class_label"),
        ("-D sentiment --class_label -1", "each -D needs one --class_label"),
        ("--about a\udcff", "--about is not valid Unicode"),
        ("--json_schema absent.json", "absent.json"),
        ("--instead_of calm", "must follow an --about or --tone"),
        ("--ban absent.txt", "absent.txt"),
        ("--require war --ban WAR", "which is banned"),
        ("-D sentiment --class_label 9", "2 very_positive"),
        ("-D nonsense --class_label 1", "nor one of clickbait, sentiment"),
        ("-D empty.txt --class_label 1", "damaged"),
        ("--prompts empty.txt", "holds no text"),
        ("--prompts absent.txt", "absent.txt"),
        ("--greedy --best_of 3", "needs sampling"),
    ],
)
def test_bad_input_gives_one_line(refusal, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").write_text("\n\n")
    assert cause in refusal(main, *flags.split())


@pytest.mark.parametrize("ending", ["pipe", "interrupt"])
def test_a_closed_pipe_ctrl_c_and_an_ascii_console_are_quiet(tiny_model_path, monkeypatch, ending):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    flags = ["--model", tiny_model_path, "--prompt", "🐉", "--length", "100000", "--greedy"]
    command = [sys.executable, "-m", "decoding.generate", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(5).startswith(b"?")
        process.stdout.close() if ending == "pipe" else process.send_signal(signal.SIGINT)
        assert not process.stderr.read().strip()
    assert process.returncode == (141 if ending == "pipe" else 130)


def test_a_writer_steers_undoes_retries_and_saves(run, tiny_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.txt").write_text("mine")
    lines = "/sentences off|The war|/retry|/topic ???|/sentiment neutral|/Topic space|/strength 2"
    lines += "|And|/save a.txt||/undo|/strength lots|/save taken.txt|/save a.txt|/nonsense"
    monkeypatch.setattr(sys, "stdin", io.StringIO(lines.replace("|", "\n")))
    _, err = run("--interactive", "--seed", 5, "--length", 8)
    story = "The war" + generate_text(tiny_model, "The war", seed=6, length=8) + " And"
    story += generate_text(tiny_model, story, steer=Topic("space"), strength=2, seed=7, length=8)
    assert (tmp_path / "a.txt").read_bytes().decode() == story + "\n"
    assert (tmp_path / "taken.txt").read_text() == "mine"
    causes = ["needs words", "was made for", "must be a number", "exists already", "see /help"]
    errors = [line for line in err.splitlines() if line.startswith("error: ")]
    assert all(cause in line for cause, line in zip(causes, errors, strict=True))


@pytest.mark.parametrize("ending", ["/quit", "", "/save saved.txt", "/save saved.txt\n/undo\n/quit"])
def test_a_story_that_was_not_saved_is_kept(run, monkeypatch, tmp_path, ending):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(decoding, "stream_text", lambda *_, **__: [" ended."])
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"The war\n{ending}"))
    _, err = run("--interactive")
    kept = [Path(path).read_text() for path in re.findall("The story is kept in (.*)", err)]
    assert kept == (["The war\n"] if "undo" in ending else [] if "save" in ending else ["The war ended.\n"])


def test_a_writer_steers_in_plain_words_on_any_model(run, tiny_model, monkeypatch):
    lines = ["/tone calm", "/sentiment positive", "/topic a war:2", "/sentiment off", "The"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    out, err = run("--interactive", "--seed", 5, "--length", 8, "--stop", "\n")
    steer = [Tone("calm"), About("a war", 2)]
    expected = generate_text(
        tiny_model, "The", steer=steer, seed=5, length=8, stop="\n", whole_sentences=True
    )
    assert "error" not in err and out == display.printable(expected) + "\n"


def test_a_writer_requires_bans_and_sets_the_decoder(run, tiny_model, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "banned.txt").write_text("army\r\nstar\r\n", "utf-16")
    lines = ["/length 30", "/temperature 0.7", "/require war", "/require OFF", "/ban banned.txt", "/ban the"]
    lines += ['/require "well, then" good day, Zoë']
    refused = {
        "/require The moon": "which is banned",
        "/ban absent.txt": "absent.txt",
        "/length 6": "the required phrases take",
        "/length 7.5": "a number such as 80",
        "/temperature -1": "temperature must be",
        "/sentences maybe": "on or off",
    }
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*lines, *refused, "A day"])))
    out, err = run("--interactive", "--seed", 5, "--greedy", "--ban", "moon")
    rules = {"require": ["well, then", "good day", "Zoë"], "ban": ["moon", "army", "star", "the"]}
    expected = generate_text(
        tiny_model, "A day", seed=5, length=30, temperature=0.7, whole_sentences=True, **rules
    )
    assert out == display.printable(expected) + "\n"
    assert 'Banned: "moon", "army", "star", "the"' in err
    errors = [line for line in err.splitlines() if line.startswith("error: ")]
    assert all(cause in line for cause, line in zip(refused.values(), errors, strict=True))


def test_a_writer_brings_a_head_and_a_control(run, tiny_model, tiny_head_path, monkeypatch, tmp_path):
    def goals_in_words(model, *story, steer, **options):
        stream_text(model, *story, steer=steer, **options)  # It checks the goals, and compiles nothing.
        words = [f"{type(goal).__name__} {getattr(goal, 'label', '')} {goal.weight}" for goal in steer]
        return [", ".join(words) or "no goals"]

    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(tiny_head_path, tmp_path / "my head.keras")
    ValueShift.for_model(tiny_model, depth=2, width=32, tokens=9).write(tmp_path / "mine.keras")
    lines = ["/head ~/my head.keras", '/head "~/my head.keras":2 Positive', "/control ~/mine.keras:-1"]
    lines += ["The", "/head off", "/control off", "/retry"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    monkeypatch.setattr(decoding, "stream_text", goals_in_words)
    out, err = run("--interactive")
    assert out.splitlines() == ["Classifier positive 2.0, Control  -1.0", "no goals"]
    assert re.findall("^error: (.{20})", err, re.M) == ["a head needs a class"]


def test_a_stop_at_the_full_stop_takes_the_place_of_whole_sentences(run, tiny_model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("The"))
    out, _ = run("--interactive", "--seed", 5, "--length", 8, "--stop", ".")
    assert out == display.printable(generate_text(tiny_model, "The", seed=5, length=8, stop=".")) + "\n"


def test_flags_become_goals():
    parser = _parser()
    flags = [
        "--about",
        "the 3:10 to Yuma:-0.5",
        "--tone",
        "dry",
        "--instead_of",
        "wet",
        "--about",
        "John 3:16",
    ]
    args = parser.parse_args([*flags, "-D", "Sentiment:2", "-D", "clickbait", "--stepsize", "0.1"])
    goal_flags.check_goals(parser, args)
    train, dry, verse, mood, bait = goal_flags.goals(args)
    assert (train.text, train.weight, train.instead_of) == ("the 3:10 to Yuma", -0.5, None)
    assert (dry.instead_of, verse.text, verse.weight) == ("wet", "John 3:16", 1)
    assert (mood.label, mood.weight, bait.label) == ("very_negative", 2, "clickbait")


def test_phrases_come_from_files_and_a_plain_word_is_never_a_file(
    run, tiny_model_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wanted.txt").write_text("good day\r\n\r\nZoë\r\n", "utf-16")
    (tmp_path / "army").write_text("moon")
    out, err = run(
        "--model",
        tiny_model_path,
        "--require",
        "wanted.txt",
        "army",
        "--json",
        "--length",
        20,
        "--verbosity",
        "verbose",
    )
    sample = json.loads(out)
    assert all(phrase in sample["text"] for phrase in ("good day", "Zoë", "army"))
    assert err.count("log p") == len(sample["token_ids"])
