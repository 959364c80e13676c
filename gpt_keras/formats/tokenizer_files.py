"""A tokenizer as files, wherever they lie: in a checkpoint's folder, or among a .keras file's assets."""

import json
from collections.abc import Callable
from pathlib import Path

from gpt_keras.formats import keras_file
from gpt_keras.tokenizers import BPETokenizer, SentencePieceTokenizer, Tokenizer

# Gives the bytes of a named file, or None if there is no such file.
Reader = Callable[[str], bytes | None]

CHAT_TEMPLATE = "chat_template.jinja"
_MARKERS = "markers.json"
_SETTINGS = "tokenizer_settings.json"


def folder_reader(folder: str | Path) -> Reader:
    def read(name: str) -> bytes | None:
        file = Path(folder, name)
        return file.read_bytes() if file.is_file() else None

    return read


def asset_reader(archive: Path) -> Reader:
    return lambda name: keras_file.read_member(archive, f"assets/{name}")


def find_tokenizer(read: Reader) -> Tokenizer | None:
    """From a tokenizer.json or a tokenizer.model, with any stored markers, template and settings."""
    bpe_file, pieces_file = read(BPETokenizer.file_name), read(SentencePieceTokenizer.file_name)
    tokenizer: Tokenizer | None = None
    if bpe_file is not None:
        tokenizer = BPETokenizer(bpe_file)
    if pieces_file is not None:
        # An export holds both files, and its tokenizer.json is only a translation for transformers.
        is_translation = isinstance(tokenizer, BPETokenizer) and tokenizer.is_our_translation
        if tokenizer is None or is_translation:
            tokenizer = SentencePieceTokenizer(pieces_file)
    if tokenizer and (markers := read(_MARKERS)):
        tokenizer = tokenizer.with_markers(**json.loads(markers))
    if tokenizer and (settings := read(_SETTINGS)):
        tokenizer = tokenizer.with_settings(**json.loads(settings))
    return tokenizer and with_stored_template(tokenizer, read)


def with_stored_template(tokenizer: Tokenizer, read: Reader) -> Tokenizer:
    template = read(CHAT_TEMPLATE)
    return tokenizer.with_chat_template(template.decode()) if template else tokenizer


def store_template(template: str | None, folder: str | Path) -> None:
    if template is not None:
        Path(folder, CHAT_TEMPLATE).write_bytes(template.encode())


def store_tokenizer(tokenizer: Tokenizer, folder: str | Path) -> None:
    """Write what `find_tokenizer` needs. The bytes stay as they came, since corpora hold their hash."""
    Path(folder, tokenizer.file_name).write_bytes(tokenizer.serialized)
    markers = {
        "start_id": tokenizer.start_id,
        "end_id": tokenizer.end_id,
        "other_end_ids": tokenizer.end_ids[1:],
    }
    Path(folder, _MARKERS).write_text(json.dumps(markers))
    settings = {"sampling": tokenizer.sampling, "stated_tokens": tokenizer.stated_tokens}
    Path(folder, _SETTINGS).write_text(json.dumps(settings))
    store_template(tokenizer.chat_template, folder)
