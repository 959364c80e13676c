"""Fetch books by number from a Project Gutenberg mirror, once each."""

import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

from data.books import MAX_FILE_BYTES
from gpt_keras_common.cache import cache_dir
from gpt_keras_common.files import atomic_write

SAMPLE = Path(__file__).with_name("sample.txt")
# Alice in Wonderland, The Time Machine, The Wizard of Oz, Frankenstein, Treasure Island, Pride and Prejudice.
STARTER_SHELF = (11, 35, 55, 84, 120, 1342)

# Project Gutenberg asks robots to stay off its main site, to use a mirror, and to pause between files.
_MIRROR = "https://aleph.pglaf.org"
_PAUSE_SECONDS = 2.0
_TIMEOUT_SECONDS = 10
_RETRY = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), retry_after_max=60)


def download_books(numbers: Sequence[int]) -> list[Path]:
    """The cached file of each book, downloading those that are missing."""
    if any(number < 1 for number in numbers):
        raise ValueError(f"Gutenberg book numbers start at 1, got {min(numbers)}")
    mirror = (os.environ.get("GUTENBERG_MIRROR") or _MIRROR).rstrip("/")
    missing = [number for number in dict.fromkeys(numbers) if not _cached(number).exists()]
    with requests.Session() as session:
        session.headers["User-Agent"] = "gpt-keras"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        for index, number in enumerate(missing):
            if index:
                time.sleep(_PAUSE_SECONDS)
            try:
                _download(session, mirror, number)
            except requests.RequestException as error:
                raise ConnectionError(
                    f"cannot reach the Gutenberg mirror {mirror} for book {number} ({type(error).__name__});"
                    " GUTENBERG_MIRROR names another"
                ) from error
    return [_cached(number) for number in numbers]


def starter_shelf() -> list[Path]:
    """A few well-known novels or, with no mirror to give them, the bundled sample."""
    try:
        return download_books(STARTER_SHELF)
    except OSError as error:
        shelf = [path for path in map(_cached, STARTER_SHELF) if path.exists()]
        instead = f"the {len(shelf)} downloaded so far" if shelf else "the bundled, model-written sample"
        warnings.warn(f"{error}. Training on {instead} instead.", stacklevel=2)
        return shelf or [SAMPLE]


def _cached(number: int) -> Path:
    return cache_dir() / "gutenberg" / f"pg{number}.txt"


def _locations(number: int) -> list[str]:
    """Where mirrors keep a book: in the generated collection, or the main one as UTF-8, Latin-1 or ASCII."""
    folder = f"{'/'.join(str(number)[:-1] or '0')}/{number}"
    return [
        f"cache/epub/{number}/pg{number}.txt",
        *(f"{folder}/{number}{end}.txt" for end in ("-0", "-8", "")),
    ]


def _download(session: requests.Session, mirror: str, number: int) -> None:
    for location in _locations(number):
        with session.get(f"{mirror}/{location}", timeout=_TIMEOUT_SECONDS, stream=True) as response:
            if response.status_code == requests.codes.not_found:
                continue
            response.raise_for_status()
            if "html" in response.headers.get("Content-Type", ""):
                raise ConnectionError(
                    f"the Gutenberg mirror {mirror} sent a web page in place of book {number}"
                )
            with atomic_write(_cached(number)) as temporary, temporary.open("wb") as file:
                for chunk in response.iter_content(2**16):
                    file.write(chunk)
                    if file.tell() > MAX_FILE_BYTES:
                        raise ValueError(f"book {number} is larger than {MAX_FILE_BYTES / 1e6:g} MB")
            return
    raise FileNotFoundError(f"the Gutenberg mirror {mirror} has no plain text for book {number}")
