"""Low-rank updates: in a user's own `fit`, in a run, and in peft."""

import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import gpt_keras
from data.download import SAMPLE
from decoding import export, generate_text
from gpt_keras import lora
from gpt_keras.formats.hugging_face import write_checkpoint
from gpt_keras.formats.lora_file import Base, LoraUpdate
from gpt_keras.formats.pretrained import load_unmerged
from training import finetune
from training.run.loop import Run
from training.run.passes import Passes
from training.run.run_folder import RunFolder
from training.run.step import Stepper

FIXTURES = Path(__file__).parents[1] / "fixtures"
IDS = np.random.default_rng(0).integers(1, 300, (2, 9), dtype=np.int32)
LLAMA = {"rms_norm": True, "gated_mlp": True, "activation": "silu", "heads": 4, "kv_heads": 2}
LLAMA |= {"rotary_base": 100.0, "qkv_bias": False, "attention_output_bias": False, "mlp_bias": False}
FLAGS = (
    "--lora 2 --lr 0.02 --steps 4 --validate_every 2 --context 16 --validation_tokens 64 --sample_length 0"
)


def with_random_update(model):
    model.enable_lora(2)
    for number, factor in enumerate(lora.factors(model)):
        factor.assign(np.random.default_rng(number).normal(0, 0.05, factor.shape))
    return model


def test_fit_changes_only_the_update_which_saves_and_merges(make_model, tmp_path):
    model = make_model(layers=1)
    frozen, before = [(weight, weight.numpy()) for weight in model.weights], model(IDS)
    text_before = generate_text(model, greedy=True, length=8)
    model.enable_lora(4)
    assert_allclose(model(IDS), before)
    model.compile(keras.optimizers.Adam(0.05), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    first, *_, last = model.fit(IDS[:, :-1], IDS[:, 1:], epochs=6, verbose=0).history["loss"]
    assert last < first and all(np.array_equal(weight.numpy(), old) for weight, old in frozen)
    tuned, text = model(IDS), generate_text(model, greedy=True, length=8)
    assert text != text_before

    model.save(tmp_path / "x.keras")
    again = keras.saving.load_model(tmp_path / "x.keras")
    assert again.lora_rank == 4 and len(again.trainable_weights) == 8
    merged = gpt_keras.load(tmp_path / "x.keras")
    assert merged.count_params() == sum(old.size for _, old in frozen)
    for other in (again, merged):
        assert_allclose(other(IDS), tuned, atol=1e-3)
    with pytest.raises(ValueError, match="enabled already"):
        model.enable_lora(4)


@pytest.mark.parametrize(
    "kind",
    [
        "untied llama",
        "llama with added tokens and lora",
        "post-norm with dropout",
        "post-norm with added tokens and lora",
    ],
)
def test_passes_a_block_and_a_chunk_at_a_time_give_a_tapes_gradients(make_model, monkeypatch, kind):
    monkeypatch.setattr("training.run.loss._CHUNK", 6)  # Three chunks, of which the last is not full.
    model = make_model(norm="post") if "post" in kind else make_model(tied_output=False, **LLAMA)
    ids = IDS.copy()
    if "lora" in kind:
        model = with_random_update(model.with_tokens(["<hero>", "<villain>"]))
        ids[0, 2:4] = model.tokenizer.encode("<hero><villain>")
    mask, key = np.float32(np.arange(8) < [[8], [3]]), tf.constant(7, tf.uint32)
    with tf.GradientTape() as tape:
        logits = model.logits(model.forward(ids[:, :-1], dropout_key=key)[0])
        loss = tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(ids[:, 1:], logits) * mask)
    expected = [loss, *tape.gradient(loss, model.trainable_variables)]
    found = Passes(model).loss_and_gradients((ids[:, :-1], ids[:, 1:], mask), key, 1.0)
    for ours, theirs in zip(found, expected, strict=True):
        assert_allclose(ours, tf.convert_to_tensor(theirs), rtol=1e-3, atol=1e-3)


def test_an_update_has_the_gradients_of_the_matrix_that_it_stands_for():
    normal = np.random.default_rng(0).normal
    x, a, b = (tf.Variable(normal(size=shape), dtype="float32") for shape in ((2, 3, 5), (2, 5), (7, 2)))
    with tf.GradientTape(persistent=True) as tape:
        ours, plain = tf.sin(lora.Update(a, b).apply(x)), tf.sin(x @ tf.transpose(b @ a) * lora.ALPHA / 2)
    for found, expected in zip(tape.gradient(ours, [x, a, b]), tape.gradient(plain, [x, a, b]), strict=True):
        assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.xla
