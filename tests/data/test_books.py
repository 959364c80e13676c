import gzip
import json
import re
import warnings
import zipfile

import pytest

from data import books
from data.books import list_files, read_books

TEXT = "“Café au lait,” said Zoë — and she left the room.\n\nNobody followed her, and the door stayed open."


def read(*paths):
    return [text for book in read_books(list_files(paths)) for text in book.texts]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_encoding_and_line_end_gives_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "BOOK.TXT").write_bytes(f"\n{TEXT}\n\n".replace("\n", newline).encode(encoding))
    assert read(tmp_path) == [TEXT]


def test_reads_archives_and_json_lines_and_each_file_once(tmp_path):
    (tmp_path / "a.txt.GZ").write_bytes(gzip.compress(TEXT.encode()))
    with zipfile.ZipFile(tmp_path / "b.Zip", "w") as archive:
        archive.writestr("shelf/b.txt", TEXT)
        archive.writestr("__MACOSX/shelf/._b.txt", "junk")
    records = [
        json.dumps({"id": 1, "text": TEXT.replace("\n", "\r\n")}),
        "",
        json.dumps("Half \ud83d a pair"),
    ]
    (tmp_path / "c.JSONL").write_text("\r\n".join(records))
    (tmp_path / ".hidden.txt").write_text("junk")
    assert read(tmp_path, tmp_path / "b.Zip") == [TEXT, TEXT, TEXT, "Half ? a pair"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("catalog.tsv", b"a\tb"),
        ("README.md", b"About"),
        ("empty.txt", b"\n"),
        ("image.txt", bytes(range(256)) * 9),
    ],
    ids=["table", "readme", "empty", "binary"],
)
def test_what_is_not_a_book_is_named_and_skipped(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.warns(UserWarning, match=name), pytest.raises(ValueError, match="no text"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "fine"}\n{"text": ', "a.jsonl, line 2: not JSON"),
        ("a.jsonl", b'{"body": "elsewhere"}', 'line 1: expected a record like {"text"'),
        ("a.zip", b"not a zip", "cannot unpack .*a.zip"),
        ("a.txt.gz", gzip.compress(TEXT.encode())[:-9], "cannot unpack .*a.txt.gz"),
    ],
    ids=["broken record", "no text field", "zip", "gz"],
)
def test_a_damaged_file_stops_the_reading(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


def test_size_limits_hold_however_the_text_is_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(books, "MAX_FILE_BYTES", 1000)
    monkeypatch.setattr(books, "MAX_ARCHIVE_BYTES", 2000)
    (tmp_path / "a.txt").write_text("a" * 1001)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 1001))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(3):
            archive.writestr(f"{number}.txt", "a" * 900)
    with pytest.raises(ValueError, match=r"a\.txt holds more than"):
        list_files([tmp_path])
    for name in ("a.gz", "a.zip"):
        with pytest.raises(ValueError, match=f"{name} .* more than"):
            read(tmp_path / name)


def test_a_book_that_loses_too_much_draws_a_warning(tmp_path):
    (tmp_path / "a.txt").write_text(
        "Kept.\n\n*** END OF THE PROJECT GUTENBERG EBOOK A ***\n" + "Lost.\n" * 999
    )
    with pytest.warns(UserWarning, match=r"a\.txt lost 100%"):
        assert read(tmp_path) == ["Kept."]


# The first and last words of one book in each form.
ENDS = {
    "1257-8.txt": ("*THE THREE MUSKETEERS*", "----"),
    "1342-0.txt": ("PRIDE AND PREJUDICE", "uniting them."),
    "27.txt": ("FAR FROM THE MADDING CROWD", "THE END"),
    "768.txt": ("WUTHERING HEIGHTS", "that quiet earth."),
    "8954-8.txt": ("LADY AUDLEY'S SECRET", "THE END."),
    "8kslm10.txt": ("KING SOLOMON'S MINES", "ALLAN QUATERMAIN."),
    "alice30.txt": ("ALICE'S ADVENTURES", "THE END"),
    "hrlnd10.txt": ("HERLAND", "left Herland."),
    "pg35.txt": ("The Time Machine", "heart of man."),
    "wizoz10.txt": ("The Wonderful Wizard of Oz", 'home again!"'),
}


@pytest.mark.real
def test_every_shared_book_keeps_its_ends_and_no_licence(shared):
    folder = shared / "data" / "gutenberg"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        texts = {book.name: book.texts[0] for book in read_books(list_files([folder]))}
    assert ["catalog.tsv" in str(warning.message) for warning in caught] == [True]
    assert len(texts) == 68
    for name, text in texts.items():
        assert not re.search(r"project gutenberg|small print!|pgdp|pglaf|\betext|\ufffd|\r", text.lower()), (
            name
        )
    for name, (first, last) in ENDS.items():
        assert texts[str(folder / name)].startswith(first), name
        assert texts[str(folder / name)].endswith(last), name
