"""The tokenizer of a Hugging Face folder, and the start and end tokens and chat template that it names."""

import warnings
from pathlib import Path
from typing import Any

from gpt_keras.formats.hf_config import read_json, write_json
from gpt_keras.formats.sentencepiece_json import translate
from gpt_keras.formats.tokenizer_files import CHAT_TEMPLATE, find_tokenizer, folder_reader
from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer, SentencePieceTokenizer, Tokenizer

_STATING_IDS = ("generation_config.json", "config.json")
_STATING_NAMES = ("tokenizer_config.json", "special_tokens_map.json")
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt", "added_tokens.json")
FILES = (*_STATING_IDS, *_STATING_NAMES, *_VOCABULARIES, CHAT_TEMPLATE)

# transformers writes this id, and the name END_OF_TEXT, into a GPT-2's configs whatever its vocabulary.
_DEFAULT_ID = 50256


def has_tokenizer(folder: Path) -> bool:
    ways = (["tokenizer.json"], ["tokenizer.model"], ["vocab.json", "merges.txt"])
    return any(all((folder / name).is_file() for name in names) for names in ways)


def read_tokenizer(folder: Path) -> Tokenizer:
    if not has_tokenizer(folder):
        raise ValueError("it has no tokenizer.json, tokenizer.model, or vocab.json with merges.txt")
    config = read_json(folder / "config.json")
    tokenizer = find_tokenizer(folder_reader(folder)) or _from_merges(folder, config)
    model_size = config.get("vocab_size", tokenizer.vocab_size)
    if isinstance(tokenizer, BPETokenizer) and tokenizer.vocab_size > model_size:
        # Usually a pad token, added without giving the model a row for it.
        tokenizer = tokenizer.without_added_tokens_from(model_size)

    start_id, end_id = (_stated_marker(role, folder, tokenizer) for role in ("bos", "eos"))
    if end_id is None:
        end_id = tokenizer.end_id
    if start_id is None:
        start_id = tokenizer.start_id if end_id is None else end_id
    template = tokenizer.chat_template or _stated_template(folder)
    other_end_ids = _other_end_ids(folder, tokenizer, template is not None)
    return tokenizer.with_markers(start_id, end_id, other_end_ids).with_chat_template(template)


def write_tokenizer(tokenizer: Tokenizer, folder: Path, context: int) -> None:
    """What `read_tokenizer` and transformers' `AutoTokenizer` read."""
    (folder / tokenizer.file_name).write_bytes(tokenizer.serialized)
    if isinstance(tokenizer, SentencePieceTokenizer):
        if translation := translate(tokenizer.serialized):
            (folder / BPETokenizer.file_name).write_text(translation, encoding="utf-8")
        else:
            message = "this kind of SentencePiece model gets no tokenizer.json; read tokenizer.model instead"
            warnings.warn(message, stacklevel=1)
    settings = {
        # The one class that takes tokenizer.json as it is. The family's own would rebuild it as OpenAI's.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "clean_up_tokenization_spaces": False,
    }
    for role, token in (("bos", tokenizer.start_id), ("eos", tokenizer.end_id)):
        # transformers leaves a token that is named here out of decoded text, so GPT-1's full stop is not.
        if token is not None and not tokenizer.is_ordinary(token):
            settings[f"{role}_token"] = tokenizer.name_of(token)
    write_json(folder / "tokenizer_config.json", settings)
    if tokenizer.chat_template is not None:
        (folder / CHAT_TEMPLATE).write_bytes(tokenizer.chat_template.encode())


def _from_merges(folder: Path, config: dict[str, Any]) -> Tokenizer:
    by_word = config.get("model_type") == "openai-gpt"
    tokenizer = BPETokenizer.from_merges(str(folder / "vocab.json"), str(folder / "merges.txt"), by_word)
    if not (folder / "added_tokens.json").exists():
        return tokenizer
    added = read_json(folder / "added_tokens.json")
    return tokenizer.with_tokens(sorted(added, key=added.__getitem__))


def _stated_marker(role: str, folder: Path, tokenizer: Tokenizer) -> int | None:
    """The "bos" or "eos" token. The configs often disagree, since one of them was left at its default."""
    by_id = [token for token in _stated_ids(role, folder) if 0 <= token < tokenizer.vocab_size]
    by_name = [token for token in map(tokenizer.id_of, _stated_names(role, folder)) if token is not None]

    def is_stale(token: int) -> bool:
        """Whether the id was meant for another vocabulary. A text may well end at an ordinary token."""
        is_doubtful = token == _DEFAULT_ID or (role == "bos" and bool(by_name))
        return is_doubtful and tokenizer.is_ordinary(token)

    by_id = [token for token in by_id if not is_stale(token)]
    chosen = [token for token in by_id if token != _DEFAULT_ID]
    chosen += [token for token in by_name if tokenizer.name_of(token) != END_OF_TEXT]
    best_first = [*chosen, *by_id, *by_name]
    return best_first[0] if best_first else None


def _other_end_ids(folder: Path, tokenizer: Tokenizer, chats: bool) -> list[int]:
    """A model that chats ends a turn with one token and a document with another, and may write either."""
    if not chats:
        return []
    stated = [*_stated_ids("eos", folder), *map(tokenizer.id_of, _stated_names("eos", folder))]
    known = [token for token in stated if token is not None and 0 <= token < tokenizer.vocab_size]
    return [token for token in known if not tokenizer.is_ordinary(token)]


def _stated_template(folder: Path) -> str | None:
    """Older checkpoints keep it among the tokenizer's settings, alone or as the default of several."""
    stated = read_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(stated, list):
        return next((entry["template"] for entry in stated if entry["name"] == "default"), None)
    return stated


def _stated_ids(role: str, folder: Path) -> list[int]:
    ids: list[object] = []
    for file in _STATING_IDS:
        stated = read_json(folder / file).get(f"{role}_token_id")
        ids += stated if isinstance(stated, list) else [stated]
    return [token for token in ids if isinstance(token, int)]


def _stated_names(role: str, folder: Path) -> list[str]:
    names = []
    for file in _STATING_NAMES:
        stated = read_json(folder / file).get(f"{role}_token")
        names.append(stated.get("content") if isinstance(stated, dict) else stated)
    return [name for name in names if isinstance(name, str)]
