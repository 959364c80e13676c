"""Text as people save and type it."""

import codecs
import functools
import gzip
import os
import re
import unicodedata
import warnings
import zlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import IO

import chardet

PAGE_KINDS = {".html", ".htm", ".xhtml"}

# What editors and spreadsheets save. Among all that chardet knows, a short text often fits a rare one best.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp1258", "cp874"),
    *("mac-roman", "koi8-r", "cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
# These show in the bytes themselves, by a byte order mark or by their structure. Any other is a guess.
_CERTAIN = {"ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32"}
_DECLARED_ENCODING = re.compile(rb"<(?:meta|\?xml)[^>]+(?:charset|encoding)\s*=\s*[\"']?(?!utf)\w", re.I)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")  # What a terminal leaves in a saved log.

# For a regular expression's [...]: the letters of scripts that are written without spaces between words.
UNSPACED = (
    r"\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese, Khmer
    r"\u3005\u3040-\u30ff\uff66-\uff9f"  # Japanese kana
    r"\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f"  # Chinese characters
)


class NotTextError(ValueError):
    """A picture, a PDF file or the like."""

    def __init__(self, source: str) -> None:
        super().__init__(f"{source} is not text; save it as plain text in UTF-8")


def decode_text(raw: bytes, source: str) -> str:
    """The text of `raw` with plain newlines and spaces; `source` names it in errors and notices."""
    text, notices = decode_with_notices(raw, source)
    for notice in notices:
        warnings.warn(notice, stacklevel=1)
    return text.replace("\xa0", " ")


def decode_with_notices(raw: bytes, source: str) -> tuple[str, list[str]]:
    is_declared = kind_of(source) in {*PAGE_KINDS, ".epub"} and _DECLARED_ENCODING.search(raw[:4096])
    encoding = chardet.detect(
        raw.replace(b"\x1b[", b" ["),  # chardet takes colour codes for a sign of a binary file.
        max_bytes=max(1, len(raw)),
        include_encodings=None if is_declared else _ENCODINGS,
    )["encoding"]
    if encoding is None:
        raise NotTextError(source)
    if encoding.lower() == "iso-8859-1":  # Pages that say so are in Windows' superset, with its curly quotes.
        encoding = "cp1252"
    # Unlike `bytes.decode`, this leaves out a last character that was cut in half.
    text = codecs.getincrementaldecoder(encoding)(errors="replace").decode(raw)
    if "\0" in text or text.startswith("{\\rtf"):
        raise NotTextError(source)
    notices = []
    if encoding.lower() not in _CERTAIN and not is_declared and text.encode() != raw:
        notices.append(
            f"{source} is not UTF-8, so its encoding was guessed: {encoding}."
            " If its letters come out wrong, save it as UTF-8"
        )
    # Files that were joined end to end have a byte order mark at each seam.
    return plain_newlines(_COLOUR_CODE.sub("", text)).replace("\ufeff", ""), notices


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def kind_of(name: str | os.PathLike[str]) -> str:
    """A file's suffix in lower case, looking past ".gz": ".csv" for "Posts.CSV.gz"."""
    return PurePath(os.fspath(name).lower().removesuffix(".gz")).suffix


def read_stream(stream: IO[bytes], name: str, max_bytes: int) -> bytes:
    """The bytes of the open file `name`, unpacked if it is a .gz."""
    is_packed = name.lower().endswith(".gz")
    try:
        raw = (gzip.GzipFile(fileobj=stream) if is_packed else stream).read(max_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"cannot unpack {name}: {error}") from error
    check_size(len(raw), name, max_bytes)
    return raw


def check_size(size: int, name: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise ValueError(f"{name} holds more than the limit of {max_bytes:,} bytes")


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    with open(os.path.expanduser(path), "rb") as file:
        return read_stream(file, str(path), max_bytes)


def read_text(path: str | os.PathLike[str], max_bytes: int) -> str:
    return decode_text(read_bytes(path, max_bytes), str(path))


@functools.lru_cache(maxsize=1024)  # A table asks for the same few on every row.
def class_name(label: str) -> str:
    """One spelling for "Very positive.", "very_positive" and the like, and for "1" and "1.0"."""
    name = "_".join(unicodedata.normalize("NFKC", label).casefold().split())
    name = name.rstrip(".") or name
    whole_number = re.fullmatch(r"(-?\d+)[.,]0+", name)
    return whole_number[1] if whole_number else name


def first_few(items: Sequence[object], count: int = 5) -> str:
    """A list for a message, cut short if it is long: "3, 8, 9, ..."."""
    shown = ", ".join(map(str, items[:count]))
    return f"{shown}, ..." if len(items) > count else shown
