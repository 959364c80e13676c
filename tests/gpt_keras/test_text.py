import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt_keras.tokenizers import TextStream
from gpt_keras_common.json_lines import json_records, looks_like_json
from gpt_keras_common.text import decode_text, decode_with_notices, read_text


@given(st.text())
def test_byte_level_tokens_round_trip(tiny_tokenizer, text):
    assert tiny_tokenizer.decode(tiny_tokenizer.encode(text)) == text


def test_a_stream_never_splits_a_character(tiny_tokenizer):
    stream = TextStream(tiny_tokenizer)
    pieces = [stream.push(token) for token in tiny_tokenizer.encode("café 🐉 東京")]
    assert "".join(pieces) == "café 🐉 東京" and "" in pieces


@pytest.mark.filterwarnings("ignore:.*encoding was guessed")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["café\nnaïve “soufflé”\n", "crème\n", "ab\n", "é!!!???\n", "¿Qué? ½ ±\n"])
def test_encodings_and_line_ends_read_alike(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_text(tmp_path / "a", 100) == text


def test_binary_and_oversized_files_are_refused(tmp_path):
    (tmp_path / "a").write_bytes(bytes(range(255)))
    with pytest.raises(ValueError, match="is not text"):
        read_text(tmp_path / "a", 255)
    with pytest.raises(ValueError, match="limit of 254 bytes"):
        read_text(tmp_path / "a", 254)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("£9".encode(), "£9"),
        ("Une très belle journée, déjà".encode()[:-1], "Une très belle journée, déj"),
        ("one\n".encode("utf-8-sig") + "two".encode("utf-8-sig"), "one\ntwo"),
        (b"page one\x0cpage two", "page one\x0cpage two"),
        (b"It costs +AKM-5 and +AKM-6", "It costs +AKM-5 and +AKM-6"),
        (b"", ""),
    ],
)
def test_utf_8_is_read_without_a_notice(raw, text):
    assert decode_text(raw, "a.txt") == text


@pytest.mark.parametrize(
    ("text", "encoding", "named"),
    [
        ("Wczoraj pojechaliśmy nad jezioro, gdzie było już ciemno i cicho.", "cp1250", "Windows-1250"),
        ("“Don’t wait,” he said — and shut the gate behind him.\n" * 3, "mac-roman", "MacRoman"),
        ("Поезд пришёл поздно вечером.", "cp1251", "Windows-1251"),
        ("No byte order mark here.", "utf-16-le", "utf-16-le"),
    ],
)
def test_a_guessed_encoding_is_named_once_with_its_file(text, encoding, named):
    with pytest.warns(UserWarning, match=f"a.txt .* guessed: {named}") as caught:
        assert decode_text(text.encode(encoding), "a.txt") == text
    assert len(caught) == 1


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "One"}\n\n{"Text": "Two"}\n',
        '# mine\n```json\n{"text": "One"},\n{"text": "Two"},\n```',
        '{\n "text": "One"\n}\n{\n "text": "Two"\n}',
        '[\n {"text": "One"},\n {"text": "Two"}\n]',
        '["One", "Two"]',
        '{"texts": ["One", "Two"]}',
    ],
)
def test_json_records_as_people_save_them(content):
    assert looks_like_json(content)
    assert [record.text("text") for record in json_records(content, "a")] == ["One", "Two"]


@pytest.mark.parametrize("content", ["[Chorus] La la", '"Hello," she said.', "{name} went home"])
def test_prose_is_not_taken_for_json(content):
    assert not looks_like_json(content)


@pytest.mark.parametrize("content", ['{"a": 1}\n\n{"a": \n{"a": 3}', '[{"a": 1},\n{"a": 2},\n{"a" 3}]'])
def test_a_broken_record_is_named_by_its_line(content):
    with pytest.raises(ValueError, match="a.jsonl, line 3: not JSON"):
        list(json_records(content, "a.jsonl"))


def test_only_the_page_keeps_no_break_spaces():
    raw = "Ten\xa0miles".encode("utf-16")
    assert decode_with_notices(raw, "a.txt") == ("Ten\xa0miles", [])
    assert decode_text(raw, "a.txt") == "Ten miles"
