import os
import subprocess
import sys

import pytest

from data.corpus_cache import open_corpus
from data.prepare import main


@pytest.fixture
def shelf(tmp_path):
    folder = tmp_path / "shelf"
    folder.mkdir()
    story = "It was a dark night, and the ferry did not come.\n\n" * 2
    (folder / "a.txt").write_text(f"*** START OF THE PROJECT GUTENBERG EBOOK A ***\n\n{story}")
    (folder / "catalog.tsv").write_text("file\ttitle\n")
    return folder


def test_show_prints_the_cleaned_text_and_names_what_it_skips(shelf, capsys):
    main([str(shelf), "--show"])
    out, err = capsys.readouterr()
    assert out == "It was a dark night, and the ferry did not come.\n\n" * 2
    assert "catalog.tsv" in err


def test_writes_a_corpus_that_needs_the_text_no_more(shelf, tmp_path, tiny_model, tiny_model_path, capsys):
    main([str(shelf), "--out", str(tmp_path / "corpus"), "--model", str(tiny_model_path)])
    (shelf / "a.txt").unlink()
    corpus = open_corpus([tmp_path / "corpus"], tiny_model.tokenizer)
    assert f"2 paragraphs, {len(corpus.tokens)} tokens" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["--show"], "give the files"),
        (["nowhere", "--show"], "nowhere"),
        (["--books", "0", "--show"], "start at 1"),
    ],
)
def test_bad_input_gets_one_line(argv, message, capsys):
    with pytest.raises(SystemExit) as stop:
        main(argv)
    [line] = capsys.readouterr().err.splitlines()
    assert stop.value.code
    assert message in line


def test_show_and_the_refusal_of_a_full_folder_need_no_tensorflow(shelf):
    script = (
        "import sys; sys.modules['tensorflow'] = None; from data.prepare import main\n"
        "main(['a.txt', '--show']); main(['a.txt', '--out', '.'])"
    )
    result = subprocess.run([sys.executable, "-c", script], cwd=shelf, capture_output=True, text=True)
    assert result.stdout.startswith("It was a dark night")
    assert result.stderr.splitlines()[-1].startswith("error: . exists already")


def test_fills_the_working_folder_if_it_is_empty(shelf, tmp_path, tiny_model_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    main([str(shelf), "--out", ".", "--model", str(tiny_model_path)])
    assert sorted(os.listdir()) == ["corpus.json", "paragraphs.bin", "prompts.bin", "tokens.bin"]