@pytest.mark.parametrize("tokens", [1, 8])
def test_gradients_in_bfloat16_are_near_those_in_float32(make_model, tokens):
    batch = IDS[:1, :tokens], IDS[:1, 1 : tokens + 1], np.ones((1, tokens), np.float32)

    def gradients(dtype):
        model = with_random_update(make_model(layers=1, dtype=dtype, **LLAMA))
        _, *found = Passes(model).loss_and_gradients(batch, None, 1.0)
        return np.concatenate([np.ravel(gradient) for gradient in found])

    exact = gradients("float32")
    assert 0 < np.linalg.norm(gradients("mixed_bfloat16") - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("tied", [True, False])
def test_added_tokens_learn_under_lora_and_the_others_stay_frozen(make_model, tmp_path, tied):
    base = make_model(layers=1, dropout=0.0, tied_output=tied)
    model = base.with_tokens(["<hero>"]).with_tokens(["<villain>"])
    model.enable_lora(2)
    model.compile(keras.optimizers.AdamW(0.02))
    texts = ["The war<hero>", "The day<villain>"]
    model.fit(tf.data.Dataset.from_tensors(texts).repeat(80), verbose=0)
    ids = model.tokenizer(texts)["token_ids"].numpy()
    tuned = model(ids[:, :-1])
    assert tf.nn.softmax(tuned[:, -1]).numpy()[[0, 1], ids[:, -1]].min() > 0.95

    model.save(tmp_path / "x.keras")
    merged = gpt_keras.load(tmp_path / "x.keras")
    for other in (merged, keras.saving.load_model(tmp_path / "x.keras"), model.with_tokens(["<third>"])):
        assert_allclose(other(ids[:, :-1])[..., : tuned.shape[-1]], tuned, atol=1e-3)
    np.testing.assert_array_equal(merged.output_matrix.numpy()[:-2], base.output_matrix.numpy())
    assert len(merged.weights) == len(base.weights)


@pytest.fixture(scope="module", params=[{}, LLAMA], ids=["gpt2", "llama"])
def run(request, make_model, tmp_path_factory):
    """A finished run's folder, beside the checkpoint folder that it began from."""
    folder = tmp_path_factory.mktemp("lora")
    (folder / "base").mkdir()
    write_checkpoint(make_model(layers=1, **request.param), folder / "base")
    finetune.main([*flags(folder), "--out", str(folder / "run")])
    return folder / "run"


def flags(folder):
    return ["--model", str(folder / "base"), "--data", str(SAMPLE), *FLAGS.split()]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_peft_and_transformers_load_the_exports_with_equal_logits(run, tmp_path, monkeypatch):
    monkeypatch.chdir(run.parent)  # Where the base lies.
    torch, transformers, peft = map(pytest.importorskip, ("torch", "transformers", "peft"))
    tuned = gpt_keras.load(run)(IDS)
    assert np.abs(tuned - gpt_keras.load(run.parent / "base")(IDS)).max() > 0.1
    for form, kind in {
        "peft": peft.AutoPeftModelForCausalLM,
        "hf": transformers.AutoModelForCausalLM,
    }.items():
        export.main(["--model", str(run), "--format", form, "--out", str(tmp_path / form)])
        peer = kind.from_pretrained(tmp_path / form).eval()
        assert_allclose(peer(torch.tensor(IDS).long()).logits.detach(), tuned, atol=1e-3)
        assert_allclose(gpt_keras.load(tmp_path / form)(IDS), tuned, atol=1e-3)
    assert not any(bytes(run.parent) in file.read_bytes() for file in (tmp_path / "peft").iterdir())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tied", [True, False])
def test_an_adapter_carries_the_rows_of_added_tokens_and_needs_its_own_base(make_model, tmp_path, tied):
    torch, transformers, peft = map(pytest.importorskip, ("torch", "transformers", "peft"))
    model, ids = make_model(layers=1, tied_output=tied).with_tokens(["<hero>"]), IDS.copy()
    ids[0, 0] = model.tokenizer.id_of("<hero>")
    model.save(tmp_path / "grown.keras")
    write_checkpoint(model, tmp_path)
    LoraUpdate(with_random_update(model), Base.of(model, tmp_path / "grown.keras")).save(tmp_path / "u.keras")
    export.main(["--model", str(tmp_path / "u.keras"), "--format", "peft", "--out", str(tmp_path / "peft")])
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    peer = peft.PeftModel.from_pretrained(base, tmp_path / "peft").eval()
    assert_allclose(peer(torch.tensor(ids).long()).logits.detach(), model(ids), atol=1e-3)
    assert_allclose(gpt_keras.load(tmp_path / "peft")(ids), model(ids), atol=1e-3)

    make_model(seed=1, layers=1).save(tmp_path / "grown.keras")
    with pytest.raises(ValueError, match="trained on other weights"):
        gpt_keras.load(tmp_path / "peft")
    (tmp_path / "grown.keras").unlink()
    with pytest.raises(ValueError, match="updates the model grown.keras; put that beside it"):
        gpt_keras.load(tmp_path / "peft")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_that_peft_made_loads_unless_it_is_more_than_lora(make_model, tmp_path):
    torch, transformers, peft = map(pytest.importorskip, ("torch", "transformers", "peft"))
    write_checkpoint(make_model(layers=1, **LLAMA), tmp_path)

    def made(**options):
        base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **options)
        peer = peft.get_peft_model(base, config).eval()
        peer.save_pretrained(tmp_path / "adapter")
        return peer(torch.tensor(IDS).long()).logits.detach()

    expected = made(use_rslora=True)
    assert_allclose(gpt_keras.load(tmp_path / "adapter")(IDS), expected, atol=1e-3)
    for options, cause in (
        ({"use_dora": True}, "use_dora"),
        ({"modules_to_save": ["norm"]}, "is not LoRA's"),
    ):
        made(**options)
        with pytest.raises(ValueError, match=cause):
            gpt_keras.load(tmp_path / "adapter")


