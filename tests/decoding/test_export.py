import json
import re
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import About, Classifier, Control, Topic, generate_samples
from decoding.engine.job import Job
from decoding.export import main
from decoding.exports.graph.descriptions import nothing
from decoding.exports.graph.rows import Rows
from decoding.exports.graph.writer import Options, Request, writer
from decoding.settings import Settings
from gpt_keras.adapters import ValueShift
from gpt_keras.tokenizers import BPETokenizer

CLIENT = """
import gc, json, sys
sys.modules["gpt_keras"] = sys.modules["decoding"] = None
import tensorflow as tf, tokenizers
[generate] = tf.saved_model.load("served").signatures.values()
gc.collect()  # The signature is all that is kept.
ids = tokenizers.Tokenizer.from_file("served/tokenizer.json").encode("The potato").ids
print([generate(prompt_ids=ids, **call)["token_ids"].numpy().tolist() for call in json.loads(sys.argv[1])])
try:
    generate(prompt_ids=ids, top_p=1.5)
except tf.errors.InvalidArgumentError as error:
    print("top_p must be" in error.message)
"""


def ids_only(model):
    """The model with a tokenizer that cannot run in a graph. It is exported in a third of the time."""
    layout = json.loads(model.tokenizer.serialized)
    layout["added_tokens"][0]["lstrip"] = True
    changed = gpt_keras.Transformer(model.config, BPETokenizer(json.dumps(layout).encode()))
    changed.set_weights(model.get_weights())
    return changed


@pytest.mark.xla
def test_a_saved_model_steers_without_our_package_and_gives_the_same_tokens(
    tiny_llama, make_head, tmp_path, capsys
):
    """On a later family, since the other tests export a GPT."""
    original = ids_only(tiny_llama)
    model, head = original.with_tokens([" galaxy"]), make_head(original)
    model.save(tmp_path / "x.keras")
    flags = ["-B", "space", "-D", f"{head}:0.5", "--class_label", "1", "--about", "the war"]
    control = ValueShift.for_model(model, depth=2, width=48, tokens=model.config.vocab_size)
    control.set_weights([np.random.default_rng(0).normal(size=w.shape) for w in control.weights])
    control.write(tmp_path / "c.keras")
    flags += ["--control", str(tmp_path / "c.keras")]
    main(["--model", str(tmp_path / "x.keras"), "--out", str(tmp_path / "served"), *flags])
    assert re.search("notice: .* has no generate_text: .* sets lstrip", capsys.readouterr().err)
    calls = [
        {"seed": 1},
        {"seed": 2, "length": 150, "top_k": 20, "top_p": 0.8, "temperature": 0.7, "strength": 2.0},
        {"seed": 1, "length": 70, "strength": 0.0},
    ]
    client = [sys.executable, "-c", CLIENT, json.dumps(calls)]
    done = subprocess.run(client, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "gradient" not in done.stderr, done.stderr
    served, refused = done.stdout.splitlines()
    steer = [Topic("space"), Classifier(head, 1, 0.5), Control(tmp_path / "c.keras"), About("the war")]
    ours = [next(generate_samples(model, "The potato", steer=steer, **call)).token_ids for call in calls]
    assert json.loads(served) == ours and refused == "True"
    assert ours[0][:20] != ours[2][:20] and len(ours[1]) > model.config.context


def test_each_text_of_a_batch_takes_its_own_gradients(tiny_model, tiny_head_path):
    prompts, steer = ["The potato", "A", "It was a day"], [Topic(["army"]), Classifier(tiny_head_path, 1)]
    openings = Rows.of(tf.ragged.constant(list(map(tiny_model.tokenizer.encode_with_start, prompts))))
    options = Options(tf.constant(1, tf.uint32), length=10, top_k=0, top_p=0.9, temperature=1.0, strength=1.0)
    any_first = tf.ones([3, tiny_model.config.vocab_size], tf.bool)
    request = Request(openings, any_first, options, (nothing(tiny_model),) * 2)
    written = writer(Job(tiny_model, steer, Settings()))(request).new.ragged().to_list()
    ours = generate_samples(tiny_model, prompts, steer=steer, seed=1, length=10)
    assert written == [sample.token_ids for sample in ours]


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_transformers_loads_an_exported_checkpoint_with_equal_logits(make_model, tmp_path, norm):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    model, ids = make_model(norm=norm), np.arange(20)[None]
    model.save(tmp_path / "x.keras")
    main(["--model", str(tmp_path / "x.keras"), "--out", str(tmp_path / "hf"), "--format", "hf"])
    peer = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "hf")
    np.testing.assert_allclose(peer(torch.tensor(ids)).logits.detach(), model(ids), atol=1e-4)
    np.testing.assert_array_equal(gpt_keras.load(tmp_path / "hf")(ids), model(ids))


def test_an_export_overwrites_nothing(refusal, tmp_path):
    (tmp_path / "mine.txt").touch()
    assert "exists already" in refusal(main, "--out", tmp_path)
    assert "cannot steer" in refusal(main, "--out", tmp_path / "new", "--format", "hf", "-B", "space")
