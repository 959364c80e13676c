"""Token healing: a prompt that stops inside a token is cut back, and the first new token completes it.

GPT-2 joins a space to the word after it. Having read a lone space, it expects no word, and writes junk.
"""

import functools

import numpy as np

from decoding.engine.draft import Opening
from decoding.guarantees.rule import Rule
from gpt_keras.tokenizers import Tokenizer

ANY_WORD = "a"
_MOST_TOKENS_IN_A_WORD = 8


def open_prompt(tokenizer: Tokenizer, prompt: str, finish_word: bool = False) -> Opening:
    if prompt[-1:].isspace() or (not prompt and tokenizer.opens_with_space):
        return _before_a_word(tokenizer, prompt)
    opening = Opening(prompt, tokenizer.encode_with_start(prompt))
    return _within_a_word(tokenizer, opening) if finish_word and prompt[-1:].isalnum() else opening


class Healing(Rule):
    """The first token must begin with the part of the prompt that was held back."""

    def allowed(self) -> np.ndarray | None:
        opening = self.draft.opening
        return None if self.draft.tokens else _continuing(self.draft.tokenizer, opening)


def _before_a_word(tokenizer: Tokenizer, prompt: str) -> Opening:
    """The tokens that the prompt would have if a word followed it. A blank line, too, then has other ones."""
    *ids, word = tokenizer.encode_with_start(prompt + ANY_WORD)
    spelled = tokenizer.spell(word, _previous(ids)).decode(errors="replace")
    return Opening(prompt, ids, held_back=spelled.removesuffix(ANY_WORD))


def _within_a_word(tokenizer: Tokenizer, whole: Opening) -> Opening:
    """Hold back as much of the last word as some one token begins with."""
    best, tail = whole, b""
    for cut in range(len(whole.ids) - 1, max(0, len(whole.ids) - 1 - _MOST_TOKENS_IN_A_WORD), -1):
        tail = tokenizer.spell(whole.ids[cut], _previous(whole.ids[:cut])) + tail
        held_back = tail.decode(errors="replace")
        if "\ufffd" in held_back:  # The cut lies inside a character.
            continue
        opening = Opening(whole.prompt, whole.ids[:cut], held_back)
        if _continuing(tokenizer, opening).any():
            best = opening
        if held_back[:1].isspace():
            break
    return best


def _continuing(tokenizer: Tokenizer, opening: Opening) -> np.ndarray:
    """A mask of the tokens that begin with what the opening holds back."""
    # GPT-1 has no spaces in its tokens: a word's end puts one before whichever token comes next.
    token = opening.ids[0]
    joiner = tokenizer.spell(token, _previous(opening.ids)).removesuffix(tokenizer.spell(token, None))
    return _beginning_with(tokenizer, opening.held_back.encode().removeprefix(joiner))


@functools.lru_cache(maxsize=16)
def _beginning_with(tokenizer: Tokenizer, start: bytes) -> np.ndarray:
    return np.array([spelled.startswith(start) for spelled in spellings(tokenizer)])


@functools.lru_cache(maxsize=2)
def spellings(tokenizer: Tokenizer) -> list[bytes]:
    return [tokenizer.spell(token, None) for token in range(tokenizer.vocab_size)]


def _previous(ids: list[int]) -> int | None:
    """The token that the next one is spelled after. The start token is no part of the text."""
    return ids[-1] if len(ids) > 1 else None
