"""Eight and four bits, from one matrix to generating."""

import os
import signal
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import tensorflow as tf

import gpt_keras
from benchmarks.rounding_loss import perplexity
from data.download import SAMPLE
from decoding import About, Topic, generate, generate_samples, score_texts, stream_text
from gpt_keras import ops
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.backends.passes import Passes
from gpt_keras.backends.quantized import rounding
from gpt_keras.backends.quantized.passes import QuantizedPasses
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.lora_file import Base, LoraUpdate
from gpt_keras.quantized_model import QuantizedModel, passes_of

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
    assert 0.001 < error(passes_of(tiny_model, "int8").logits(hidden), exact) < 0.02
    assert error(tiny_model.logits(hidden), exact) < 1e-5


def test_reading_and_a_step_are_near_the_exact_ones(tiny_llama):
    """With grouped heads, rows of different lengths and shifted values."""
    random, pool = np.random.default_rng(0), PagePool(tiny_llama.config)
    memories = [read(Passes(tiny_llama), pool, random.integers(1, 99, size)) for size in (9, 5)]
    ids, shifts = random.integers(1, 99, (2, 3), np.int32), random.standard_normal((2, 2, 48), np.float32)

    def run(passes):
        return *passes.read(pool, memories, ids), *passes.step(pool, memories, ids[:, 0], shifts)

    for found, exact in zip(run(passes_of(tiny_llama, "int8")), run(Passes(tiny_llama)), strict=True):
        assert 0.001 < error(found, exact) < 0.1


def test_rows_that_fork_go_back_join_and_leave_step_as_if_their_texts_were_read_afresh(tiny_model):
    random, pool, passes = (
        np.random.default_rng(0),
        PagePool(tiny_model.config),
        passes_of(tiny_model, "int8"),
    )

    def joined():
        ids = random.integers(1, 99, random.integers(1, 36)).tolist()
        return ids, read(passes, pool, ids)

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
            errors.append(error(pool.hidden(memory)[-1], pool.hidden(read(passes, pool, ids))[-1]))
    # Now and then a number lies on the edge between two levels, and is rounded the other way.
    assert np.median(errors) < 1e-5 and max(errors) < 0.03


def test_a_loud_channel_and_a_shared_offset_cost_no_accuracy(make_model):
    model, ids = make_model(layers=1), np.arange(1, 40)[None]
    model.ln_f.gain.assign([30.0] + [1.0] * 31)
    model.ln_f.bias.assign([300.0] + [0.0] * 31)
    model.embedding.tokens.assign(model.embedding.tokens.numpy() * ([0.01] + [1] * 31) + ([3] + [0] * 31))
    hidden = model.hidden_states(ids)[0].numpy()
    found = tf.nn.log_softmax(passes_of(model, "int8").logits(hidden))
    assert np.mean(ops.kl(tf.nn.log_softmax(model.logits(hidden)), found)) < 0.002


def test_a_program_is_kept_until_a_weight_changes(make_model):
    model = make_model(layers=1, dtype="mixed_bfloat16")
    model.enable_lora(2)
    first = passes_of(model, "int8")
    assert passes_of(model, "int8") is first
    ids, update = tf.constant([[1, 2, 3]]), model.blocks[0].mlp.c_proj.lora_b
    before, pool = model.forward(ids)[0], PagePool(model.config)
    update.assign(np.random.default_rng(0).normal(size=update.shape))
    assert error(pool.hidden(read(passes_of(model, "int8"), pool, [1, 2, 3])), model.forward(ids)[0]) < 0.1
    assert error(before, model.forward(ids)[0]) > 0.5


def test_a_long_text_is_read_in_blocks_as_the_exact_pass_reads_it(make_model):
    model = make_model(context=300, kv_heads=1, rotary_base=1e4)
    ids, pool = np.random.default_rng(0).integers(1, 99, (1, 260), np.int32), PagePool(model.config)
    past = read(Passes(model), pool, range(1, 40))
    found, exact = (passes_of(model, q).read(pool, [past], ids)[0][0] for q in ("int8", None))
    assert max(map(error, found, exact)) < 0.15


