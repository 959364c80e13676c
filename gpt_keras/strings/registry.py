"""Finding a tokenizer again from a configuration, which is all that `keras.models.clone_model` copies.

A vocabulary is too large to put in one. So it holds a key, which is good while the tokenizer lives.
A saved model needs no key: its tokenizer is among its assets.
"""

import hashlib
import weakref

from gpt_keras.tokenizers import Tokenizer

_alive: weakref.WeakValueDictionary[str, Tokenizer] = weakref.WeakValueDictionary()


def key_of(tokenizer: Tokenizer | None) -> str | None:
    """The same for equal tokenizers, in any process."""
    if tokenizer is None:
        return None
    settings = (tokenizer.chat_template, tokenizer.sampling, tokenizer.stated_tokens)
    described = repr((tokenizer.fingerprint, tokenizer.start_id, tokenizer.end_ids, settings))
    key = hashlib.sha256(described.encode()).hexdigest()[:16]
    _alive[key] = tokenizer
    return key


def find(key: str | None) -> Tokenizer | None:
    return None if key is None else _alive.get(key)
