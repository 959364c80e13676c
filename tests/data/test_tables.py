import gzip
import json

import pytest

from data.tables import read_labelled, undo_treebank

ROWS = [
    ("good", "A fine, fine café"),
    ("bad", 'He said "no"; twice'),
    ("good", "Lovely work"),
    ("bad", "Dull"),
]
CSV = 'good,"A fine, fine café"\nbad,"He said ""no""; twice"\ngood,Lovely work\nbad,Dull\n'
TSV = "".join(f"{label}\t{text}\n" for label, text in ROWS)


def read(tmp_path, content, encoding="utf-8", **columns):
    (tmp_path / "t.csv").write_bytes(content.encode(encoding))
    return read_labelled([str(tmp_path / "t.csv")], **columns)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        CSV,
        TSV,
        "Label,Text\n" + CSV,
        "My reviews\n\nverdict,comment\n,\n" + CSV.replace("\n", "\r\n\r\n"),
        'sep=;\nA fine, fine café;Good\n"He said ""no""; twice";BAD\nLovely work; good\nDull;bad\n',
        "id\tremark\tmood\n" + "".join(f"{n}\t{text}\t{label}\n" for n, (label, text) in enumerate(ROWS)),
        "\n".join(json.dumps({"text": text, "label": label}) for label, text in ROWS),
        "# mine\n```json\n" + "".join(f"{json.dumps({'t': t, 'label': c})}\n" for c, t in ROWS) + "```",
        TSV.replace(" ", "\xa0").replace("good", "Good.", 1),
    ],
)
def test_tables_as_people_save_them(tmp_path, content, encoding):
    found = read(tmp_path, content, encoding)
    assert (list(zip(found.labels, found.texts, strict=True)), found.skipped) == (ROWS, [])


def test_a_json_array_is_refused_as_such(tmp_path):
    with pytest.raises(ValueError, match="JSON Lines holds one a line"):
        read(tmp_path, json.dumps([{"text": text, "label": label} for label, text in ROWS], indent=1))


def test_a_stray_quote_in_a_tsv_swallows_no_rows(tmp_path):
    assert read(tmp_path, 'good\t"Opens only\n' + TSV).texts == ['"Opens only', *(text for _, text in ROWS)]


def test_unusable_rows_are_listed(tmp_path):
    assert read(tmp_path, CSV + "good,\n,Orphan\nalone\n").skipped == ["t.csv:5", "t.csv:6", "t.csv:7"]


def test_ambiguity_is_refused_and_a_flag_settles_it(tmp_path):
    table = "a\tb\tc\n" + "".join(f"{label}\t{text}\t{n // 2}\n" for n, (label, text) in enumerate(ROWS))
    with pytest.raises(ValueError, match="--label_column"):
        read(tmp_path, table)
    assert read(tmp_path, table, label_column="C").labels == ["0", "0", "1", "1"]
    with pytest.raises(ValueError, match="t.csv:5 has too many cells"):
        read(tmp_path, CSV + "good,Fine, really\n")


def test_one_file_a_class(tmp_path):
    (tmp_path / "Yes.txt").write_text("a\n\nb\n")
    (tmp_path / "no.txt.gz").write_bytes(gzip.compress(b"c\n"))
    found = read_labelled([str(tmp_path)])
    assert (found.labels, found.texts) == (["yes", "yes", "no"], ["a", "b", "c"])
    assert read_labelled([f"up={tmp_path}/Yes.txt", f"{tmp_path}/no.txt.gz"]).labels == ["up", "up", "no"]


def test_treebank_spacing_is_undone_and_prose_left_alone():
    prose = "It's \"not\" the kids' film (sadly), is it? I don't pay $5."
    assert undo_treebank("It 's `` not '' the kids ' film ( sadly ) , is it ? I do n't pay $ 5 .") == prose
    assert undo_treebank(prose) == prose
