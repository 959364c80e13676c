"""Eight-bit products, from one matrix to generating."""

import os
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

from data.download import SAMPLE
from decoding import Classifier, Topic, generate, generate_samples, stream_text
from gpt_keras import ops
from gpt_keras.backends import int8, litert
from gpt_keras.backends.active import using


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("rows", [1, 70])
def test_products_and_their_gradients_are_near_the_exact_ones(tiny_model, rows):
    table = tiny_model.embedding.tokens.numpy()
    random = np.random.default_rng(0)
    x, y = (tf.constant(random.standard_normal((rows, size), np.float32)) for size in table.shape[::-1])
    with using(int8.backend(tiny_model, True)), tf.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        out, back = tiny_model.logits(x), tiny_model.expected_embedding(y)
    for found in (out, tape.gradient(back, y, x)):
        assert 0.001 < error(found, x @ table.T) < 0.02
    for found in (back, tape.gradient(out, x, y)):
        assert 0.001 < error(found, y @ table) < 0.02
    assert error(tiny_model.logits(x), x @ table.T) < 1e-5


def test_a_loud_channel_and_a_shared_offset_cost_no_accuracy(make_model):
    model, ids = make_model(), np.arange(1, 40)[None]
    model.ln_f.gain.assign([30.0] + [1.0] * 31)
    model.ln_f.bias.assign([300.0] + [0.0] * 31)
    model.embedding.tokens.assign(model.embedding.tokens.numpy() * ([0.01] + [1] * 31) + ([3] + [0] * 31))
    hidden = model.hidden_states(ids)
    with using(int8.backend(model, False)):
        found = tf.nn.log_softmax(model.logits(hidden))
    assert np.mean(ops.kl(tf.nn.log_softmax(model.logits(hidden)), found)) < 0.002


def test_rounded_weights_are_kept_until_the_weights_change(make_model):
    model = make_model(layers=1)
    first = int8.backend(model, False)._maps
    assert int8.backend(model, False)._maps is first
    next(generate_samples(model, length=1, quantize="int8"))
    model.embedding.tokens.value[7].assign(model.hidden_states([[model.tokenizer.start_id]])[0, 0])
    assert next(generate_samples(model, length=1, greedy=True, quantize="int8")).token_ids == [7]


@pytest.mark.parametrize("options", [pytest.param({"greedy": True}, marks=pytest.mark.xla), {"beams": 2}])
def test_decoding_is_near_float32_but_not_the_same(tiny_model, options):
    (sample,) = generate_samples(tiny_model, "The war", length=8, quantize="int8", **options)
    prompt = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The war")]
    exact = tf.nn.log_softmax(tiny_model(np.array([prompt + sample.token_ids])))[0, len(prompt) - 1 : -1]
    assert 1e-4 < np.abs(tf.gather(exact, sample.token_ids, batch_dims=1) - sample.log_probs).max() < 0.2


def test_pplm_pushes_as_in_float32(tiny_model):
    options = {"steer": Topic(["army", "war"]), "stepsize": 0.5, "num_samples": 16, "length": 1, "seed": 0}
    exact, rounded = (
        np.array(
            [sample.pushes for sample in generate_samples(tiny_model, "The moon", quantize=q, **options)]
        )
        for q in (None, "int8")
    )
    assert np.abs(exact).mean() > 0.1 and 0 < np.median(np.abs(rounded - exact)) < 0.2 * np.abs(exact).mean()


@pytest.mark.parametrize("options", [{"stepsize": 0.5, "num_iterations": 2}, {"horizon_length": 1}])
@pytest.mark.xla
def test_writing_in_place_changes_nothing(tiny_model, tiny_head_path, monkeypatch, grappler, options):
    """With several streams, a look-ahead, rows that stop early and a context that fills."""
    steer = [Topic(["army", "war"]), Classifier(tiny_head_path, "positive")]
    options = options | {"steer": steer, "num_samples": 3, "length": 12, "stop": "e", "seed": 0}

    def write():
        monkeypatch.setattr("decoding.engine.programs._programs", weakref.WeakKeyDictionary())
        return list(generate_samples(tiny_model, ["The war", " war" * 58], quantize="int8", **options))

    in_place = write()
    assert int8._compiled.cache_info().currsize  # The arithmetic between products was compiled here and now.
    monkeypatch.delattr(int8.Rounded, "write")
    assert write() == in_place


def test_ctrl_c_during_a_product_is_a_keyboard_interrupt(tiny_model, monkeypatch):
    pieces = stream_text(tiny_model, "The war", greedy=True, quantize="int8")
    next(pieces)
    monkeypatch.setattr(litert.Maps, "apply", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        list(pieces)


def test_the_command_needs_only_one_thread_and_writes_only_its_text(tiny_model_path):
    done = subprocess.run(
        [sys.executable, "-m", "decoding.generate", "--model", tiny_model_path, "--quantize", "int8"]
        + ["--prompt", "The war", "--length", "5", "--seed", "0"],
        env=os.environ | {"TF_NUM_INTEROP_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.startswith("The war") and (done.returncode, done.stderr) == (0, "")


def test_a_missing_runtime_is_named_before_the_model_loads(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    monkeypatch.delitem(sys.modules, "gpt_keras.backends.litert")
    monkeypatch.delattr("gpt_keras.backends.litert")
    assert 'pip install ".[int8]"' in refusal(generate.main, "--quantize", "int8", "--model", "absent.keras")


def test_another_kind_is_refused(tiny_model):
    with pytest.raises(ValueError, match="quantize must be int8"):
        generate_samples(tiny_model, quantize="int4")


@pytest.mark.real
def test_gpt2s_perplexity_stays_within_3_percent(gpt2):
    model = gpt2
    ids = np.array([[model.tokenizer.start_id, *model.tokenizer.encode(SAMPLE.read_text("utf-8"))[:100]]])

    def loss():
        return np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], model(ids[:, :-1])))

    exact = loss()
    with using(int8.backend(model, False)):
        assert 0 < abs(loss() - exact) < np.log(1.03)
