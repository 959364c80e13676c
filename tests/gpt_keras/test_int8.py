"""Eight bits, from one matrix to generating."""

import os
import signal
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.int8_perplexity import perplexity
from data.download import SAMPLE
from decoding import About, Classifier, Topic, generate, generate_samples, stream_text
from gpt_keras import Memory, ops
from gpt_keras.backends import int8
from gpt_keras.backends.active import using
from gpt_keras.backends.eight_bits import programs, runtime, store
from gpt_keras.backends.xla import EXACT

pytestmark = pytest.mark.filterwarnings("ignore:converting the model")


def error(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)


@pytest.mark.parametrize("rows", [1, 70])
def test_products_and_their_gradients_are_near_the_exact_ones(tiny_model, rows):
    table = tiny_model.embedding.tokens.numpy()
    random = np.random.default_rng(0)
    x, y = (tf.constant(random.standard_normal((rows, size), np.float32)) for size in table.shape[::-1])
    with using(int8.backend(tiny_model)), tf.GradientTape(persistent=True) as tape:
        tape.watch([x, y])
        out, back = tiny_model.logits(x), tiny_model.expected_embedding(y)
    for found in (out, tape.gradient(back, y, x)):
        assert 0.001 < error(found, x @ table.T) < 0.02
    for found in (back, tape.gradient(out, x, y)):
        assert 0.001 < error(found, y @ table) < 0.02
    assert error(tiny_model.logits(x), x @ table.T) < 1e-5


def test_a_pass_and_its_gradients_are_near_the_exact_ones(tiny_llama):
    """With grouped heads, two steps, rows of different lengths and shifted values."""
    model, random = tiny_llama, np.random.default_rng(0)
    _, read = model.forward(random.integers(1, 99, (2, 9)))
    memory = Memory.empty(model.config, 2, 16).append(read)._replace(lengths=tf.constant([9, 5]))
    inputs, upstream = (tf.constant(random.standard_normal((2, 2, 32), np.float32)) for _ in range(2))
    shifts = tf.constant(random.standard_normal((2, 2, 48), np.float32) / 5)

    def run(backend):
        with tf.GradientTape() as tape:
            tape.watch([inputs, memory.tensors])
            hidden, new = backend.forward(model, inputs, [memory], shifts)
        return hidden, new.tensors, *tape.gradient(hidden, [inputs, *memory.tensors], upstream)

    for found, exact in zip(run(int8.backend(model)), run(EXACT), strict=True):
        assert 0.001 < error(found, exact) < 0.1


def test_a_loud_channel_and_a_shared_offset_cost_no_accuracy(make_model):
    model, ids = make_model(layers=1), np.arange(1, 40)[None]
    model.ln_f.gain.assign([30.0] + [1.0] * 31)
    model.ln_f.bias.assign([300.0] + [0.0] * 31)
    model.embedding.tokens.assign(model.embedding.tokens.numpy() * ([0.01] + [1] * 31) + ([3] + [0] * 31))
    hidden = model.hidden_states(ids)
    with using(int8.backend(model)):
        found = tf.nn.log_softmax(model.logits(hidden))
    assert np.mean(ops.kl(tf.nn.log_softmax(model.logits(hidden)), found)) < 0.002


def test_a_program_is_kept_until_a_weight_changes(make_model):
    model = make_model(layers=1, dtype="mixed_bfloat16")
    model.enable_lora(2)
    first = int8.backend(model).programs
    assert int8.backend(model).programs is first
    ids, update = tf.constant([[1, 2, 3]]), model.blocks[0].mlp.c_proj.lora_b
    before = model.forward(ids)[0]
    update.assign(np.random.default_rng(0).normal(size=update.shape))
    assert error(int8.backend(model).forward(model, ids, [])[0], model.forward(ids)[0]) < 0.1
    assert error(before, model.forward(ids)[0]) > 0.5


def test_the_cache_gives_a_program_back_and_survives_damage(tiny_model, tmp_path, monkeypatch):
    def logits():
        return programs.Programs(tiny_model, "a digest").logits(np.ones((1, 32), np.float32))

    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path))
    with pytest.warns(UserWarning, match="converting the model to 8 bits"):
        first = logits()
    (file,) = tmp_path.glob("litert/*.tflite")
    whole, conversions = file.read_bytes(), []
    monkeypatch.setattr(store, "convert", lambda _: conversions.append(1) or [whole])
    assert (logits() == first).all() and not conversions

    file.write_bytes(whole[:-4000])
    assert (logits() == first).all() and file.read_bytes() == whole
    monkeypatch.setenv("GPT_KERAS_CACHE", str(file / "not a folder"))
    assert (logits() == first).all() and len(conversions) == 2