def test_four_bits_give_each_block_a_scale_of_its_own():
    random = np.random.default_rng(0)
    weights = random.standard_normal((6, 128), np.float32) * np.float32([0.01, 1]).repeat(64)
    rounded = rounding._in_4_bits(weights, np.ones(128, "f"), turn := rounding._hadamard(64))
    nibbles = np.stack([rounded.levels << 4, rounded.levels], -1).view(np.int8) >> 4
    restored = (nibbles.reshape(-1, 64) * rounded.scales.reshape(-1, 1) @ turn).reshape(6, 128)
    assert error(restored[:, :64], weights[:, :64]) < 0.11 > error(restored[:, 64:], weights[:, 64:])


def test_four_bits_are_near_the_exact_pass_and_further_than_eight(make_model):
    model = make_model(width=64, layers=1)
    ids, pool = list(range(1, 40)), PagePool(model.config)
    exact, eight, four = (pool.hidden(read(passes_of(model, q), pool, ids)) for q in (None, "int8", "int4"))
    assert 3 * error(eight, exact) < error(four, exact) < 0.4


@pytest.fixture(scope="module")
def checkpoint(make_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    write_checkpoint(make_model(), folder)
    return folder


def test_a_checkpoint_converted_in_parts_is_the_model_converted_whole(checkpoint, monkeypatch):
    whole, options = gpt_keras.load(checkpoint), {"steer": About("war"), "search": 2, "length": 12, "seed": 0}
    expected = list(generate_samples(whole, "It was", quantize="int4", ban=["a"], **options))
    monkeypatch.setattr(QuantizedModel, "exact", None)
    model = gpt_keras.load(checkpoint, quantize="int4")
    assert list(generate_samples(model, "It was", ban=["a"], **options)) == expected
    assert (model.origin, model.fingerprint()) == (whole.origin, whole.fingerprint())
    found, exact = (score_texts(each, "It was the war")[0].log_probs for each in (model, whole))
    assert 0 < error(found, exact) < 0.2
    with pytest.raises(ValueError, match="loaded as int4, so it cannot decode as int8"):
        list(generate_samples(model, quantize="int8"))


def test_a_lora_run_is_converted_in_parts_and_only_on_its_own_base(make_model, tmp_path, monkeypatch):
    write_checkpoint(make_model(layers=1), tmp_path)
    tuned, path = gpt_keras.load(tmp_path), tmp_path / "run/lora.keras"
    base = Base.of(tuned, tmp_path)
    tuned.enable_lora(2)
    for factor in tuned.trainable_weights:
        factor.assign(np.random.default_rng(0).normal(0, 0.1, factor.shape))
    LoraUpdate(tuned, base).write(path)
    with monkeypatch.context() as patch:
        patch.setattr("gpt_keras.formats.hugging_face.read_checkpoint", None)
        model = gpt_keras.load(path.parent, quantize="int8")
    assert (model.origin, model.fingerprint()) == (tuned.origin, tuned.fingerprint())
    found, exact, untuned = (
        score_texts(each, "It was the war")[0].log_probs for each in (model, tuned, gpt_keras.load(tmp_path))
    )
    assert 5 * error(found, exact) < error(untuned, exact)

    write_checkpoint(make_model(seed=1, layers=1), tmp_path)
    with pytest.raises(ValueError, match="trained on other weights"):
        gpt_keras.load(path.parent, quantize="int8")


def test_gradients_load_the_exact_weights_or_say_what_to_use(checkpoint, monkeypatch):
    options = {"steer": Topic(["army", "war"]), "length": 4, "seed": 0, "best_of": 2}
    model = gpt_keras.load(checkpoint, quantize="int4")
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="steer with --about or --tone"):
        patch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1e8))
        generate_samples(model, "It was", **options)
    expected = generate_samples(gpt_keras.load(checkpoint), "It was", quantize="int4", **options)
    assert list(generate_samples(model, "It was", **options)) == list(expected)


