"""Text to token ids and back: byte-level BPE (GPT-2 and since), word-level BPE (GPT-1), SentencePiece."""

import codecs
import copy
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
import sentencepiece
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from gpt_keras import chat

END_OF_TEXT = "<|endoftext|>"
SPACE_MARK = "\u2581"  # How SentencePiece writes a space.
_BARRED_NAME = re.compile(r"<[|｜].*[|｜]>")  # A marker, even where the file does not flag it as special.
_WORD_END = "</w>"
_QWEN_WORD = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
# GPT-1 knows ASCII punctuation only, and would read all of these as unknown.
PLAIN_PUNCTUATION = (
    dict.fromkeys("‘’‚´", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("‐‑–—―", "-") | {"…": "..."}
)
_TO_PLAIN_PUNCTUATION = str.maketrans(PLAIN_PUNCTUATION)


def _bytes_by_character() -> dict[str, int]:
    """GPT-2 spells each byte as a visible character: itself where it is one, else the next from U+0100."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    invisible = [byte for byte in range(0x100) if byte not in visible]
    themselves = {chr(byte): byte for byte in visible}
    stand_ins = {chr(0x100 + number): byte for number, byte in enumerate(invisible)}
    return themselves | stand_ins


BYTE_OF = _bytes_by_character()


def plain_punctuation(text: str) -> str:
    return text.translate(_TO_PLAIN_PUNCTUATION)


class Tokenizer(ABC):
    """`start_id` opens every document and `end_id`, if there is one, closes it.

    Unless a checkpoint names them, both are the usual end token. GPT-1 has none, and opens with a full stop.
    """

    file_name: str
    vocab_size: int
    start_id: int
    end_id: int | None
    chat_template: str | None = None
    opens_with_space: bool = False  # Llama 2's puts one before a text, so the first word is like any other.
    _other_end_ids: tuple[int, ...] = ()
    _special_names: list[str]  # The markers among the vocabulary: tokens that stand for no text.

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self.sampling: dict[str, Any] = {}  # What the checkpoint recommends, under our options' names.
        self.stated_tokens: dict[str, str | None] = {}  # As it names them, such as {"pad_token": "<pad>"}.

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without a start token."""

    @abstractmethod
    def spell(self, token: int, previous: int | None) -> bytes:
        """The UTF-8 bytes that `token` adds after `previous`; they may be part of a character."""

    @abstractmethod
    def id_of(self, name: str) -> int | None:
        """The token that has this name in the vocabulary's file, if any."""

    @abstractmethod
    def name_of(self, token: int) -> str:
        """The token's name in the vocabulary's file; empty for an id that has none."""

    @abstractmethod
    def is_ordinary(self, token: int) -> bool:
        """Whether it stands for a piece of text, and is not a marker such as the end token."""

    @abstractmethod
    def _grown(self, tokens: Sequence[str]) -> "Tokenizer":
        """A tokenizer made afresh from this one's file with `tokens` added."""

    def with_tokens(self, tokens: Sequence[str]) -> "Tokenizer":
        """A copy in which each of `tokens` is one token. New ids follow the old ones."""
        grown = self._grown(tokens)
        gained_an_end_token = self.end_id is None and grown.end_id is not None
        if not gained_an_end_token:
            grown = grown.with_markers(self.start_id, self.end_id, self._other_end_ids)
        return grown.with_chat_template(self.chat_template).with_settings(self.sampling, self.stated_tokens)

    def with_markers(
        self, start_id: int, end_id: int | None, other_end_ids: Sequence[int] = ()
    ) -> "Tokenizer":
        """A copy with these start and end tokens."""
        for token in (start_id, end_id, *other_end_ids):
            if token is not None and token not in range(self.vocab_size):
                raise ValueError(f"the start and end tokens must be below {self.vocab_size:,}, got {token!r}")
        marked = copy.copy(self)
        marked.start_id, marked.end_id = start_id, end_id
        marked._other_end_ids = tuple(token for token in dict.fromkeys(other_end_ids) if token != end_id)
        return marked

    def with_chat_template(self, template: str | None) -> "Tokenizer":
        """A copy that chats, for which the marker that closes a turn of the template ends a text too."""
        turn_ends = map(self.id_of, chat.turn_ends(template, self._special_names) if template else ())
        end_ids = [*self.end_ids, *(token for token in turn_ends if token is not None)]
        chatting = self.with_markers(self.start_id, end_ids[0] if end_ids else None, end_ids)
        chatting.chat_template = template
        return chatting

    def for_chat(self) -> "Tokenizer":
        """This one if it has a chat template, or else a copy with a plain one, to tune a base model on."""
        if self.chat_template is not None:
            return self
        if self.end_id is None:
            raise ValueError(
                f'this model has no end token to close an answer; add one: with_tokens(["{END_OF_TEXT}"])'
            )
        return self.with_chat_template(chat.PLAIN_TEMPLATE)

    def with_settings(
        self, sampling: Mapping[str, Any], stated_tokens: Mapping[str, str | None]
    ) -> "Tokenizer":
        changed = copy.copy(self)
        changed.sampling, changed.stated_tokens = dict(sampling), dict(stated_tokens)
        return changed

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Every token that ends a text: `end_id`, and then any other that ends a turn of a chat."""
        return () if self.end_id is None else (self.end_id, *self._other_end_ids)

    def encode_within(self, text: str) -> list[int]:
        """The ids of `text` where it follows other text directly."""
        if not self.opens_with_space:
            return self.encode(text)
        return self.encode("\n" + text)[len(self.encode("\n")) :]

    def encode_with_start(self, text: str) -> list[int]:
        """The ids of `text` after one start token, also where the text opens with that token's name."""
        return [self.start_id, *self.encode(text.removeprefix(self.marker_name(self.start_id)))]

    def without_outer_markers(self, text: str) -> str:
        """A whole text without a typed start or end token, for a caller that adds both itself."""
        text, end = text.removeprefix(self.marker_name(self.start_id)), self.marker_name(self.end_id)
        return text.rstrip().removesuffix(end) if end and text.rstrip().endswith(end) else text

    def marker_name(self, token: int | None) -> str:
        """Empty for a token that is ordinary text, such as the full stop that GPT-1 starts with."""
        return "" if token is None or self.is_ordinary(token) else self.name_of(token)

    def encode_chat(self, messages: chat.Messages, /, **template_variables: Any) -> list[int]:
        """The ids of a conversation, up to where the assistant writes. The template gives any start token.

        A last message from the assistant is continued. As in transformers, the variables
        `continue_final_message` and `add_generation_prompt` can say otherwise.
        """
        return self._encode_laid_out(self._layout().prompt(messages, template_variables))

    def encode_conversation(
        self, messages: chat.Messages, /, **template_variables: Any
    ) -> tuple[list[int], list[bool]]:
        """A whole conversation's ids, and which of them are the assistant's answers with their end marker."""
        end_names = set(map(self.marker_name, self.end_ids)) - {""}
        text, spans = self._layout().with_answers(messages, template_variables, end_names)
        ids = self._encode_laid_out(text)

        # A tokenizer may normalize its text, so places are counted in the bytes that the tokens spell.
        def sizes(tokens: list[int]) -> list[int]:
            return [len(self.spell(token, None)) for token in tokens]

        stretches = [text[start:end] for start, end in pairwise([0, *np.ravel(spans)])]
        stretch_sizes = [sum(sizes(self._encode_laid_out(part, n == 0))) for n, part in enumerate(stretches)]
        token_bounds, is_answer = np.cumsum([0, *sizes(ids)]), np.zeros(len(ids), bool)
        for start, end in np.cumsum(stretch_sizes).reshape(-1, 2):
            is_answer |= (token_bounds[1:] > start) & (token_bounds[:-1] < end)
        return ids, is_answer.tolist()

    def _layout(self) -> chat.Layout:
        if self.chat_template is None:
            raise ValueError(
                "this model has no chat template; use an instruction-tuned one, "
                "such as HuggingFaceTB/SmolLM2-135M-Instruct"
            )
        end_name = None if self.end_id is None else self.name_of(self.end_id)
        named = {"bos_token": self.name_of(self.start_id), "eos_token": end_name} | self.stated_tokens
        markers = {*self._special_names, *map(self.marker_name, (self.start_id, *self.end_ids))} - {""}
        return chat.Layout(self.chat_template, {role: name for role, name in named.items() if name}, markers)

    def _encode_laid_out(self, text: str, opens_text: bool = True) -> list[int]:
        parts = enumerate(text.split(chat.CUT))
        return [
            token for n, part in parts for token in self._encode_with_markers(part, opens_text and n == 0)
        ]

    def _encode_with_markers(self, text: str, opens_text: bool) -> list[int]:
        return self.encode(text) if opens_text else self.encode_within(text)

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.encode(text) for text in texts]

    def __call__(self, texts: Any, *, max_length: int | None = None, add_end: bool = False) -> dict[str, Any]:
        """A model's input for strings, in `dataset.map` or a Keras model. See `TokenizerLayer`."""
        from gpt_keras.strings.layer import tokenize  # That module needs this one.

        return tokenize(self, texts, max_length, add_end)

    def decode(self, ids: Iterable[int]) -> str:
        stream = TextStream(self)
        text = "".join(stream.push(int(token)) for token in ids) + stream.close()
        return text.removeprefix(" ") if self.opens_with_space else text

    def write(self, folder: str | Path) -> None:
        """Write a file with which `tokenizers` or `sentencepiece` alone encodes as this does."""
        Path(folder, self.file_name).write_bytes(self.serialized)

    @cached_property
    def fingerprint(self) -> str:
        """Stored corpora know their vocabulary by this. It leaves out the start and end tokens."""
        return hashlib.sha256(self.serialized).hexdigest()[:16]


