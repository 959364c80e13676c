import gzip
import json
import os
import re
import textwrap
import unicodedata
import warnings
import zipfile

import openpyxl
import pytest

from data import books
from data.books import list_files, read_books
from data.download import SAMPLE

TEXT = "“Café au lait,” said Zoë — and she left the room.\n\nNobody followed her, and the door stayed open."


WRAPPED = textwrap.fill(" ".join(SAMPLE.read_text(encoding="utf-8").split("\n\n")[1:4]), 70)
POSTS = ["Snow again, they say", "Two lines\nin one post", "Home by the late bus"]


def read(*paths, **options):
    return [text for book in read_books(list_files(paths), **options) for text in book.texts]


def read_saved(tmp_path, name, content, **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    return read(tmp_path / name, **options)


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
        ("scan.pdf", b"%PDF-1.4"),
        ("README.md", b"About"),
        ("empty.txt", b"\n"),
        ("image.txt", bytes(range(256)) * 9),
    ],
    ids=["pdf", "readme", "empty", "binary"],
)
def test_what_is_not_a_book_is_named_and_skipped(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.warns(UserWarning, match=name), pytest.raises(ValueError, match="no text"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "fine"}\n{"text": ', "a.jsonl, line 2: not JSON"),
        ("a.jsonl", b'{"turns": [1, 2], "by": "web"}\n' * 2, "cannot tell which column .* --text_column"),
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


def test_rejoining_is_announced_and_never_reaches_into_a_record(tmp_path):
    with pytest.warns(UserWarning, match="rejoined the wrapped lines of a.txt; --unwrap never"):
        assert "\n" not in read_saved(tmp_path, "a.txt", WRAPPED)[0]
    assert read_saved(tmp_path, "a.txt", WRAPPED, unwrap="never") == [WRAPPED]
    assert read_saved(tmp_path, "a.csv", 'text\n"' + WRAPPED.replace('"', '""') + '"') == [WRAPPED]
    with pytest.warns(UserWarning, match="inside records"):
        assert read_saved(tmp_path, "a.jsonl", json.dumps(WRAPPED), unwrap="always") == [WRAPPED]


@pytest.mark.parametrize(
    "content",
    [
        "<|startoftext|>One.<|endoftext|>\n<|startoftext|>Two\nlines.<|endoftext|>\n",
        "One. <|EndOfText|> Two\nlines.",
        "<s> One. </s><s> Two\nlines. </s>",
        "One.</s>\nTwo\nlines.</s>",
        "<BOS> One. <EOS>\n\n[BOS]Two\nlines.[EOS]",
    ],
)
def test_typed_markers_part_texts(tmp_path, content):
    with pytest.warns(UserWarning, match="cut a.txt into texts"):
        assert read_saved(tmp_path, "a.txt", content) == ["One.", "Two\nlines."]


def test_what_only_resembles_a_marker_stays(tmp_path):
    text = 'The "<eos>" token is <s>old</s>\nand the [end] is near.'
    assert read_saved(tmp_path, "a.md", text) == [text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text\n"Snow again, they say"\n\n"Two lines\nin one post"\nHome by the late bus'),
        ("a.csv", 'text\nSnow again, they say\n"Two lines\nin one post"\nHome by the late bus'),
        ("a.csv", 'jokes\n"Snow again, they say"\n"Two lines\nin one post"\nHome by the late bus'),
        ("a.csv", "".join(f'"{post}"\n' for post in POSTS)),
        (
            "a.csv",
            "My posts\n\nlink;said\n" + "".join(f'http://a.org/very/long/{len(p)};"{p}"\n' for p in POSTS),
        ),
        ("a.csv", ",text\n" + "".join(f'{n},"{post}"\n' for n, post in enumerate(POSTS))),
        ("a.csv", "```csv\nMy posts\ntext\n" + "".join(f'"{post}"\n' for post in POSTS) + "```\n"),
        ("a.tsv", "".join(f'{n}\t"{post}"\n' for n, post in enumerate(POSTS))),
        ("a.json", json.dumps([{"by": "Ann", "Body": post} for post in POSTS], indent=1)),
        ("a.txt", "\n".join(json.dumps({"text": post}) for post in POSTS)),
    ],
)
def test_a_table_gives_a_text_a_row(tmp_path, name, content):
    assert read_saved(tmp_path, name, content) == POSTS


def test_two_stray_quotes_swallow_no_rows_of_free_text(tmp_path):
    with pytest.warns(UserWarning, match="line 2: a quote is never closed"):
        texts = read_saved(tmp_path, "a.csv", 'by,text\nAnn,"One\nBob,Two\nCy,A 12"\nDi,Four\nEd,Five')
    assert texts == ['"One', "Two", 'A 12"', "Four", "Five"]


def saved_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def saved_zip(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def test_every_visible_sheet_with_the_column_is_read_and_the_choices_are_named(tmp_path):
    path = saved_workbook(
        tmp_path / "a.xlsx",
        Prices=[["item", "price"], *(["tea", n] for n in range(9))],
        May=[["Export"], [], ["No", "Message"], *enumerate(POSTS[:2]), [9, None]],
        Hidden=[["No", "Message"], *([n, "An old draft"] for n in range(9))],
        June=[["Message", "By"], [POSTS[2], "Ann"]],
    )
    with pytest.warns(UserWarning) as caught:
        assert read(path) == POSTS
    notices = " ".join(str(warning.message) for warning in caught)
    assert "columns: 'Prices'" in notices and "from column 'message'" in notices and "'message': 6" in notices


def test_sheets_without_headers_are_joined_but_for_a_readme(tmp_path):
    rows = [[post] for post in POSTS]
    with pytest.warns(UserWarning, match="sheet 'Readme'"):
        assert read(saved_workbook(tmp_path / "a.xlsx", Readme=[["Mine"]], A=rows[:1], B=rows[1:])) == POSTS


def test_a_small_workbook_that_would_fill_the_memory_is_refused(tmp_path):
    stray = saved_workbook(tmp_path / "a.xlsx", A=[["text"], *[[]] * 999, {"XFD": " "}])
    with pytest.raises(ValueError, match="stray cell .* 1,001 rows by 16,384"):
        read(stray)
    text = "x" * 30_000
    excel = {
        "xl/sharedStrings.xml": f"<sst><si><t>{text}</t></si></sst>",
        "xl/worksheets/sheet1.xml": "<s>" + '<row><c t="s"><v>0</v></c></row>' * 8000 + "</s>",
    }
    libre = {"content.xml": f'<table-row number-rows-repeated="8000"><cell>{text}</cell></table-row>'}
    for path in (saved_zip(tmp_path / "b.xlsx", excel), saved_zip(tmp_path / "c.ods", libre)):
        with pytest.raises(ValueError, match="more than the limit"):
            read(path)


def test_two_columns_of_text_need_a_choice_and_a_catalogue_is_no_book(tmp_path):
    table = "question,answer\nWho rang the bell?,The old keeper did\nWhen did he ring?,Well after midnight"
    with pytest.raises(ValueError, match="--text_column .*question, answer"):
        read_saved(tmp_path, "a.csv", table)
    (tmp_path / "b.txt").write_text("A book.")
    with pytest.warns(UserWarning, match="skipped: .*a.csv"):
        assert read(tmp_path) == ["A book."]
    assert read(tmp_path, text_column="Answer") == ["The old keeper did", "Well after midnight", "A book."]


PAGE = """<?xml version="1.0" encoding="utf-8"?><html><head><title/><style>p {}</style></head><body>
<nav>Home</nav><script>run()</script><h1>Title</h1><p><span>T</span>he <i>café</i>, at
noon &amp; night.</p><p>One line,<br/>another.</p><pre>if a:\n    b</pre></body></html>"""
PAGE_TEXT = "Title\n\nThe café, at noon & night.\n\nOne line,\nanother.\n\nif a:\n    b"


def test_a_web_page_gives_its_running_text(tmp_path):
    assert read_saved(tmp_path, "a.HTML", PAGE) == [PAGE_TEXT]


@pytest.mark.parametrize(
    ("name", "content", "text"),
    [
        ("a.html", "<html><body><p>One.</p></body></html>" + PAGE, f"One.\n\n{PAGE_TEXT}"),
        ("a.html", "<p><font size=2><b>Line." * 700, "\n\n".join(["Line."] * 700)),
        ("a.html", "<p>A chart.</p><svg><text>1990</text></svg>", "A chart."),
        ("a.md", "One.\n\n![a](data:image/png;base64,AAAA)\n\nTwo.", "One.\n\nTwo."),
        ("a.md", "One.\n\n![][image1]\n\n[image1]: <data:image/png;base64,AAAA>", "One."),
        ("a.txt", "\x1b[1;32mOne.\x1b[0m", "One."),
    ],
    ids=["two pages", "unclosed tags", "chart", "image", "image by reference", "colour codes"],
)
def test_the_text_comes_whole_and_alone(tmp_path, name, content, text):
    assert read_saved(tmp_path, name, content) == [text]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("declared", "encoding", "text"),
    [
        ("iso-8859-2", "iso-8859-2", "Świeża mąka"),
        ("iso-8859-1", "cp1252", "“Café”"),
        ("iso-8859-1", "utf-8", "“Café”"),
    ],
)
def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path, declared, encoding, text):
    (tmp_path / "a.html").write_bytes(f'<meta charset="{declared}"><p>{text}</p>'.encode(encoding))
    assert read(tmp_path) == [text]