@pytest.mark.parametrize(
    ("bytes_a_weight", "advice"), [(3, "--quantize int8"), (2, "--quantize int4"), (1, "a smaller model")]
)
def test_too_large_a_model_is_refused_unread(checkpoint, tiny_model, monkeypatch, bytes_a_weight, advice):
    free = 0.5e9 + bytes_a_weight * tiny_model.count_params()
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=free))
    monkeypatch.setattr("gpt_keras.formats.hf_weights.StoredWeight.read", None)
    with pytest.raises(ValueError, match=f"GB of memory in float32.*{advice}"):
        gpt_keras.load(checkpoint)


def test_the_cache_gives_a_program_back_until_it_is_damaged_or_outdated(make_model, tmp_path, monkeypatch):
    def load():
        """Its logits, and whether it was converted."""
        with warnings.catch_warnings(record=True) as notices:
            warnings.simplefilter("always")
            passes = gpt_keras.load(tmp_path / "x.keras", quantize="int8").passes
        is_converted = any("converting the model to 8 bits" in str(notice.message) for notice in notices)
        return passes.logits(np.ones((1, 32), np.float32)).tolist(), is_converted

    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path))
    make_model(layers=1).save(tmp_path / "x.keras")
    first, is_converted = load()
    assert is_converted and load() == (first, False)
    (file,) = tmp_path.glob("litert/*.packed")
    file.write_bytes(file.read_bytes()[:-400])
    assert load() == (first, True)
    monkeypatch.setenv("GPT_KERAS_CACHE", str(file / "not a folder"))
    assert load() == (first, True)
    monkeypatch.setenv("GPT_KERAS_CACHE", str(tmp_path))
    make_model(seed=1, layers=1).save(tmp_path / "x.keras")
    assert load()[0] != first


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


def test_ctrl_c_during_a_pass_is_a_keyboard_interrupt(tiny_model, monkeypatch):
    pieces = stream_text(tiny_model, "The war", greedy=True, quantize="int8")
    next(pieces), next(pieces)
    monkeypatch.setattr(QuantizedPasses, "logits", lambda *_: signal.default_int_handler(signal.SIGINT, None))
    with pytest.raises(KeyboardInterrupt):
        list(pieces)


def test_the_command_writes_only_its_text_and_later_needs_no_tensorflow(checkpoint):
    script = "import sys, decoding.generate as g; g.main(); print('tensorflow' in sys.modules)"
    flags = ["--model", checkpoint, "--quantize", "int8", "--prompt", "The war", "--about", "the moon"]
    flags += ["--search", "2", "--require", "day", "--length", "20", "--seed", "0", "--verbosity", "quiet"]
    environment = os.environ | {"TF_NUM_INTEROP_THREADS": "1"}
    first, later = (
        subprocess.run(
            [sys.executable, "-c", script, *flags], env=environment, capture_output=True, text=True
        )
        for _ in range(2)
    )
    assert first.stdout.startswith("The war") and later.stdout == first.stdout.replace("True", "False")
    assert later.stdout.endswith("False\n") and later.stderr == ""
    assert first.stderr == "notice: converting the model to 8 bits; the result is kept for next time\n"


def test_a_missing_runtime_is_named_before_the_model_loads(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    monkeypatch.delitem(sys.modules, "gpt_keras.backends.quantized")
    assert 'pip install ".[int8]"' in refusal(generate.main, "--quantize", "int8", "--model", "absent.keras")


def test_another_kind_is_refused(tiny_model):
    with pytest.raises(ValueError, match="quantize must be int8 or int4"):
        generate_samples(tiny_model, quantize="int2")


@pytest.mark.real
def test_gpt2s_perplexity_stays_within_3_percent(gpt2):
    ids = gpt2.tokenizer.encode(SAMPLE.read_text("utf-8"))[:256]
    exact, rounded = (perplexity(gpt2, ids, quantize) for quantize in (None, "int8"))
    assert 0 < abs(rounded / exact - 1) < 0.03


def test_a_quantized_model_takes_no_dropout():
    with pytest.raises(ValueError, match="takes no dropout"):
        gpt_keras.load("gpt2", quantize="int8", dropout=0.1)
