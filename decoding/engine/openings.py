"""From what a call gives to what the model reads, with the checks that need the model's tokenizer."""

import bisect
import os
from collections.abc import Mapping, Sequence
from typing import Any

from decoding.engine.draft import Opening
from decoding.engine.job import Job
from decoding.guarantees.healing import open_prompt
from decoding.guarantees.required import check_fit
from decoding.search.prose import is_story
from decoding.settings import Settings
from decoding.steering.descriptions import ABOUT_FRAME, STORY_FRAME
from gpt_keras.quantized_model import Model
from gpt_keras.tokenizers import Tokenizer

AFTER_PARAGRAPH = "A"  # A blank line has other tokens at the end of a text, so this stands for what follows.
_CHARACTERS_A_TOKEN = 16  # Nearly always more than enough. So much of a long prompt's end is tokenized.


def open_all(job: Job, prompts: Sequence[str | list[int]], messages: Any = None) -> list[Opening]:
    """An opening for each prompt, or one for the messages. Token ids are read as they are."""
    tokenizer, settings = job.model.tokenizer, job.settings
    check_fit(tokenizer, settings)
    _check_ids(tokenizer, "logit_bias", list(settings.logit_bias or ()))
    note_ids = _note_ids(job.model, settings.note)
    if note_ids and settings.chat:
        raise ValueError("a chat takes no note; put it in a system message")
    if messages is not None:
        if list(prompts) != [""]:
            raise ValueError("give a prompt or messages, not both")
        return [_open_chat(job, messages)]
    if settings.chat:
        return [_open_chat(job, [{"role": "user", "content": prompt}]) for prompt in prompts]
    return [_with_heads(job, _open_text(job, prompt, note_ids)) for prompt in prompts]


def chat_settings(tokenizer: Tokenizer, settings: Settings, has_scorer: bool = False) -> Settings:
    """With the sampling that the checkpoint recommends for a chat, where the caller has chosen none."""
    if not settings.chat or settings.beams > 1 or settings.classic_given:
        return settings
    chosen = {name for name in tokenizer.sampling if settings.given(name)}
    if any(map(settings.given, ("top_k", "top_p", "min_p"))):
        chosen |= {"top_k", "top_p", "min_p", "greedy"}
    if has_scorer or any(map(settings.given, ("temperature", "search", "best_of"))):
        chosen.add("greedy")
    return settings.replace(
        **{name: value for name, value in tokenizer.sampling.items() if name not in chosen}
    )


def most_note_tokens(model: Model) -> int:
    return model.config.context // 4


