import keras
import pytest

import gpt_keras
from gpt_keras import identity
from gpt_keras.adapters import ValueShift
from gpt_keras.tokenizers import BPETokenizer


def test_new_models_of_one_size_and_seed_differ_by_their_vocabulary(tiny_model, tiny_tokenizer):
    def new_model(tokenizer):
        keras.utils.set_random_seed(0)
        return gpt_keras.Transformer(tiny_model.config, tokenizer)

    other_words = BPETokenizer(tiny_tokenizer.serialized.replace(b"<|endoftext|>", b"</s>"))
    ours, twin, stranger = new_model(tiny_tokenizer), new_model(tiny_tokenizer), new_model(other_words)
    assert ours.fingerprint() == stranger.fingerprint()
    control = ValueShift.for_model(ours, depth=2, width=32, tokens=ours.config.vocab_size)
    control.check("the control", twin)
    with pytest.raises(ValueError, match="was made for"):
        control.check("the control", stranger)


def test_the_digest_follows_one_value_of_any_weight(make_model):
    model = make_model(layers=1)
    digests = [identity.digest(model)]
    assert identity.digest(model) == digests[0]
    for weight in model.weights:
        values = weight.numpy()
        values.flat[-1] += 1e-3
        weight.assign(values)
        digests.append(identity.digest(model))
    assert len(set(digests)) == len(model.weights) + 1


def test_the_digest_follows_signs_and_order(make_model):
    model = make_model(layers=1)
    kernel = model.blocks[0].mlp.c_fc.kernel
    first, digests = kernel.numpy(), set()
    for values in (first, -first, first[:, ::-1], first[::-1]):
        kernel.assign(values)
        digests.add(identity.digest(model))
    assert len(digests) == 4