@pytest.mark.parametrize("options", [pytest.param({"greedy": True}, marks=pytest.mark.xla), {"beams": 2}])
def test_decoding_is_near_float32_but_not_the_same(tiny_model, options):
    (sample,) = generate_samples(tiny_model, "The war", length=8, quantize="int8", **options)
    prompt = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The war")]
    exact = tf.nn.log_softmax(tiny_model(np.array([prompt + sample.token_ids])))[0, len(prompt) - 1 : -1]
    assert 1e-4 < np.abs(tf.gather(exact, sample.token_ids, batch_dims=1) - sample.log_probs).max() < 0.2


def test_pplm_pushes_as_in_float32(tiny_model):
    options = {"steer": Topic(["army", "war"]), "stepsize": 0.5, "num_samples": 4, "length": 1, "seed": 0}
    exact, rounded = (
        np.array(
            [sample.pushes for sample in generate_samples(tiny_model, "The moon", quantize=q, **options)]
        )
        for q in (None, "int8")
    )
    assert np.abs(exact).mean() > 0.1 and 0 < np.median(np.abs(rounded - exact)) < 0.2 * np.abs(exact).mean()


@pytest.mark.parametrize("options", [{"stepsize": 0.5, "num_iterations": 2}, {"horizon_length": 1}])
@pytest.mark.xla
def test_writing_in_place_and_taking_in_only_new_slots_change_nothing(
    tiny_model, tiny_head_path, monkeypatch, grappler, options
):
    """With several memories, a look-ahead, tokens taken back, rows that stop early and a full context."""
    steer = [Topic(["army", "war"]), Classifier(tiny_head_path, "positive"), About("war")]
    options = options | {"steer": steer, "num_samples": 2, "length": 12, "stop": "e", "seed": 0}

    def write():
        monkeypatch.setattr("decoding.engine.programs._programs", weakref.WeakKeyDictionary())
        prompts = ["The war", " war" * 27]
        return list(generate_samples(tiny_model, prompts, quantize="int8", ban=["a", "the"], **options))

    in_place = write()
    assert int8._compiled.cache_info().currsize  # The arithmetic between passes was compiled here and now.
    monkeypatch.delattr(int8.Rounded, "write")
    monkeypatch.setattr(runtime, "_first_new_slot", lambda *_: 0)
    assert write() == in_place


def test_ctrl_c_during_a_pass_is_a_keyboard_interrupt(tiny_model, monkeypatch):
    pieces = stream_text(tiny_model, "The war", greedy=True, quantize="int8")
    next(pieces), next(pieces)
    monkeypatch.setattr(
        programs.Programs, "logits", lambda *_: signal.default_int_handler(signal.SIGINT, None)
    )
    with pytest.raises(KeyboardInterrupt):
        list(pieces)


def test_the_command_needs_only_one_thread_and_writes_only_its_text(tiny_model_path):
    done = subprocess.run(
        [sys.executable, "-m", "decoding.generate", "--model", tiny_model_path, "--quantize", "int8"]
        + ["--prompt", "The war", "--length", "20", "--seed", "0"],
        env=os.environ | {"TF_NUM_INTEROP_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.startswith("The war") and done.returncode == 0
    assert all(line.startswith("notice: converting") for line in done.stderr.splitlines())


def test_a_missing_runtime_is_named_before_the_model_loads(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    monkeypatch.delitem(sys.modules, "gpt_keras.backends.eight_bits")
    assert 'pip install ".[int8]"' in refusal(generate.main, "--quantize", "int8", "--model", "absent.keras")


def test_another_kind_is_refused(tiny_model):
    with pytest.raises(ValueError, match="quantize must be int8"):
        generate_samples(tiny_model, quantize="int4")


@pytest.mark.real
def test_gpt2s_perplexity_stays_within_3_percent(gpt2):
    model = gpt2
    ids = np.array([[model.tokenizer.start_id, *model.tokenizer.encode(SAMPLE.read_text("utf-8"))[:100]]])

    exact, rounded = (
        perplexity(model, [tf.constant(ids, tf.int32)], way) for way in (EXACT, int8.backend(model))
    )
    assert 0 < abs(rounded / exact - 1) < 0.03
