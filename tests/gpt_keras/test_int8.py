"""Eight bits, from one matrix to generating."""

import itertools
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.int8_perplexity import perplexity
from data.download import SAMPLE
from decoding import About, Classifier, Topic, generate, generate_samples, stream_text
from gpt_keras import ops
from gpt_keras.backends import int8
from gpt_keras.backends.eight_bits import store
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import Passes

pytestmark = pytest.mark.filterwarnings("ignore:converting the model")


def error(found, exact):
    return np.linalg.norm(np.subtract(found, exact)) / np.linalg.norm(exact)


def read(passes, pool, ids):
    """The memory of a text that is read in one pass."""
    hidden, entries = passes.read(pool, [PagedMemory()], np.int32([ids]))
    return pool.append(PagedMemory(), hidden[0], entries[0])


@pytest.mark.parametrize("rows", [1, 70])
def test_logits_are_near_the_exact_ones(tiny_model, rows):
    hidden = np.random.default_rng(0).standard_normal((rows, 32), np.float32)
    exact = hidden @ tiny_model.embedding.tokens.numpy().T
    assert 0.001 < error(int8.passes(tiny_model).logits(hidden), exact) < 0.02
    assert error(tiny_model.logits(hidden), exact) < 1e-5


def test_reading_and_a_step_are_near_the_exact_ones(tiny_llama):
    """With grouped heads, rows of different lengths and shifted values."""
    random, pool = np.random.default_rng(0), PagePool(tiny_llama.config)
    memories = [read(Passes(tiny_llama), pool, random.integers(1, 99, size)) for size in (9, 5)]
    ids, shifts = random.integers(1, 99, (2, 3), np.int32), random.standard_normal((2, 2, 48), np.float32)

    def run(passes):
        return *passes.read(pool, memories, ids), *passes.step(pool, memories, ids[:, 0], shifts)

    for found, exact in zip(run(int8.passes(tiny_llama)), run(Passes(tiny_llama)), strict=True):
        assert 0.001 < error(found, exact) < 0.1


def test_rows_that_fork_go_back_join_and_leave_step_as_if_their_texts_were_read_afresh(tiny_model):
    """The program keeps a copy of the memories, and takes in only what has changed."""
    random, pool, passes = np.random.default_rng(0), PagePool(tiny_model.config), int8.passes(tiny_model)
    afresh = int8.RoundedPasses(tiny_model, passes.digest)

    def joined():
        ids = random.integers(1, 99, random.integers(1, 36)).tolist()
        return ids, read(afresh, pool, ids)

    rows, errors = [joined() for _ in range(3)], []
    for change in ["none", "fork", "back", "none", "swap", "replace", "join", "leave"] * 3:
        ids, memory = rows[0]
        half = len(ids) // 2 + 1
        rows = {
            "none": rows,
            "fork": [*rows[:-1], rows[0]],
            "back": [(ids[:half], memory.first(half)), *rows[1:]],
            "swap": rows[::-1],
            "replace": [joined(), *rows[1:]],
            "join": [*rows, joined()],
            "leave": rows[1:],
        }[change]
        tokens, shifts = random.integers(1, 99, len(rows), np.int32), np.zeros((len(rows), 2, 32), np.float32)
        output = passes.step(pool, [memory for _, memory in rows], tokens, shifts)
        each = zip(rows, tokens, *output, strict=True)
        rows = [([*ids, token], pool.append(memory, *new)) for (ids, memory), token, *new in each]
        for ids, memory in rows:
            errors.append(error(pool.hidden(memory)[-1], pool.hidden(read(afresh, pool, ids))[-1]))
    # Now and then a number lies on the edge between two levels, and is rounded the other way.
    assert np.median(errors) < 1e-5 and max(errors) < 0.03


def test_a_loud_channel_and_a_shared_offset_cost_no_accuracy(make_model):
    model, ids = make_model(layers=1), np.arange(1, 40)[None]
    model.ln_f.gain.assign([30.0] + [1.0] * 31)
    model.ln_f.bias.assign([300.0] + [0.0] * 31)
    model.embedding.tokens.assign(model.embedding.tokens.numpy() * ([0.01] + [1] * 31) + ([3] + [0] * 31))
    hidden = model.hidden_states(ids)[0].numpy()
    found = tf.nn.log_softmax(int8.passes(model).logits(hidden))
    assert np.mean(ops.kl(tf.nn.log_softmax(model.logits(hidden)), found)) < 0.002


def test_a_program_is_kept_until_a_weight_changes(make_model):
    model = make_model(layers=1, dtype="mixed_bfloat16")
    model.enable_lora(2)
    first = int8.passes(model)
    assert int8.passes(model) is first
    ids, update = tf.constant([[1, 2, 3]]), model.blocks[0].mlp.c_proj.lora_b
    before, pool = model.forward(ids)[0], PagePool(model.config)
    update.assign(np.random.default_rng(0).normal(size=update.shape))
    assert error(pool.hidden(read(int8.passes(model), pool, [1, 2, 3])), model.forward(ids)[0]) < 0.1
    assert error(before, model.forward(ids)[0]) > 0.5


def test_the_cache_gives_a_program_back_and_survives_damage(tiny_model, tmp_path, monkeypatch):
    def logits():
        return int8.RoundedPasses(tiny_model, "a digest").logits(np.ones((1, 32), np.float32))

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
def test_taking_in_only_new_slots_changes_no_text(tiny_model, tiny_head_path, monkeypatch, options):
    """With several memories, a look-ahead, tokens taken back, rows that stop early and a full context."""
    steer = [Topic(["army", "war"]), Classifier(tiny_head_path, "positive"), About("war")]
    options = options | {"steer": steer, "num_samples": 2, "length": 12, "stop": "e", "seed": 0}

    def write():
        prompts = ["The war", " war" * 27]
        return list(generate_samples(tiny_model, prompts, quantize="int8", ban=["a", "the"], **options))

    kept, numbers = write(), itertools.count(-1, -1)
    monkeypatch.setattr(PagePool, "write_numbers", lambda _, slots: np.full(len(slots), next(numbers)))
    assert write() == kept


def test_ctrl_c_during_a_pass_is_a_keyboard_interrupt(tiny_model, monkeypatch):
    pieces = stream_text(tiny_model, "The war", greedy=True, quantize="int8")
    next(pieces), next(pieces)
    monkeypatch.setattr(
        int8.RoundedPasses, "logits", lambda *_: signal.default_int_handler(signal.SIGINT, None)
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
    ids = [gpt2.tokenizer.start_id, *gpt2.tokenizer.encode(SAMPLE.read_text("utf-8"))[:100]]
    exact, rounded = (perplexity(gpt2, [ids], passes) for passes in (Passes(gpt2), int8.passes(gpt2)))
    assert 0 < abs(rounded / exact - 1) < 0.03
