"""Decoding and steering on a model with rotary positions, grouped heads and an untied output."""

import numpy as np
import tensorflow as tf

from decoding import About, Classifier, Control, Topic, generate_samples
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import Passes
from gpt_keras.quantized_model import passes_of
from training.control import train_control

PROMPT = "The potato"


def uncached_log_probs(model, sample, passes=None):
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(PROMPT), *sample.token_ids]
    if passes:
        hidden, _ = passes.read(PagePool(model.config), [PagedMemory()], np.int32([ids[:-1]]))
    log_probs = tf.nn.log_softmax(passes.logits(hidden[0]) if passes else model(np.array([ids[:-1]]))[0])
    return log_probs.numpy()[np.arange(len(ids) - 1), ids[1:]][-len(sample.token_ids) :]


def test_beams_score_their_tokens_as_an_uncached_pass_does(tiny_llama):
    for sample in generate_samples(tiny_llama, PROMPT, beams=2, num_samples=2, length=6):
        np.testing.assert_allclose(sample.log_probs, uncached_log_probs(tiny_llama, sample), atol=1e-3)


def test_eight_bits_score_their_tokens_as_an_uncached_pass_in_eight_bits_does(tiny_llama):
    (sample,) = generate_samples(tiny_llama, PROMPT, quantize="int8", greedy=True, length=6)
    expected = uncached_log_probs(tiny_llama, sample, passes_of(tiny_llama, "int8"))
    np.testing.assert_allclose(sample.log_probs, expected, atol=0.05)


def test_all_kinds_of_steering_work_together_and_leave_the_clean_memory_alone(
    tiny_llama, make_head, tmp_path
):
    model, control = tiny_llama, tmp_path / "control.keras"
    train_control(model, control, texts=["The army war soldier moon"] * 8, steps=2)
    steer = [About("war"), Topic("space"), Classifier(make_head(model), 1), Control(control)]
    (plain,) = generate_samples(model, PROMPT, steer=steer, strength=1e-9, seed=1, length=12)
    np.testing.assert_allclose(plain.log_probs, uncached_log_probs(model, plain), atol=1e-2)
    (steered,) = generate_samples(model, PROMPT, steer=steer, seed=1, length=12)
    assert steered.token_ids != plain.token_ids


def test_a_long_prompt_is_read_in_pieces_as_it_would_be_whole(tiny_llama):
    ids = np.random.default_rng(0).integers(1, 99, (2, 21), np.int32)
    pool, memories = PagePool(tiny_llama.config), [PagedMemory()] * 2
    for piece in np.split(ids, [8, 16], 1):
        memories = list(map(pool.append, memories, *Passes(tiny_llama).read(pool, memories, piece)))
    hidden, whole = tiny_llama.forward(ids)
    np.testing.assert_allclose([pool.hidden(memory) for memory in memories], hidden, atol=1e-4)
    np.testing.assert_allclose(pool.dense(memories)[..., :-1, :].swapaxes(0, 1), whole.tensors, atol=1e-4)