def test_a_word_document_gives_its_paragraphs(tmp_path):
    body = "<p><r><t>One,</t><br/><t>two.</t></r></p><p><del><r><delText>Cut</delText></r></del></p>"
    body += "<p><r><t>Th</t></r><r><rPr><b/></rPr><t>ree.</t></r></p>"
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    document = f'<document xmlns="{namespace}"><body>{body}</body></document>'
    assert read(saved_zip(tmp_path / "a.docx", {"word/document.xml": document})) == ["One,\ntwo.\n\nThree."]
    with pytest.raises(ValueError, match="b.docx is damaged"):
        read(saved_zip(tmp_path / "b.docx", {"other.xml": document}))


def saved_epub(tmp_path, items, spine, members):
    references = "".join(f'<itemref idref="{name}"/>' for name in spine)
    package = f'<package xmlns="http://www.idpf.org/2007/opf">{items}<spine>{references}</spine></package>'
    frame = {
        "META-INF/container.xml": '<c><rootfile full-path="text/book.opf"/></c>',
        "text/book.opf": package,
    }
    return saved_zip(tmp_path / "a.epub", frame | members)


def test_an_epub_is_read_in_its_own_order_unless_it_is_protected(tmp_path):
    items = """<item id="a" href="a.xhtml"/><item id="z" href="z%20z.xhtml"/>
    <item id="n" href="n.xhtml" properties="nav"/><item id="s" href="s.svg" media-type="image/svg+xml"/>
    <item id="p" href="p.png" media-type="image/png" fallback="a"/>"""
    members = {
        "text/n.xhtml": "<p>For Ann.</p><nav>Contents</nav>",
        "text/z z.xhtml": PAGE,
        "text/s.svg": "<svg><title>Plate</title><text>Drawn.</text></svg>",
        "text/a.xhtml": "<p>Last.</p>",
    }
    path = saved_epub(tmp_path, items, "nzspz", members)
    assert read(path) == [f"For Ann.\n\n{PAGE_TEXT}\n\nDrawn.\n\nLast."]
    members["META-INF/encryption.xml"] = '<e><CipherReference URI="text/a.xhtml"/></e>'
    with pytest.raises(ValueError, match="copy-protected"):
        read(saved_epub(tmp_path, items, "a", members))


