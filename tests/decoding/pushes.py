"""What steering does to every logit along a given text. One row says exactly what many samples would hint."""

import numpy as np

from decoding import generate_samples


def logits_along(model, steer, prompt, ids, **options):
    """[T, V]: the steered logits before each of `ids`, which the model is made to write. And that sample."""
    seen = []

    def dictate(_, logits_V):
        seen.append(logits_V)
        return np.where(np.arange(len(logits_V)) == ids[len(seen) - 1], 0, -np.inf)

    options |= {"length": len(ids), "logits_processor": dictate}
    (sample,) = generate_samples(model, prompt, steer=steer, **options)
    assert sample.token_ids == ids
    return np.array(seen), sample


def pushes_along(model, steer, prompt, text, **options):
    """[T, V]: the nats that steering adds before each token of `text`."""
    ids = model.tokenizer.encode(text)
    steered_TV, _ = logits_along(model, steer, prompt, ids, **options)
    return steered_TV - logits_along(model, (), prompt, ids, **options)[0]


def token_of(model, word):
    (token,) = model.tokenizer.encode(f" {word}")
    return token