def tokens_to_read(size: int, window: int, length: int) -> int:
    """Of a prompt of `size`. One that has to be cut leaves room for the new text, up to a quarter."""
    return size if size <= window else window + 1 - min(length, window // 4)


def _open_text(job: Job, prompt: str | list[int], note_ids: list[int]) -> Opening:
    tokenizer = job.model.tokenizer
    if not isinstance(prompt, str):
        if note_ids:
            raise ValueError("a note needs a prompt of text, not of token ids")
        _check_ids(tokenizer, "a prompt", prompt)
        return _cut(job, Opening(tokenizer.decode(prompt), prompt))
    characters = _CHARACTERS_A_TOKEN * job.window
    while True:
        opening = open_prompt(tokenizer, prompt[-characters:], job.settings.finish_word)
        if characters >= len(prompt) or len(opening.ids) > job.window:
            break
        characters *= 2
    start_id, *prompt_ids = opening.ids
    ids = [start_id, *note_ids, *prompt_ids]
    return _cut(job, opening._replace(prompt=prompt, ids=ids, pinned=1 + len(note_ids)))


def _cut(job: Job, opening: Opening) -> Opening:
    """The pinned ids, and as much of the end as fits."""
    ids, pinned = opening.ids, opening.pinned
    size = tokens_to_read(len(ids), job.window, _length(job))
    if size == len(ids):
        return opening
    decode, start = job.model.tokenizer.decode, len(ids) - max(1, size - pinned)
    if opening.is_chat:
        left_out = len(decode(ids[pinned:start]))
    else:  # Only the prompt's end may have been tokenized.
        left_out = len(opening.prompt) - len(decode(ids[start:])) - len(opening.held_back)
    left_out, unread = opening.left_out + max(1, left_out), ids[pinned:start]
    return opening._replace(ids=ids[:pinned] + ids[start:], left_out=left_out, unread=unread)


def _length(job: Job) -> int:
    return job.window if job.settings.runs_until_it_ends else job.settings.length


def _with_heads(job: Job, opening: Opening) -> Opening:
    sentences, room = _prefaces(job), job.model.config.context - job.window
    if job.search > 1 and is_story(opening.prompt):  # A "text" about a subject tends to explain it.
        plain, story = (frame.partition("{}")[0] for frame in (ABOUT_FRAME, STORY_FRAME))
        sentences = [sentence.replace(plain, story, 1) for sentence in sentences]
    prefaces = [_paragraph(job.model.tokenizer, sentence)[-room:] for sentence in sentences]
    start_id, *note_ids = opening.ids[: opening.pinned]
    return opening._replace(heads=[[start_id, *preface, *note_ids] for preface in prefaces])


def _open_chat(job: Job, messages: Any) -> Opening:
    """The system message stays. If the rest is too long, the oldest turns go, and then a turn's beginning."""
    tokenizer, variables = job.model.tokenizer, job.settings.chat_template_kwargs or {}

    def encode(messages: Any) -> list[int]:
        if ids := tokenizer.encode_chat(messages, **variables):
            return ids
        raise ValueError("the model's chat template gave no text for these messages")

    messages, unread = _readable_end(messages, _CHARACTERS_A_TOKEN * job.window)
    whole = encode(messages)
    has_system = messages[0]["role"] == "system"
    system, turns = list(messages[:has_system]), list(messages[has_system:])
    room = tokens_to_read(job.window + 1, job.window, _length(job))  # The reply needs some.
    ids = whole
    if len(whole) > room and (starts := [n for n, turn in enumerate(turns) if turn["role"] == "user"]):
        fitting = bisect.bisect_left(starts, True, key=lambda n: len(encode(system + turns[n:])) <= room)
        turns = turns[starts[min(fitting, len(starts) - 1)] :]
        ids = encode(system + turns)

    # The system turn is what differs when a sentence is added to it, and the marker that closes it.
    readings = [encode([_system_with(system, text), *turns]) for text in _prefaces(job)]
    others = readings or ([encode([_system_with(system, "x"), *turns])] if system else [])
    shared = min((len(os.path.commonprefix([ids[::-1], other[::-1]])) for other in others), default=len(ids))
    pinned = max(1, len(ids) - shared + (shared > 0 and ids[-shared] in tokenizer.end_ids))
    if pinned > (limit := job.window * 3 // 4):
        raise ValueError(
            f"the system message is {pinned:,} tokens long; with this model the limit is {limit:,}"
        )
    heads = [reading[: len(reading) - (len(ids) - pinned)] for reading in readings]
    prompt = tokenizer.decode(ids)
    left_out = unread + len(tokenizer.decode(whole)) - len(prompt)
    return _cut(job, Opening(prompt, ids, pinned=pinned, is_chat=True, left_out=left_out, heads=heads))


def _readable_end(messages: Any, characters: int) -> tuple[Any, int]:
    """Each text keeps only what lies within so many characters of the end. Also gives how many are cut.

    So a huge conversation is never tokenized whole. The tokenizer refuses what is not a message.
    """
    room, unread = characters, 0

    def cut(value: Any) -> Any:
        nonlocal room, unread
        if isinstance(value, list | tuple):
            return [cut(item) for item in value[::-1]][::-1]
        if isinstance(value, Mapping) and value.get("role") in ("system", "developer"):
            if len(str(value.get("content"))) > characters:
                raise ValueError(f"with this model, a system message may have {characters:,} characters")
            return value
        if isinstance(value, Mapping):
            return {key: cut(item) if key in ("content", "text") else item for key, item in value.items()}
        if not isinstance(value, str):
            return value
        kept = value[max(0, len(value) - room) :]
        room, unread = room - len(kept), unread + len(value) - len(kept)
        return kept

    return cut(messages), unread


def _system_with(system: list[Any], sentence: str) -> dict[str, Any]:
    if not system:
        return {"role": "system", "content": sentence}
    content, added = system[0]["content"], f"\n\n{sentence}"
    content = content + added if isinstance(content, str) else [*content, {"type": "text", "text": added}]
    return {**system[0], "content": content}


def _prefaces(job: Job) -> list[str]:
    return [sentence for guide in job.guides for sentence in guide.prefaces or ()]


def _paragraph(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.encode(f"{text}\n\n{AFTER_PARAGRAPH}")[:-1]


def _note_ids(model: Model, note: str) -> list[int]:
    ids = _paragraph(model.tokenizer, note.strip()) if note.strip() else []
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
