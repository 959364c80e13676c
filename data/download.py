"""Fetch books by number from a Project Gutenberg mirror, once each."""

import atexit
import functools
import itertools
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import ConnectTimeoutError, ProxyError

from data.books import MAX_FILE_BYTES
from gpt_keras_common.cache import cache_dir, cached
from gpt_keras_common.files import atomic_write
from gpt_keras_common.text import check_size

SAMPLE = Path(__file__).with_name("sample.txt")
# Alice in Wonderland, The Time Machine, The Wizard of Oz, Frankenstein, Treasure Island, Pride and Prejudice.
STARTER_BOOKS = (11, 35, 55, 84, 120, 1342)

_FOLDER = "gutenberg"
_FILE_NAME = re.compile(r"pg(?P<number>[1-9]\d*)\.txt")

# Project Gutenberg asks robots to stay off its main site, to use a mirror, and to pause between files.
_MIRRORS = ("https://aleph.pglaf.org", "https://gutenberg.pglaf.org")
_PAUSE_SECONDS = 2.0
_TIMEOUT_SECONDS = 10
_RETRY = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), retry_after_max=60)


def download_books(numbers: Sequence[int]) -> list[Path]:
    """The file of each book: from the cache, or downloaded if it is missing or damaged there."""
    if any(number < 1 for number in numbers):
        raise ValueError(f"Gutenberg book numbers start at 1, got {min(numbers)}")
    files, problem = _obtain(numbers)
    if problem:
        raise ConnectionError(problem)
    return [files[number] for number in numbers]


def starter_books() -> list[Path]:
    """A few well-known novels or, with no mirror to give any, the bundled sample."""
    files, problem = _obtain(STARTER_BOOKS)
    if problem:
        instead = f"the other {len(files)}" if files else "the bundled, model-written sample instead"
        warnings.warn(f"{problem}. Training on {instead}.", stacklevel=2)
    return list(files.values()) or [SAMPLE]


def with_downloads_restored(paths: Sequence[str]) -> list[str]:
    """A stored run's data, in which each downloaded book that has since been lost is fetched again."""
    numbers = {}
    for path in map(Path, paths):
        name = _FILE_NAME.fullmatch(path.name)
        is_cached = path.parent == (cache_dir() / _FOLDER).resolve()
        if name and (is_cached or (path.parent.name == _FOLDER and not path.exists())):
            numbers[str(path)] = int(name["number"])
    files, problem = _obtain(list(numbers.values()))
    if problem:  # The run's corpus may still be there.
        warnings.warn(problem, stacklevel=2)
    return [str(files.get(numbers.get(path, 0), path)) for path in paths]


def _obtain(numbers: Sequence[int]) -> tuple[dict[int, Path], str]:
    """The file of each book that can be had, and a message that names the others, if any."""
    files, causes = {}, {}
    with _Mirrors() as mirrors:
        for number in dict.fromkeys(numbers):
            try:
                files[number] = _cached_book(number, mirrors)
            except _NoBook as error:
                causes[str(number)] = error.args
    books = f"book{'s' * (len(causes) > 1)} {', '.join(causes)}"
    why = "; ".join(dict.fromkeys(itertools.chain(*causes.values())))
    return files, f"could not download {books}: {why}. GUTENBERG_MIRROR names another" if causes else ""


def _cached_book(number: int, mirrors: "_Mirrors") -> Path:
    """The cache marks a use in a note of the book's size, since corpora are keyed on the book's own time."""
    download = functools.cache(lambda: mirrors.download(number))

    def read(note: Path) -> Path:
        book = note.with_suffix(".txt")
        if int(note.read_bytes()) != book.stat().st_size:
            raise ValueError(f"{book} is damaged")
        return book

    def write(note: Path) -> None:
        for path, content in ((note.with_suffix(".txt"), download()), (note, b"%d" % len(download()))):
            with atomic_write(path) as temporary:
                temporary.write_bytes(content)

    def for_this_run_only() -> Path:
        book = Path(tempfile.mkdtemp(prefix="gpt-keras-"), _FOLDER, f"pg{number}.txt")
        atexit.register(shutil.rmtree, book.parent.parent, ignore_errors=True)
        book.parent.mkdir()
        book.write_bytes(download())
        return book

    return cached(_FOLDER, f"pg{number}.size", read, write, for_this_run_only)


class _NoBook(Exception):
    """Its arguments say what went wrong at each mirror."""


class _Mirrors(requests.Session):
    """Asks each mirror in turn, but not again one that takes no connection."""

    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = "gpt-keras"
        for scheme in ("http://", "https://"):
            self.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        chosen = os.environ.get("GUTENBERG_MIRROR", "").rstrip("/")
        self._mirrors = [chosen] if chosen else list(_MIRRORS)
        self._has_asked = False

    def download(self, number: int) -> bytes:
        if self._has_asked and self._mirrors:
            time.sleep(_PAUSE_SECONDS)
        self._has_asked = True
        causes = []
        for mirror in list(self._mirrors):
            try:
                return _download(self, mirror, number)
            except requests.RequestException as error:
                causes.append(f"cannot reach the Gutenberg mirror {mirror} ({type(error).__name__})")
                if isinstance(getattr(error.__context__, "reason", None), ConnectTimeoutError | ProxyError):
                    self._mirrors.remove(mirror)
            except ValueError as error:
                causes.append(str(error))
        raise _NoBook(*causes)


def _locations(number: int) -> list[str]:
    """Where mirrors keep a book: in the generated collection, or the main one as UTF-8, Latin-1 or ASCII."""
    leading_digits = str(number)[:-1] or "0"
    folder = "/".join([*leading_digits, str(number)])  # Book 1342 lies in 1/3/4/1342.
    return [
        f"cache/epub/{number}/pg{number}.txt",
        *(f"{folder}/{number}{end}.txt" for end in ("-0", "-8", "")),
    ]


def _download(session: requests.Session, mirror: str, number: int) -> bytes:
    for location in _locations(number):
        with session.get(f"{mirror}/{location}", timeout=_TIMEOUT_SECONDS, stream=True) as response:
            if response.status_code == requests.codes.not_found:
                continue
            response.raise_for_status()
            if "html" in response.headers.get("Content-Type", ""):
                raise ValueError(f"{mirror} sent a web page in place of book {number}")
            raw = bytearray()
            for chunk in response.iter_content(2**16):
                raw += chunk
                check_size(len(raw), f"book {number}", MAX_FILE_BYTES)
            return bytes(raw)
    raise ValueError(f"{mirror} has no plain text for book {number}")
