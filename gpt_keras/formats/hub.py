"""Fetching a checkpoint from the Hugging Face Hub, once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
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


def download(name: str, weights: bool) -> Path:
    """The folder in the hub's cache. The hub is not asked if an earlier download left all that is needed."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(name, "config.json")
    if isinstance(cached, str):
        folder = Path(cached).parent
        if hf_tokenizer.has_tokenizer(folder) and (not weights or weight_files(folder)):
            return folder

    # The configuration first, so that a model of another family is refused before its weights come.
    with _explaining(name):
        folder = Path(huggingface_hub.hf_hub_download(name, "config.json")).parent
    with keras_file.reading(name):
        read_config(folder)

    def fetch(patterns: list[str]) -> None:
        with _explaining(name):
            # The folder is named for its commit: the rest must be what this configuration describes.
            huggingface_hub.snapshot_download(name, revision=folder.name, allow_patterns=patterns)

    fetch(list(hf_tokenizer.FILES))
    for patterns in _WEIGHT_CHOICES:
        if weights and not weight_files(folder):
            fetch(patterns)
    return folder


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
