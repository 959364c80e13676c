"""From what a call gives to what the model reads, with the checks that need the model's tokenizer."""

from collections.abc import Sequence

from decoding.engine.draft import Opening
from decoding.guarantees.healing import open_chat, open_prompt
from decoding.guarantees.required import check_fit
from decoding.settings import Settings
from gpt_keras import Transformer
from gpt_keras.chat import Messages
from gpt_keras.tokenizers import Tokenizer


def open_all(
    model: Transformer, prompts: Sequence[str | list[int]], messages: Messages | None, settings: Settings
) -> list[Opening]:
    """An opening for each prompt, or one for the messages. Token ids are read as they are."""
    tokenizer = model.tokenizer
    check_fit(tokenizer, settings)
    _check_ids(tokenizer, "logit_bias", list(settings.logit_bias or ()))
    note_ids = _note_ids(model, settings.note)
    if note_ids and (messages is not None or settings.chat):
        raise ValueError("a chat takes no note; put it in a system message")
    if messages is not None:
        if list(prompts) != [""]:
            raise ValueError("give a prompt or messages, not both")
        return [open_chat(tokenizer, messages)]
    return [_open(tokenizer, prompt, note_ids, settings) for prompt in prompts]


def most_note_tokens(model: Transformer) -> int:
    return model.config.context // 4


def _open(tokenizer: Tokenizer, prompt: str | list[int], note_ids: list[int], settings: Settings) -> Opening:
    if not isinstance(prompt, str):
        if note_ids:
            raise ValueError("a note needs a prompt of text, not of token ids")
        _check_ids(tokenizer, "a prompt", prompt)
        return Opening(tokenizer.decode(prompt), prompt)
    if settings.chat:
        return open_chat(tokenizer, [{"role": "user", "content": prompt}])
    opening = open_prompt(tokenizer, prompt, settings.finish_word)
    start_id, *prompt_ids = opening.ids
    return opening._replace(ids=[start_id, *note_ids, *prompt_ids], pinned=1 + len(note_ids))


def _note_ids(model: Transformer, note: str) -> list[int]:
    """The note, as a paragraph of its own."""
    if not note.strip():
        return []
    # A blank line is spelled with other tokens at the end of a text, so a letter stands in for what follows.
    ids = model.tokenizer.encode(f"{note.strip()}\n\nA")[:-1]
    if len(ids) > most_note_tokens(model):
        raise ValueError(
            f"the note is {len(ids):,} tokens long; with this model the limit is {most_note_tokens(model):,}"
        )
    return ids


def _check_ids(tokenizer: Tokenizer, what: str, ids: list[int]) -> None:
    for token in ids:
        if not 0 <= token < tokenizer.vocab_size:
            last = tokenizer.vocab_size - 1
            raise ValueError(f"{what} has the token id {token:,}; this model's are from 0 to {last:,}")
