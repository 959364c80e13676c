"""Text to token ids and back: byte-level BPE (GPT-2), word-level BPE (GPT-1) and SentencePiece."""

import codecs
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import sentencepiece
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

END_OF_TEXT = "<|endoftext|>"
_WORD_END = "</w>"
_SPACE_MARK = "\u2581"
# GPT-1 knows ASCII punctuation only, and would read all of these as unknown.
_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys("‘’‚´", "'") | dict.fromkeys("“”„«»", '"') | dict.fromkeys("‐‑–—―", "-") | {"…": "..."}
)
# GPT-2 spells each byte as a visible character: itself where it is one, else the next from U+0100.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(sorted(set(range(0x100)) - set(_VISIBLE)))
}


def plain_punctuation(text: str) -> str:
    return text.translate(_PLAIN_PUNCTUATION)


class Tokenizer(ABC):
    """`start_id` opens every document: the end token, or a full stop where `end_id` is None."""

    file_name: str
    serialized: bytes
    vocab_size: int
    start_id: int
    end_id: int | None

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without a start token."""

    @abstractmethod
    def spell(self, token: int, previous: int | None) -> bytes:
        """The UTF-8 bytes that `token` adds after `previous`; they may be part of a character."""

    @abstractmethod
    def with_tokens(self, tokens: Sequence[str]) -> "Tokenizer":
        """A copy in which each of `tokens` is one token. New ids follow the old ones."""

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.encode(text) for text in texts]

    def decode(self, ids: Iterable[int]) -> str:
        stream = TextStream(self)
        return "".join(stream.push(int(token)) for token in ids) + stream.close()

    def write(self, folder: str | Path) -> None:
        Path(folder, self.file_name).write_bytes(self.serialized)

    @cached_property
    def fingerprint(self) -> str:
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
    """Either of OpenAI's vocabularies, from the bytes of a tokenizer.json."""

    file_name = "tokenizer.json"

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._bpe = tokenizers.Tokenizer.from_buffer(serialized)
        self._bpe.no_padding()
        self._bpe.no_truncation()
        self._by_word = getattr(self._bpe.model, "end_of_word_suffix", None) == _WORD_END
        if not self._by_word and not isinstance(self._bpe.decoder, tokenizers.decoders.ByteLevel):
            raise ValueError("its tokenizer is neither GPT-2's byte-level kind nor GPT-1's")
        self._added = {i: token.content for i, token in self._bpe.get_added_tokens_decoder().items()}
        self.vocab_size = self._bpe.get_vocab_size()
        ends = (self._bpe.token_to_id(name) for name in (END_OF_TEXT, "</s>"))
        self.end_id = next((token for token in ends if token is not None), None)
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

    def encode(self, text: str) -> list[int]:
        return self._bpe.encode(self._plain(text), add_special_tokens=False).ids

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        batch = self._bpe.encode_batch_fast([self._plain(text) for text in texts], add_special_tokens=False)
        return [encoding.ids for encoding in batch]

    def spell(self, token: int, previous: int | None) -> bytes:
        piece = self._bpe.id_to_token(token) or ""
        if self._by_word:
            spaced = previous is not None and (
                previous in self._added or (self._bpe.id_to_token(previous) or "").endswith(_WORD_END)
            )
            return (" " * spaced + piece.removesuffix(_WORD_END)).encode()
        return (
            self._added[token].encode() if token in self._added else bytes(map(_BYTE_OF.__getitem__, piece))
        )

    def with_tokens(self, tokens: Sequence[str]) -> "BPETokenizer":
        bpe = tokenizers.Tokenizer.from_buffer(self.serialized)
        bpe.add_tokens([token for token in tokens if len(self.encode(token)) > 1])
        return BPETokenizer(bpe.to_str().encode())

    def _plain(self, text: str) -> str:
        return plain_punctuation(text) if self._by_word else text


class SentencePieceTokenizer(Tokenizer):
    """For models trained from scratch. Lossless, given a model with byte fallback and no normalisation."""

    file_name = "tokenizer.model"

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._pieces = sentencepiece.SentencePieceProcessor(model_proto=serialized)
        self.vocab_size = self._pieces.vocab_size()
        self.start_id = self.end_id = self._pieces.eos_id()
        # SentencePiece writes a space as this mark, so a real one has to go as bytes.
        self._space_mark = [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()]

    def encode(self, text: str) -> list[int]:
        first, *rest = text.split(_SPACE_MARK)
        ids = self._pieces.encode(first)
        for part in rest:
            ids += self._space_mark + self._pieces.encode(part)
        return ids

    def spell(self, token: int, previous: int | None) -> bytes:
        piece = self._pieces.id_to_piece(token)
        if self._pieces.is_byte(token):
            return bytes([int(piece[1:-1], 16)])
        return piece.replace(_SPACE_MARK, " ").encode()

    def with_tokens(self, tokens: Sequence[str]) -> "SentencePieceTokenizer":
        proto = ModelProto.FromString(self.serialized)
        for piece in dict.fromkeys(token.replace(" ", _SPACE_MARK) for token in tokens):
            if self._pieces.id_to_piece(self._pieces.piece_to_id(piece)) != piece:
                proto.pieces.add(piece=piece, type=ModelProto.SentencePiece.USER_DEFINED)
        return SentencePieceTokenizer(proto.SerializeToString())


TOKENIZER_FILES: dict[str, type[BPETokenizer] | type[SentencePieceTokenizer]] = {
    BPETokenizer.file_name: BPETokenizer,
    SentencePieceTokenizer.file_name: SentencePieceTokenizer,
}