class TextStream:
    """Decodes a token at a time, holding back bytes until their character is whole."""

    def __init__(self, tokenizer: Tokenizer, previous: int | None = None) -> None:
        self._tokenizer, self._previous = tokenizer, previous
        self._held = b""

    def push(self, token: int) -> str:
        pending = self._held + self._tokenizer.spell(token, self._previous)
        text, used = codecs.utf_8_decode(pending, "replace", False)
        self._held, self._previous = pending[used:], token
        return text

    def close(self) -> str:
        return self._held.decode(errors="replace")


class BPETokenizer(Tokenizer):
    """From the bytes of a tokenizer.json.

    Its `kind` is "bytes" (GPT-2), "words" (GPT-1) or "pieces" (a SentencePiece vocabulary, translated).
    """

    file_name = "tokenizer.json"

    def __init__(self, serialized: bytes) -> None:
        super().__init__(serialized)
        self._bpe = tokenizers.Tokenizer.from_buffer(serialized)
        self._bpe.no_padding()
        self._bpe.no_truncation()
        if self._bpe.num_special_tokens_to_add(False):
            self._bpe.post_processor = None
        self.kind = _kind_of(self._bpe)
        # Only our own translations have real spaces in their pieces. The others are like Llama 2's.
        self.is_our_translation = self.kind == "pieces" and self.id_of(" ") is not None
        if self.kind == "pieces" and not self.is_our_translation:
            self.opens_with_space = self.name_of(self.encode("a")[0]).startswith(SPACE_MARK)
            # Older files add the space even to a text that has one, and after every marker.
            scheme = "first" if self.opens_with_space else "never"
            self._bpe.normalizer = None
            self._bpe.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        added = self._bpe.get_added_tokens_decoder()
        self._added = {i: token.content for i, token in added.items()}
        self._special_names = [
            token.content
            for token in added.values()
            if token.special or _BARRED_NAME.fullmatch(token.content)
        ]
        self.vocab_size = self._bpe.get_vocab_size()
        self.end_id = self.id_of(END_OF_TEXT)
        if self.end_id is None:
            self.end_id = self.id_of("</s>")
        self.start_id = self.encode(".")[0] if self.end_id is None else self.end_id

    @classmethod
    def from_merges(cls, vocab_file: str, merges_file: str, by_word: bool) -> "BPETokenizer":
        """From the vocab.json and merges.txt of older checkpoints."""
        if by_word:
            bpe = tokenizers.CharBPETokenizer(vocab_file, merges_file, lowercase=True)
            layout = json.loads(bpe.to_str())
            layout["normalizer"] = json.loads(tokenizers.normalizers.BertNormalizer().__getstate__())
            return cls(json.dumps(layout).encode())
        byte_level = tokenizers.ByteLevelBPETokenizer(vocab_file, merges_file)
        if byte_level.token_to_id(END_OF_TEXT) is not None:
            byte_level.add_special_tokens([END_OF_TEXT])
        return cls(byte_level.to_str().encode())

    @classmethod
    def from_qwen_merges(cls, vocab_file: str, merges_file: str) -> "BPETokenizer":
        """Those two files do not say how a text is split into words, and Qwen does that in its own way."""
        bpe = tokenizers.Tokenizer.from_buffer(cls.from_merges(vocab_file, merges_file, False).serialized)
        steps = tokenizers.pre_tokenizers
        bpe.normalizer = tokenizers.normalizers.NFC()
        bpe.pre_tokenizer = steps.Sequence(
            [
                steps.Split(tokenizers.Regex(_QWEN_WORD), "isolated"),
                steps.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
        return cls(bpe.to_str().encode())

    def encode(self, text: str) -> list[int]:
        return self._bpe.encode(self._plain(text), add_special_tokens=False).ids

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        batch = self._bpe.encode_batch_fast([self._plain(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in batch]

    def spell(self, token: int, previous: int | None) -> bytes:
        name = self.name_of(token)
        if self.kind == "words":
            space = " " if previous is not None and self._ends_a_word(previous) else ""
            return (space + name.removesuffix(_WORD_END)).encode()
        if token in self._added:
            return name.encode()
        if self.kind == "pieces":
            return _spell_piece(name)
        try:
            return bytes(BYTE_OF[character] for character in name)
        except KeyError:  # A marker that was put straight into the vocabulary.
            return name.encode()

    def id_of(self, name: str) -> int | None:
        return self._bpe.token_to_id(name)

    def name_of(self, token: int) -> str:
        return self._bpe.id_to_token(token) or ""

    def is_ordinary(self, token: int) -> bool:
        # Some files list their markers among the rest, where only the look of their names sets them apart.
        name = self.name_of(token).removesuffix(_WORD_END)
        return token not in self._added and not re.fullmatch(r"<.*\w.*>|\[\w+\]", name)

    def write(self, folder: str | Path) -> None:
        # Not the bytes that came, which may ask for padding, truncation or a start token.
        Path(folder, self.file_name).write_text(self._bpe.to_str(), encoding="utf-8")

    def exported(self) -> bytes:
        """A tokenizer.json that splits text as this does, and adds any start token that the original adds."""
        original = json.loads(tokenizers.Tokenizer.from_buffer(self.serialized).to_str())
        ours = self.layout() | {"post_processor": original["post_processor"]}
        return self.serialized if ours == original else json.dumps(ours).encode()

    def layout(self) -> dict[str, Any]:
        """The contents of the tokenizer.json that `write` writes."""
        return json.loads(self._bpe.to_str())

    def without_added_tokens_from(self, size: int) -> "BPETokenizer":
        """A copy that lacks the added tokens whose ids are `size` or more, and reads them as plain text."""
        layout = self.layout()
        dropped = {name for token, name in self._added.items() if token >= size}
        layout["added_tokens"] = [
            token for token in layout["added_tokens"] if token["content"] not in dropped
        ]
        for name in dropped:
            layout["model"]["vocab"].pop(name, None)
        return BPETokenizer(json.dumps(layout).encode())

    def _grown(self, tokens: Sequence[str]) -> "BPETokenizer":
        bpe = tokenizers.Tokenizer.from_buffer(self.serialized)
        bpe.add_tokens([token for token in tokens if len(self.encode(token)) > 1])
        return BPETokenizer(bpe.to_str().encode())

    def _ends_a_word(self, token: int) -> bool:
        return token in self._added or self.name_of(token).endswith(_WORD_END)

    def _plain(self, text: str) -> str:
        return plain_punctuation(text) if self.kind == "words" else text


def _kind_of(bpe: tokenizers.Tokenizer) -> Literal["bytes", "words", "pieces"]:
    if getattr(bpe.model, "end_of_word_suffix", None) == _WORD_END:
        return "words"
    if isinstance(bpe.decoder, tokenizers.decoders.ByteLevel):
        return "bytes"
    if getattr(bpe.model, "byte_fallback", False):
        return "pieces"
    raise ValueError("its tokenizer is neither byte-level, nor GPT-1's kind, nor pieces with byte fallback")


def _spell_piece(name: str) -> bytes:
    """The bytes of a SentencePiece piece. A character that has no piece goes as bytes, named like <0xE2>."""
    if byte := _BYTE_PIECE.fullmatch(name):
        return bytes.fromhex(byte[1])
    return name.replace(SPACE_MARK, " ").encode()


class SentencePieceTokenizer(Tokenizer):
    """For models trained from scratch. Lossless, given a model with byte fallback and no normalisation."""

    file_name = "tokenizer.model"

    def __init__(self, serialized: bytes) -> None:
        super().__init__(serialized)
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.vocab_size = self._pieces.vocab_size()
        self.start_id = self.end_id = self._pieces.eos_id()
        proto = ModelProto.FromString(serialized)
        self.opens_with_space = proto.normalizer_spec.add_dummy_prefix
        self._special_names = [
            piece.piece
            for piece in proto.pieces
            if piece.type in (piece.CONTROL, piece.UNKNOWN) or _BARRED_NAME.fullmatch(piece.piece)
        ]
        # SentencePiece writes a space as this mark, so a real one has to go as bytes.
        self._space_mark = [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in SPACE_MARK.encode()]

    def encode(self, text: str) -> list[int]:
        first, *rest = text.split(SPACE_MARK)
        ids = self._pieces.encode(first.removeprefix(" ") if self.opens_with_space else first)
        for part in rest:
            ids += self._space_mark + self.encode_within(part)
        return ids

    def spell(self, token: int, previous: int | None) -> bytes:
        return _spell_piece(self.name_of(token))

    def id_of(self, name: str) -> int | None:
        token = self._pieces.piece_to_id(name)  # The unknown piece, if there is none of that name.
        return token if self.name_of(token) == name else None

    def name_of(self, token: int) -> str:
        return self._pieces.id_to_piece(token) if token < self.vocab_size else ""

    def is_ordinary(self, token: int) -> bool:
        return not (self._pieces.is_control(token) or _BARRED_NAME.fullmatch(self.name_of(token)))

    def _encode_with_markers(self, text: str, opens_text: bool) -> list[int]:
        """SentencePiece itself reads a marker's name as text."""
        first, *rest = re.split(f"({chat.any_of(self._special_names).pattern})", text)
        ids = super()._encode_with_markers(first, opens_text)
        for marker, following in zip(rest[::2], rest[1::2], strict=True):
            ids += [self._pieces.piece_to_id(marker), *self.encode_within(following)]
        return ids

    def _grown(self, tokens: Sequence[str]) -> "SentencePieceTokenizer":
        proto = ModelProto.FromString(self.serialized)
        for piece in dict.fromkeys(token.replace(" ", SPACE_MARK) for token in tokens):
            if self.id_of(piece) is None:
                proto.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
        return SentencePieceTokenizer(proto.SerializeToString())
