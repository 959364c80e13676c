"""The model that a run trains: where it comes from, and what is saved of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

import gpt_keras
from data.books import Book, Progress, list_files
from data.corpus import is_corpus
from data.corpus_cache import held_notices
from data.vocabulary import train_vocabulary
from gpt_keras.formats.lora_file import Base, LoraUpdate
from gpt_keras.formats.pretrained import load_unmerged, named_base
from gpt_keras_common.files import atomic_write
from training.run.checkpoint_files import weights_name
from training.run.run_settings import DEFAULT_CONTEXT, SIZES, Settings


@dataclass(frozen=True)
class Trainee:
    model: gpt_keras.Transformer
    base: Base | None = None  # Under LoRA, the model whose frozen weights these are.

    def save(self, folder: Path) -> None:
        """The whole model or, under LoRA, only its update."""
        stored = LoraUpdate(self.model, self.base) if self.base else self.model
        with atomic_write(folder / weights_name(self.model.lora_rank)) as temporary:
            stored.save(temporary)


def open_trainee(settings: Settings, checkpoint: Path | None, strategy: Any, progress: Progress) -> Trainee:
    """As it was at `checkpoint`, or as the run begins. Its variables are made in the scope of `strategy`."""
    if settings.from_scratch and not checkpoint:
        return Trainee(_new_model(settings, strategy, progress))
    source = checkpoint / weights_name(settings.lora) if checkpoint else settings.model
    with strategy.scope():
        if settings.lora:
            return _with_lora(source, settings.lora, settings)
        return Trainee(gpt_keras.load(source, dtype=settings.precision, dropout=settings.dropout))


def _with_lora(source: str | Path, rank: int, settings: Settings) -> Trainee:
    """An update that `source` holds already is trained on, so that no update ever rests on another."""
    model = load_unmerged(source, settings.precision, settings.dropout)
    if not model.lora_rank:
        model.enable_lora(rank, settings.seed)
    elif model.lora_rank != rank:
        raise ValueError(
            f"{source} holds a LoRA update of rank {model.lora_rank}: go on with --lora {model.lora_rank}, "
            "or start from a merged copy (python -m decoding.export --format hf)"
        )
    return Trainee(model, named_base(source) or Base.of(model, source))


def _new_model(settings: Settings, strategy: Any, progress: Progress) -> gpt_keras.Transformer:
    if any(map(is_corpus, settings.data)):
        raise ValueError("from_scratch learns its vocabulary from raw text, not from a prepared corpus")
    tokenizer = train_vocabulary(_books_without_notices(settings, progress), settings.vocab_size)
    fields: dict[str, Any] = {"vocab_size": tokenizer.vocab_size, **SIZES[str(settings.from_scratch)]}
    fields["context"] = settings.context or DEFAULT_CONTEXT  # Any further position would stay untrained.
    if settings.dropout is not None:
        fields["dropout"] = settings.dropout
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        return gpt_keras.Transformer(gpt_keras.Config(**fields), tokenizer, dtype=settings.precision)


def _books_without_notices(settings: Settings, progress: Progress) -> Iterator[Book]:
    """The files are read again for the corpus, and what there is to say of them is said then."""
    with held_notices():
        yield from settings.recipe.books(list_files(settings.data), progress)
