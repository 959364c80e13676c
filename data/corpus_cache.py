"""Raw text is tokenized once, into the cache."""

import hashlib
import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from data.books import Progress, list_files
from data.corpus import VERSION, Corpus, corpus_in_memory, is_corpus, read_corpus, write_corpus
from data.recipe import RECIPE_VERSION, Recipe
from gpt_keras_common import cache

if TYPE_CHECKING:
    from gpt_keras.tokenizers import Tokenizer

_NOTICES = "notices.json"
_USUAL_RECIPE = Recipe()


def open_corpus(
    paths: Sequence[str | Path],
    tokenizer: "Tokenizer",
    progress: Progress = iter,
    recipe: Recipe = _USUAL_RECIPE,
) -> Corpus:
    """The prepared corpus at `paths`, or the raw text there, prepared once into the cache."""
    if any(map(is_corpus, paths)):
        if len(paths) > 1:
            raise ValueError(
                "a prepared corpus cannot be mixed with other data; prepare all the text together"
            )
        if (recipe.unwrap, recipe.text_column) != (_USUAL_RECIPE.unwrap, _USUAL_RECIPE.text_column):
            raise ValueError(
                "a prepared corpus is cleaned already; give --unwrap and --text_column to prepare"
            )
        return read_corpus(Path(paths[0]).expanduser(), tokenizer)

    files = list_files(paths)

    def write(folder: Path) -> None:
        with held_notices() as notices:
            write_corpus(recipe.books(files, progress), tokenizer, folder)
        (folder / _NOTICES).write_text(json.dumps(notices), encoding="utf-8")

    def read(folder: Path) -> Corpus:
        corpus = read_corpus(folder, tokenizer)
        _repeat(json.loads((folder / _NOTICES).read_bytes()))  # What was said when the files were read.
        return corpus

    def in_memory() -> Corpus:
        return corpus_in_memory(recipe.books(files, progress), tokenizer)

    return cache.cached("corpora", _key(files, tokenizer, recipe), read, write, in_memory)


def find_corpus(checksum: int, tokenizer: "Tokenizer") -> Corpus | None:
    """The cached corpus that has this checksum, whichever rules made it."""
    for manifest in cache.cache_dir().glob("corpora/[!.]*/corpus.json"):
        with suppress(OSError, ValueError, KeyError):
            if json.loads(manifest.read_bytes())["checksum"] == checksum:
                with suppress(OSError):
                    cache.use("corpora", manifest.parent.name)
                return read_corpus(manifest.parent, tokenizer)
    return None


def _key(files: list[Path], tokenizer: "Tokenizer", recipe: Recipe) -> str:
    """A name that changes with anything that the tokens depend on."""
    stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    cleaning = [RECIPE_VERSION, recipe.unwrap, recipe.text_column]
    tokens = [tokenizer.fingerprint, tokenizer.start_id, tokenizer.end_ids, tokenizer.chat_template]
    return hashlib.sha256(json.dumps([VERSION, cleaning, tokens, stamps]).encode()).hexdigest()[:16]


@contextmanager
def held_notices() -> Iterator[list[str]]:
    """Collect notices without showing them, unless the text is refused: then they may say why."""
    notices: list[str] = []
    try:
        with warnings.catch_warnings(action="always", category=UserWarning):
            warnings.showwarning = lambda message, *_, **__: notices.append(str(message))
            yield notices
    except ValueError:
        _repeat(notices)
        raise


def _repeat(notices: list[str]) -> None:
    for notice in dict.fromkeys(notices):
        warnings.warn(notice, stacklevel=1)
