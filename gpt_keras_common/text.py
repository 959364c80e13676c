"""Text as people save and type it."""

import os
import re
import unicodedata

import charset_normalizer


def decode_text(raw: bytes, source: str) -> str:
    """The text of `raw` with plain newlines and spaces; `source` names it in errors."""
    # The default threshold refuses short texts that are rich in punctuation.
    encodings = ["utf_8", "cp1252", "utf_16"]
    match = charset_normalizer.from_bytes(raw, cp_isolation=encodings, threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise ValueError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(match).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    with open(path, "rb") as file:
        raw = file.read(max_bytes + 1)
    if len(raw) > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return decode_text(raw, str(path))


def class_name(label: str) -> str:
    """One spelling for "Very positive.", "very_positive" and the like, and for "1" and "1.0"."""
    name = "_".join(unicodedata.normalize("NFKC", label).casefold().split())
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name.rstrip(".") or name)
