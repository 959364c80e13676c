import pytest

from data.corpus import open_corpus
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