@pytest.mark.parametrize("run", [LLAMA], ids=["llama"], indirect=True)
def test_a_stopped_run_keeps_only_the_update_and_resumes_to_the_same_result(run, tmp_path, monkeypatch):
    def stop_in_step_3(self, batch, step, rate, update=Stepper.__call__):
        if step == 2:
            signal.raise_signal(signal.SIGINT)
        return update(self, batch, step, rate)

    out = tmp_path / "run"
    monkeypatch.setattr(Stepper, "__call__", stop_in_step_3)
    with pytest.raises(SystemExit):
        finetune.main([*flags(run.parent), "--out", str(out)])
    kept = {file.name for file in (out / "checkpoints/step-000000003").iterdir()}
    assert kept == {"lora.keras", "optimizer.npz", "checkpoint.json"}
    finetune.main(["--resume", "--out", str(out), "--sample_length=0"])
    np.testing.assert_equal(load_unmerged(out).get_weights(), load_unmerged(run).get_weights())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_new_run_stores_its_familys_rate_and_an_older_one_keeps_its_own(run, tmp_path):
    settings, folder = replace(RunFolder(run).read_settings(), lr=None), RunFolder(tmp_path / "run")
    new = Run(settings, folder)
    next(new.train())
    assert folder.read_settings().lr == (3e-4 if new.model.config.rotary_base else 1e-3)

    manifest = folder.path / "run.json"
    stored = json.loads(manifest.read_text())["settings"] | {"lr": None, "schedule": "constant"}
    del stored["pad_to"]
    manifest.write_text(json.dumps({"version": 4, "settings": stored}))
    assert next(Run(folder.read_settings(), folder, resume=True).train()).rate == 1e-3


def test_an_update_needs_the_very_weights_that_it_was_trained_on(tmp_path):
    update = shutil.copy(FIXTURES / "lora-v1.keras", tmp_path / "lora.keras")
    with pytest.raises(ValueError, match="model-v3.keras, which is gone; put that back, or at"):
        gpt_keras.load(update)
    base = gpt_keras.load(FIXTURES / "model-v3.keras")
    base.ln_f.gain.assign(base.ln_f.gain + 1)
    base.save(tmp_path / "model-v3.keras")
    with pytest.raises(ValueError, match="trained on other weights"):
        gpt_keras.load(update)
    with pytest.raises(Exception, match="open it with gpt_keras.load"):
        keras.saving.load_model(update)


def test_reads_an_update_of_version_1(tmp_path):
    for name in ("lora-v1.keras", "model-v3.keras"):
        shutil.copy(FIXTURES / name, tmp_path)
    logits = gpt_keras.load(tmp_path / "lora-v1.keras")(np.array([[1, 2, 3]]))
    assert_allclose(logits[0, -1, :3], [0.46816, 0.80603, -2.018], atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_resumes_a_checkpoint_of_version_2_in_a_run_of_version_3(tmp_path):
    folder = RunFolder(shutil.copytree(FIXTURES / "checkpoint-v2", tmp_path / "run"))
    shutil.copy(FIXTURES / "model-v3.keras", folder.checkpoints / "step-000000001")
    run = Run(
        replace(folder.read_settings(), data=[FIXTURES / "run-v1-text/books/tale.txt"]), folder, resume=True
    )
    assert [record.step for record in run.train()] == [2, 3]
    assert run.history[-1].validation_perplexity == pytest.approx(570.7630, rel=1e-4)


def test_bad_requests_get_one_line(refusal, tiny_model_path, tmp_path):
    assert "lora must be a whole number" in refusal(finetune.main, "--lora", 0)
    assert "cannot go with from_scratch" in refusal(finetune.main, "--lora", 4, "--from_scratch")
    exported = ["--model", tiny_model_path, "--format", "peft", "--out", tmp_path / "out"]
    assert "has no LoRA update" in refusal(export.main, *exported)
