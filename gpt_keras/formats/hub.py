"""Fetching a checkpoint from the Hugging Face Hub, once."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpt_keras.formats import hf_tokenizer, keras_file
from gpt_keras.formats.hf_config import read_config
from gpt_keras.formats.hf_weights import weight_files

NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

# Each is tried only if those before it brought nothing, so that one copy of the weights is fetched.
_WEIGHT_CHOICES = (
    ["model.safetensors"],
    ["model-*-of-*.safetensors", "model.safetensors.index.json"],
    ["model*.safetensors"],
)


def download(name: str, weights: bool, revision: str | None = None) -> Path:
    """The folder in the hub's cache, named for its commit. The hub is asked only for what it lacks."""
    import huggingface_hub

    folder = cached_folder(name, revision)
    if folder is None:
        with _explaining(name):
            folder = Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision)).parent
    with keras_file.reading(name):
        read_config(folder)  # A model of another family is refused before its weights come.

    def fetch(patterns: list[str]) -> None:
        with _explaining(name):
            huggingface_hub.snapshot_download(name, revision=folder.name, allow_patterns=patterns)

    # The cache answers with a file, with "known to be absent", or with None.
    cached = functools.partial(huggingface_hub.try_to_load_from_cache, name, revision=folder.name)
    if any(cached(file) is None for file in hf_tokenizer.FILES):
        fetch(list(hf_tokenizer.FILES))
        _record_absent_files(name, folder)
    for patterns in _WEIGHT_CHOICES:
        if weights and not weight_files(folder):
            fetch(patterns)
    return folder


def cached_folder(name: str, revision: str | None = None) -> Path | None:
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(config).parent if isinstance(config, str) else None


def _record_absent_files(name: str, folder: Path) -> None:
    """In the cache's own way. That tells a file which the checkpoint lacks from one that was not fetched."""
    import huggingface_hub
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    absent = folder.parent.parent / ".no_exist" / folder.name
    with suppress(CachedRepoTreeNotFoundError, OSError):  # Offline, or in a cache that is read-only.
        listed = {file.path for file in huggingface_hub.get_cached_repo_tree(name, revision=folder.name)}
        absent.mkdir(parents=True, exist_ok=True)
        for file in set(hf_tokenizer.FILES) - listed:
            (absent / file).touch()


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    from huggingface_hub import errors

    try:
        yield
    except errors.GatedRepoError as error:
        raise ValueError(
            f"the model {name!r} is gated: ask for access on its page on the hub, "
            "then log in with `hf auth login` or set HF_TOKEN"
        ) from error
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError) as error:
        raise ValueError(
            f"unknown model {name!r}: there is no such file or folder, and it is not a hub name such as gpt2 "
            "or openai-gpt (a private one needs `hf auth login`)"
        ) from error
    except Exception as error:
        cause = keras_file.first_line(error.__cause__ or error)
        raise ValueError(
            f"could not download the model {name!r}, and there is no such file or folder; "
            f"check its name and the network: {cause}"
        ) from error