@pytest.mark.parametrize(
    "chapter",
    [
        '<p>She<span epub:type="pagebreak">7</span> left.<a epub:type="noteref"><sup>1</sup></a></p>',
        '<p>She<span role="doc-pagebreak">7</span> left.</p>',
        "<p><![CDATA[She left.]]></p>",
        "<svg><desc>A door</desc><switch><text>She left.</text><text>She left.</text></switch></svg>",
        "<epub:switch><epub:case>She left.</epub:case><epub:default>She left.</epub:default></epub:switch>",
    ],
)
def test_a_chapter_gives_each_text_once(tmp_path, chapter):
    path = saved_epub(tmp_path, '<item id="a" href="a.xhtml"/>', "a", {"text/a.xhtml": chapter})
    assert read(path) == ["She left."]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_chapters_name_may_be_utf_8_without_the_flag_that_says_so(tmp_path, form):
    name = unicodedata.normalize(form, "été").encode()
    stand_in = "#" * len(name)  # `zipfile` sets the flag for any name that is not ASCII.
    path = saved_epub(tmp_path, '<item id="a" href="%C3%A9té"/>', "a", {f"text/{stand_in}": "<p>Hot.</p>"})
    path.write_bytes(path.read_bytes().replace(stand_in.encode(), name))
    assert read(path) == ["Hot."]


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
def test_linked_folders_are_followed_once_and_bad_links_are_named(tmp_path):
    shelf, elsewhere = tmp_path / "shelf", tmp_path / "elsewhere"
    for folder in (shelf, elsewhere):
        folder.mkdir()
        (folder / "a.txt").write_text(folder.name)
    for name, target in {"b": elsewhere, "c": elsewhere, "gone": tmp_path / "gone", "up": tmp_path}.items():
        (shelf / name).symlink_to(target)
    with pytest.warns(UserWarning) as caught:
        assert read(shelf) == ["shelf", "elsewhere"]
    assert [str(warning.message).split(": ")[0] for warning in caught] == [
        f"skipped {shelf / 'gone'}",
        f"skipped {shelf / 'up'}",
    ]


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
    notices = [str(warning.message) for warning in caught]
    assert sum("encoding was guessed" in notice for notice in notices) == 14
    catalogue, rejoined = (notice for notice in notices if "encoding was guessed" not in notice)
    assert "catalog.tsv" in catalogue and "rejoined" in rejoined
    assert len(texts) == 68
    for name, text in texts.items():
        assert not re.search(r"project gutenberg|small print!|pgdp|pglaf|\betext|\ufffd|\r", text.lower()), (
            name
        )
    for name, (first, last) in ENDS.items():
        assert texts[str(folder / name)].startswith(first), name
        assert texts[str(folder / name)].endswith(last), name
