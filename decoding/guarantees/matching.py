"""llguidance's matchers, over our tokenizers."""

import functools
import itertools

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from decoding.guarantees.healing import spellings
from decoding.guarantees.json_position import Position
from gpt_keras.tokenizers import Tokenizer

_FREE_TEXT = " zq"  # Where this may come next, any word may.
_CLOSERS = b']}",n'  # What ends JSON soonest, outside a string. The n begins null.
_FILLERS = bytes(dict.fromkeys([*b"0123456789.@", *range(97, 123), *range(32, 256), *range(32)]))
_MOST_PROBES = 4000  # Bytes that one search for a closing may try.


def check_tokenizer(tokenizer: Tokenizer) -> None:
    sample = '{"A":1}'
    if tokenizer.end_id is None or tokenizer.decode(tokenizer.encode_within(sample)) != sample:
        raise ValueError(
            "this model cannot keep to a schema or a pattern, since its tokenizer changes capitals and "
            "spaces, as GPT-1's does; use gpt2 or a later model"
        )


class Vocabulary:
    """A tokenizer as llguidance takes it. It is made from each token's bytes, so any family will do."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        check_tokenizer(tokenizer)
        self._tokenizer, self.tokens = tokenizer, spellings(tokenizer)
        ids = range(tokenizer.vocab_size)
        self._markers = {token for token in ids if not tokenizer.is_ordinary(token)} | {*tokenizer.end_ids}
        self.byte_ids = {
            spelled[0]: token
            for token, spelled in enumerate(self.tokens)
            if len(spelled) == 1 and token not in self._markers
        }
        self.digit_ids = [token for token, spelled in enumerate(self.tokens) if spelled.isdigit()]
        self.free_text = self(_FREE_TEXT)
        self.eos_token_id, self.bos_token_id = tokenizer.end_id, None
        self.special_token_ids = sorted(self._markers)
        self.llguidance = LLTokenizer(TokenizerWrapper(self))

    def __call__(self, text: str) -> list[int]:
        """The ids of text that the grammar forces. A marker's name in it stays text."""
        ids: list[int] = []
        for token in self._tokenizer.encode_within(text):
            ids += [self.byte_ids[byte] for byte in self.tokens[token]] if token in self._markers else [token]
        return ids

    def encode(self, text: bytes) -> list[int]:
        """The ids of bytes that may begin or end inside a character."""
        return self.llguidance.tokenize_bytes(text)

    def closing(self, matcher: LLMatcher, position: Position | None) -> bytes | None:
        """A short way to a whole text, found a byte at a time. Without a `position` the text is not JSON."""
        fillers, closing, probes = list(_FILLERS), bytearray(), 0
        while not matcher.is_accepting() and probes < _MOST_PROBES:
            closers = b"" if position is None else b'"' if position.in_string else _CLOSERS
            preferred = matcher.compute_ff_bytes()[:1] or closers
            for byte in itertools.chain(preferred, fillers):
                probes += 1
                if byte in self.byte_ids and matcher.try_consume_tokens([self.byte_ids[byte]]):
                    break
            else:
                return None
            if byte not in preferred:  # It goes last, or "0.000" and the like would never end.
                fillers.remove(byte)
                fillers.append(byte)
            closing.append(byte)
            position = position and position.after(byte, 0)
        return bytes(closing) if matcher.is_accepting() else None


vocabulary_of = functools.lru_cache(maxsize=2)(Vocabulary)


@functools.lru_cache(maxsize=16)
def matcher_of(tokenizer: Tokenizer, grammar: str) -> LLMatcher:
    """One that has read nothing. Each row takes a copy."""
    return LLMatcher(vocabulary_of(tokenizer).llguidance, grammar, log_level=0)
