"""The tokenizer of a Hugging Face folder, with its markers, chat template and sampling settings."""

import math
import warnings
from pathlib import Path
from typing import Any

from gpt_keras.formats.hf_config import read_json, write_json
from gpt_keras.formats.hf_sampling import read_sampling, stored_sampling
from gpt_keras.formats.sentencepiece_json import translate
from gpt_keras.formats.tokenizer_files import CHAT_TEMPLATE, find_tokenizer, folder_reader, store_template
from gpt_keras.tokenizers import END_OF_TEXT, BPETokenizer, SentencePieceTokenizer, Tokenizer

_GENERATION = "generation_config.json"
_STATING_IDS = (_GENERATION, "config.json")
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
    if not (folder / BPETokenizer.file_name).is_file():
        tokenizer = _with_added_tokens(tokenizer, folder, config.get("vocab_size", math.inf))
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
    tokenizer = tokenizer.with_markers(start_id, end_id, other_end_ids).with_chat_template(template)
    sampling = read_sampling(read_json(folder / _GENERATION))
    return tokenizer.with_settings(sampling, _stated_tokens(folder, tokenizer))


def write_tokenizer(tokenizer: Tokenizer, folder: Path, context: int) -> None:
    """What `read_tokenizer` and transformers' `AutoTokenizer` read."""
    exported = tokenizer.exported() if isinstance(tokenizer, BPETokenizer) else tokenizer.serialized
    (folder / tokenizer.file_name).write_bytes(exported)
    if isinstance(tokenizer, SentencePieceTokenizer):
        if translation := translate(tokenizer.serialized):
            (folder / BPETokenizer.file_name).write_text(translation, encoding="utf-8")
        else:
            message = "this kind of SentencePiece model gets no tokenizer.json; read tokenizer.model instead"
            warnings.warn(message, stacklevel=1)
    settings: dict[str, Any] = {
        # The one class that takes tokenizer.json as it is. The family's own would rebuild it as OpenAI's.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "clean_up_tokenization_spaces": False,
    }
    for role, token in (("bos", tokenizer.start_id), ("eos", tokenizer.end_id)):
        # transformers leaves a token that is named here out of decoded text, so GPT-1's full stop is not.
        if name := tokenizer.marker_name(token):
            settings[f"{role}_token"] = name
    write_json(folder / "tokenizer_config.json", settings | tokenizer.stated_tokens)
    write_json(folder / _GENERATION, token_ids(tokenizer) | stored_sampling(tokenizer.sampling))
    store_template(tokenizer.chat_template, folder)


def token_ids(tokenizer: Tokenizer) -> dict[str, Any]:
    """As config.json and generation_config.json state them."""
    pad_name = tokenizer.stated_tokens.get("pad_token")
    return {
        "bos_token_id": tokenizer.start_id,
        "eos_token_id": list(tokenizer.end_ids) if len(tokenizer.end_ids) > 1 else tokenizer.end_id,
        "pad_token_id": tokenizer.id_of(pad_name) if pad_name else None,
    }


def _from_merges(folder: Path, config: dict[str, Any]) -> Tokenizer:
    files, family = (str(folder / "vocab.json"), str(folder / "merges.txt")), config.get("model_type")
    kind = read_json(folder / "tokenizer_config.json").get("tokenizer_class") or family or ""
    if kind.lower().startswith("qwen"):
        return BPETokenizer.from_qwen_merges(*files)
    return BPETokenizer.from_merges(*files, by_word=family == "openai-gpt")


def _with_added_tokens(tokenizer: Tokenizer, folder: Path, model_size: float) -> Tokenizer:
    """Only a tokenizer.json holds its added tokens itself. Beside any other file they are listed apart."""
    listed = read_json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
    ids = {entry["content"]: int(token) for token, entry in listed.items()}
    ids |= read_json(folder / "added_tokens.json")
    names = [name for name in sorted(ids, key=ids.__getitem__) if ids[name] < model_size]
    grown = tokenizer.with_tokens(names) if names else tokenizer
    if moved := [name for name in names if grown.id_of(name) not in (None, ids[name])]:
        raise ValueError(f"its added token {moved[0]!r} does not follow the others; save a tokenizer.json")
    return grown


def _stated_tokens(folder: Path, tokenizer: Tokenizer) -> dict[str, str | None]:
    """What transformers gives a template. The start and end tokens are ours, unless it reads them."""
    read_by_template = [role for role in ("bos", "eos") if f"{role}_token" in (tokenizer.chat_template or "")]
    settings, stated = read_json(folder / "tokenizer_config.json"), dict[str, str | None]()
    for role in (*read_by_template, "unk", "pad", "sep", "cls", "mask"):
        if names := [name for name in _stated_names(role, folder) if tokenizer.id_of(name) is not None]:
            stated[f"{role}_token"] = names[0]
        elif role in read_by_template and f"{role}_token" in settings:
            stated[f"{role}_token"] = None
    return stated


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
