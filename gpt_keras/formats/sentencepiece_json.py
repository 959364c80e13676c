"""A SentencePiece vocabulary as a tokenizer.json, which is what transformers reads."""

from typing import Any

import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from gpt_keras.tokenizers import SPACE_MARK

_Piece = ModelProto.SentencePiece


def translate(serialized: bytes) -> str | None:
    """The text of a tokenizer.json with the same ids. None unless it is of the kind that we train."""
    proto = ModelProto.FromString(serialized)
    if not _is_plain_byte_pairs(proto):
        return None
    # With real spaces in the pieces, nothing has to be replaced on the way in or out.
    names = [piece.piece.replace(SPACE_MARK, " ") for piece in proto.pieces]

    def names_of(*types: int) -> list[str]:
        return [name for name, piece in zip(names, proto.pieces, strict=True) if piece.type in types]

    vocabulary = {name: token for token, name in enumerate(names)}
    merges = _merges(names_of(_Piece.NORMAL))
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges, byte_fallback=True))
    bpe.decoder = tokenizers.decoders.Sequence(
        [tokenizers.decoders.ByteFallback(), tokenizers.decoders.Fuse()]
    )
    bpe.add_special_tokens(names_of(_Piece.UNKNOWN, _Piece.CONTROL))
    bpe.add_tokens(names_of(_Piece.USER_DEFINED))
    return bpe.to_str()


def _is_plain_byte_pairs(proto: Any) -> bool:
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    changes_text = (
        normalizer.name != "identity" or normalizer.add_dummy_prefix or normalizer.remove_extra_whitespaces
    )
    return trainer.model_type == trainer.BPE and trainer.byte_fallback and not changes_text


def _merges(pieces: list[str]) -> list[tuple[str, str]]:
    """SentencePiece lists no merges. It joins any two pieces that make a third, the earliest third first."""
    known = set(pieces)
    merges = []
    for piece in pieces:
        for cut in range(1, len(piece)):
            left, right = piece[:cut], piece[cut:]
            if left in known and right in known:
                merges.append((left, right))
    return merges
