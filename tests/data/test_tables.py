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
        json.dumps([{"text": text, "label": label} for label, text in ROWS], indent=1),
        "Exported,2024-05-01\nLabel,Text\n" + CSV.replace("\n", ",\n"),
        "Label,Text\n" + CSV.replace('""', '\\"').replace('"\n', '" \n'),
        "".join(f"__label__{label} {text}\n" for label, text in ROWS),
        "Review\n" + CSV,
        "| Label | Text |\n|---|:---|\n" + "".join(f"| {label} | {text} |\n" for label, text in ROWS),
        TSV.replace(" ", "\xa0").replace("good", "Good.", 1),
    ],
)
def test_tables_as_people_save_them(tmp_path, content, encoding):
    found = read(tmp_path, content, encoding)
    assert (list(zip(found.labels, found.texts, strict=True)), found.skipped) == (ROWS, [])


def test_a_stray_quote_in_a_tsv_swallows_no_rows(tmp_path):
    assert read(tmp_path, 'good\t"Opens only\n' + TSV).texts == ['"Opens only', *(text for _, text in ROWS)]


def test_a_first_row_with_a_label_of_its_own_is_no_header(tmp_path):
    assert read(tmp_path, "mixed\tIt had its good and bad days\n" + TSV * 2).labels[0] == "mixed"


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


def numbered(count, text_first=True):
    rows = [(f"Stay number {n} went by", "good" if n % 2 else "bad") for n in range(count)]
    return ["text,label" if text_first else "label,text"] + [
        ",".join(row[:: 1 if text_first else -1]) for row in rows
    ]


@pytest.mark.parametrize("text_first", [True, False])
@pytest.mark.parametrize("closing", ["Stay", 'A 12" stay', None])
def test_a_stray_quote_loses_no_row_wherever_another_follows(tmp_path, text_first, closing):
    lines = numbered(40, text_first)
    lines[10] = lines[10].replace("Stay", '"Stay')
    lines[30] = lines[30].replace("Stay", closing) if closing else lines[30].replace("by", 'by 12"')
    with pytest.warns(UserWarning, match="line 11: a quote is never closed"):
        found = read(tmp_path, "\n".join(lines))
    assert (len(found.texts), found.skipped, found.texts[9]) == (40, [], '"Stay number 9 went by')


def test_a_stray_quote_past_the_first_megabyte_is_kept_or_named(tmp_path):
    lines = [line.replace("went by", "went by " * 150) for line in numbered(1000)]
    with pytest.warns(UserWarning, match="line 991"):
        assert len(read(tmp_path, "\n".join(lines).replace("Stay number 989", '"Stay')).texts) == 1000
    with pytest.raises(ValueError, match="line 991: a quote"):
        read(tmp_path, "\n".join(lines).replace("Stay number 989", '"Stay, oh'))


def test_a_quoted_text_may_hold_separators_and_line_breaks(tmp_path):
    found = read(tmp_path, "\n".join([*numbered(9), '"Well, fine\nor not, then",good']))
    assert found.texts[-1] == "Well, fine\nor not, then"


@pytest.mark.parametrize(
    "other",
    [
        "https://example.org/a/long/address/{}",
        "2024-03-0{}T10:00:00Z",
        "Wednesday, September 1{}, 2024 at noon",
        "a1b2c3d4e5f6a7b8c9d{}",
    ],
)
def test_addresses_times_and_ids_are_not_taken_for_texts_and_the_choice_is_told(tmp_path, other):
    rows = "".join(f"{other.format(n)}\t{text}\t{label}\n" for n, (label, text) in enumerate(ROWS))
    found = read(tmp_path, "source\tsaid\tmood\n" + rows)
    assert found.texts == [text for _, text in ROWS]
    assert found.choices == [f"{tmp_path / 't.csv'}: texts from column 'said', labels from column 'mood'"]


@pytest.mark.parametrize(
    "files",
    [
        {"x.neg": "c", "x.pos": "a\nb", "README.md": "About"},
        {"train.neg.txt": "c", "train.pos.txt": "a\nb"},
        {
            "neg/1.txt": "c",
            "pos/1.txt": "a",
            "pos/2.txt": "b",
            "pos/README": "x",
            "unsup/1.txt": "x",
            "urls.txt": "x",
        },
        {"neg/all.txt": "c", "pos/all.txt": "a\nb"},
        {"neg.csv": "id,text\n1,c", "pos.jsonl": '{"text": "a"}\n{"text": "b"}'},
        {"dev.csv": "text,label\nc,neg\n,neg", "train.csv": "text,label\na,pos\nb,pos"},
    ],
)
def test_the_usual_layouts_of_classes(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    found = read_labelled([str(tmp_path)])
    assert (found.labels, found.texts) == (["neg", "pos", "pos"], ["c", "a", "b"])


def test_the_parts_of_a_data_set_are_not_classes(tmp_path):
    for name in ("train/pos", "test/pos"):
        (tmp_path / name).mkdir(parents=True)
    with pytest.raises(ValueError, match="not those of classes"):
        read_labelled([str(tmp_path)])
