import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpt_keras.tokenizers import TextStream
from gpt_keras_common.text import read_text


@given(st.text())
def test_byte_level_tokens_round_trip(tiny_tokenizer, text):
    assert tiny_tokenizer.decode(tiny_tokenizer.encode(text)) == text


def test_a_stream_never_splits_a_character(tiny_tokenizer):
    stream = TextStream(tiny_tokenizer)
    pieces = [stream.push(token) for token in tiny_tokenizer.encode("café 🐉 東京")]
    assert "".join(pieces) == "café 🐉 東京" and "" in pieces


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
