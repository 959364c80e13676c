"""Fetch books by number from a Project Gutenberg mirror, once each."""

import atexit
import os
import re
import shutil
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter, Retry

from data.books import MAX_FILE_BYTES
from gpt_keras_common.cache import cache_dir
from gpt_keras_common.files import atomic_write, remove_partials
from gpt_keras_common.text import check_size

SAMPLE = Path(__file__).with_name("sample.txt")
# Alice in Wonderland, The Time Machine, The Wizard of Oz, Frankenstein, Treasure Island, Pride and Prejudice.
STARTER_SHELF = (11, 35, 55, 84, 120, 1342)

_FOLDER = "gutenberg"
_FILE_NAME = re.compile(r"pg(?P<number>[1-9]\d*)\.txt")

# Project Gutenberg asks robots to stay off its main site, to use a mirror, and to pause between files.
_MIRROR = "https://aleph.pglaf.org"
_PAUSE_SECONDS = 2.0
_TIMEOUT_SECONDS = 10
_RETRY = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504), retry_after_max=60)


def download_books(numbers: Sequence[int]) -> list[Path]:
    """The file of each book: from the cache, or downloaded if it is missing or damaged there."""
    if any(number < 1 for number in numbers):
        raise ValueError(f"Gutenberg book numbers start at 1, got {min(numbers)}")
    files = dict(_obtain(numbers))
    return [files[number] for number in numbers]


def starter_shelf() -> list[Path]:
    """A few well-known novels or, with no mirror to give them, the bundled sample."""
    files: dict[int, Path] = {}
    try:
        for number, file in _obtain(STARTER_SHELF):
            files[number] = file
    except OSError as error:
        instead = f"the {len(files)} downloaded so far" if files else "the bundled, model-written sample"
        warnings.warn(f"{error}. Training on {instead} instead.", stacklevel=2)
    return [files[number] for number in STARTER_SHELF if number in files] or [SAMPLE]


def with_downloads_restored(paths: Sequence[str]) -> list[str]:
    """A stored run's data, in which each downloaded book that has since been lost is fetched again."""
    lost = {}
    for path in map(Path, paths):
        name = _FILE_NAME.fullmatch(path.name)
        is_ours = path.parent == (cache_dir() / _FOLDER).resolve() or not path.exists()
        if name and path.parent.name == _FOLDER and is_ours and not _is_whole(path):
            lost[str(path)] = int(name["number"])
    restored = dict(zip(lost, download_books(list(lost.values())), strict=True))
    return [str(restored.get(path, path)) for path in paths]


def _obtain(numbers: Sequence[int]) -> Iterator[tuple[int, Path]]:
    """Each book's number and file, those in the cache first."""
    if not numbers:
        return
    folder = cache_dir() / _FOLDER
    with suppress(OSError):
        remove_partials(folder, "pg[0-9]*")
    cached = {number: folder / f"pg{number}.txt" for number in numbers}
    missing = [number for number, file in cached.items() if not _is_whole(file)]
    yield from ((number, file) for number, file in cached.items() if number not in missing)

    mirror = (os.environ.get("GUTENBERG_MIRROR") or _MIRROR).rstrip("/")
    with requests.Session() as session:
        session.headers["User-Agent"] = "gpt-keras"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        for index, number in enumerate(missing):
            if index:
                time.sleep(_PAUSE_SECONDS)
            try:
                raw = _download(session, mirror, number)
            except requests.RequestException as error:
                raise ConnectionError(
                    f"cannot reach the Gutenberg mirror {mirror} for book {number} ({type(error).__name__});"
                    " GUTENBERG_MIRROR names another"
                ) from error
            yield number, _keep(raw, cached[number])


def _is_whole(file: Path) -> bool:
    """Whether a book has the size that was noted beside it."""
    try:
        return file.with_suffix(".size").read_bytes() == b"%d" % file.stat().st_size
    except OSError:
        return False


def _keep(raw: bytes, file: Path) -> Path:
    """Store a book as `file` or, if the cache cannot take it, in a folder that lasts as long as this run."""
    try:
        for path, content in ((file.with_suffix(".size"), b"%d" % len(raw)), (file, raw)):
            with atomic_write(path) as temporary:
                temporary.write_bytes(content)
        return file
    except OSError as error:
        cause = error.strerror or error
        warnings.warn(f"could not keep the books in {file.parent} for next time: {cause}", stacklevel=1)
    spare = Path(tempfile.mkdtemp(prefix="gpt-keras-"), _FOLDER, file.name)
    atexit.register(shutil.rmtree, spare.parent.parent, ignore_errors=True)
    spare.parent.mkdir()
    spare.write_bytes(raw)
    return spare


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
                raise ConnectionError(
                    f"the Gutenberg mirror {mirror} sent a web page in place of book {number}"
                )
            raw = bytearray()
            for chunk in response.iter_content(2**16):
                raw += chunk
                check_size(len(raw), f"book {number}", MAX_FILE_BYTES)
            return bytes(raw)
    raise FileNotFoundError(f"the Gutenberg mirror {mirror} has no plain text for book {number}")
