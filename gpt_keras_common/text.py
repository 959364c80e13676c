"""Text as people save and type it."""

import codecs
import os
import re
import unicodedata
import warnings

import chardet

# What editors and spreadsheets save. Among all that chardet knows, a short text often fits a rare one best.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("mac-roman", "koi8-r", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# These show in the bytes themselves, by a byte order mark or by their structure. Any other is a guess.
_CERTAIN = {"ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"}


def decode_text(raw: bytes, source: str) -> str:
    """The text of `raw` with plain newlines and spaces; `source` names it in errors and notices."""
    encoding = chardet.detect(raw, max_bytes=max(1, len(raw)), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError(f"{source} is not text; save it as plain text in UTF-8")
    # Unlike `bytes.decode`, this leaves out a last character that was cut in half.
    text = codecs.getincrementaldecoder(encoding)(errors="replace").decode(raw)
    if "\0" in text:
        raise ValueError(f"{source} is not text; save it as plain text in UTF-8")
    if encoding.lower() not in _CERTAIN and text.encode() != raw:
        warnings.warn(
            f"{source} is not UTF-8, so its encoding was guessed: {encoding}."
            " If its letters come out wrong, save it as UTF-8",
            stacklevel=1,
        )
    # Files that were joined end to end have a byte order mark at each seam.
    return plain_newlines(text).replace("\ufeff", "").replace("\xa0", " ")


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    with open(path, "rb") as file:
        raw = file.read(max_bytes + 1)
    if len(raw) > max_bytes:
        raise ValueError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return raw


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    return decode_text(read_bytes(path, max_bytes), str(path))


def class_name(label: str) -> str:
    """One spelling for "Very positive.", "very_positive" and the like, and for "1" and "1.0"."""
    name = "_".join(unicodedata.normalize("NFKC", label).casefold().split())
    name = name.rstrip(".") or name
    whole_number = re.fullmatch(r"(-?\d+)[.,]0+", name)
    return whole_number[1] if whole_number else name
