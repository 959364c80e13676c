"""Stand-ins for a model and the engine, so that the guarantees are tested without TensorFlow."""

import re

import numpy as np

from decoding.engine.draft import Draft, Token
from decoding.guarantees.healing import open_prompt, spellings
from decoding.guarantees.required import check_fit
from decoding.guarantees.rules import Rules
from decoding.settings import Settings


def begin(tokenizer, prompt="", is_open_ended=False, **options):
    settings = Settings(**options)
    check_fit(tokenizer, settings)
    return Rules(Draft(tokenizer, settings, open_prompt(tokenizer, prompt), is_open_ended=is_open_ended))


def step(rules, logits_after):
    """Draw the likeliest token that is allowed, and have it reviewed."""
    logits = logits_after(rules.draft)
    token = int(np.argmax(np.where(rules.allowed(np.ones(len(logits), bool)), logits, -np.inf)))
    rules.draft.add(Token(token, logits[token] - np.logaddexp.reduce(logits)))
    rules.review(logits)


def finish(rules, logits_after):
    """Write to the end, and check that what a stream may show is never taken back."""
    draft, shown = rules.draft, ""
    while not draft.finish_reason:
        firm = draft.text[: draft.settled_size(rules.firm_tokens())]
        assert firm.startswith(shown)
        shown = firm
        step(rules, logits_after)
    assert draft.text.startswith(shown)
    return draft


def write(tokenizer, logits_after, prompt="", **options):
    return finish(begin(tokenizer, prompt, **options), logits_after)


def reciting(tokenizer, text, bytewise=False):
    """A writer who wants `text` and then the end, and writes "~" where that is refused."""
    single = {spelled: token for token, spelled in enumerate(spellings(tokenizer))}
    ids = [single[bytes([byte])] for byte in text.encode()] if bytewise else tokenizer.encode(text)

    def logits_after(draft):
        logits = np.zeros(tokenizer.vocab_size)
        logits[single[b"~"]] = 15
        logits[[*ids, tokenizer.end_id][min(len(draft), len(ids))]] = 20
        return logits

    return logits_after


def babbling(tokenizer, seed, pieces):
    """A writer who strings `pieces` together, each in however many tokens. Its text decides what is next."""
    encoded = [*map(tokenizer.encode_within, pieces), [tokenizer.end_id]]

    def logits_after(draft):
        ids = draft.token_ids
        logits = np.random.default_rng(abs(hash((seed, *ids)))).gumbel(size=tokenizer.vocab_size)
        logits[[piece[0] for piece in encoded]] += 9
        begun = [(n, piece[n]) for piece in encoded for n in range(1, len(piece)) if ids[-n:] == piece[:n]]
        logits[[token for n, token in begun if n == max(begun)[0]]] += 20
        return logits

    return logits_after


def in_words(tokenizer):
    """A `logit_bias` under which an untrained model writes whole words, commas and sentences."""
    words = {t: 12 for t, spelled in enumerate(spellings(tokenizer)) if re.fullmatch(rb" [a-z]{3,}", spelled)}
    return words | {tokenizer.encode(mark)[0]: bias for mark, bias in [(".", 13), (",", 12), (" She", 14)]}
