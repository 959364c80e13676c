"""The SavedModel's signatures, against the library. `test_export.py` has XLA, and a client without us."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from decoding import About, Tone, generate_samples
from decoding.exports.saved_model import write_saved_model
from decoding.settings import Settings
from decoding.steering.goal import bind

PROMPTS = ["The potato", "", "A soldier saw the ", "Zoë said:\n\n", "It was a wonderful day. " * 12]


@pytest.fixture(scope="module")
def model(make_model):
    """Its context holds two sizes of memory, and it ends a text now and then."""
    model = make_model(layers=1, context=128)
    tokens = model.embedding.tokens.value
    tokens[model.tokenizer.end_id].assign(tokens[model.tokenizer.encode(" the")[0]] * 1.5)
    return model


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    write_saved_model(model, bind(model, [], Settings()), folder)
    return folder


@pytest.fixture(scope="module")
def served(folder):
    return tf.saved_model.load(folder)


def strings(tensor):
    return [text.decode() for text in tensor.numpy()]


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ({}, {"seed": 2**32 - 1}),
        ({}, {"seed": 1, "top_k": 5, "top_p": 0.8, "temperature": 1.5}),
        ({"about": "the army and soldiers"}, {"seed": 3}),
        ({"tone": "Very happy"}, {"seed": 4, "strength": 2.0}),
        ({"about": "war", "tone": "wry"}, {"seed": 5}),
        ({"about": "war"}, {"seed": 6, "strength": 0.0}),
    ],
)
def test_a_batch_of_strings_gets_the_librarys_texts(model, served, words, options):
    """The rows' windows slide at different times, and some rows end early."""
    steer = [{"about": About, "tone": Tone}[kind](text) for kind, text in words.items()]
    ours = list(generate_samples(model, PROMPTS, steer=steer, length=140, **options))
    result = served.signatures["generate_text"](prompts=PROMPTS, length=140, **words, **options)
    assert strings(result["texts"]) == [sample.text for sample in ours]
    assert strings(result["finish_reasons"]) == [sample.finish_reason for sample in ours]
    assert result["seed"] == options["seed"]
    if words == {"about": "the army and soldiers"}:
        assert {sample.finish_reason for sample in ours} == {"end", "length"}


def test_any_number_of_prompts_keeps_its_order(model, served):
    prompts = [f"The army {number}" if number % 8 else "A star and a planet. " * 30 for number in range(19)]
    ours = [sample.text for sample in generate_samples(model, prompts, seed=0, length=3, batch_size=8)]
    assert strings(served.generate_text(prompts, seed=0, length=3)["texts"]) == ours
    assert strings(served.generate_text(tf.constant([], tf.string))["texts"]) == []


def test_a_call_without_a_seed_gets_a_new_one_that_repeats_it(served):
    first, second = (served.signatures["generate_text"](prompts=tf.constant(PROMPTS)) for _ in range(2))
    again = served.generate_text(PROMPTS, first["seed"])
    assert first["seed"] != second["seed"]
    assert strings(again["texts"]) == strings(first["texts"]) != strings(second["texts"])


def test_token_ids_need_no_other_input_and_take_every_seed(model, served):
    ids = model.tokenizer.encode("The potato")
    first, last = (next(generate_samples(model, PROMPTS, seed=seed)).token_ids for seed in (0, 2**32 - 1))
    assert (
        served.signatures["serving_default"](prompt_ids=tf.constant(ids))["token_ids"].numpy().tolist()
        == first
    )
    assert (
        served.generate(tf.constant(ids), tf.constant(0), tf.constant(9))["token_ids"].numpy().tolist()
        == first[:9]
    )
    assert served.generate(prompt_ids=ids, seed=2**32 - 1)["token_ids"].numpy().tolist() == last != first


def test_a_session_runs_it_from_the_signatures_defaults_as_a_model_server_does(model, folder):
    [graph] = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs
    operations = {node.op for function in graph.graph_def.library.function for node in function.node_def}
    assert "StringLower" in operations and not any("PyFunc" in name for name in operations)
    signatures = graph.signature_def
    assert set(signatures["serving_default"].inputs) - set(signatures["serving_default"].defaults) == {
        "prompt_ids"
    }
    signature = signatures["generate_text"]
    inputs = {name: tf.make_ndarray(value) for name, value in signature.defaults.items()}
    inputs |= {"prompts": PROMPTS, "seed": 7}
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.compat.v1.saved_model.load(session, ["serve"], str(folder))
        feeds = {tensor.name: inputs[name] for name, tensor in signature.inputs.items()}
        texts = session.run(signature.outputs["texts"].name, feeds)
    ours = generate_samples(model, PROMPTS, seed=7)
    assert [text.decode() for text in texts] == [sample.text for sample in ours]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"length": -3}, "length must be a whole number from 1 to 100,000, got -3"),
        ({"top_p": 0.0}, r"top_p must be in \(0, 1\], got 0"),
        ({"temperature": np.nan}, "temperature must be a number from 0 to 100, got nan"),
        ({"seed": 2**32}, "seed must be from 0 to 4,294,967,295, or -1"),
        ({"prompts": [b"caf\xe9"]}, "prompts must be valid UTF-8"),
        ({"about": " ... "}, "about needs words"),
        ({"tone": "a" * 201}, "tone has 201 characters; the limit is 200"),
        ({"about": "z" * 60, "tone": "sad"}, "about is 61 tokens long; with this model the limit is 40"),
    ],
)
def test_a_bad_argument_is_named(served, bad, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        served.generate_text(**{"prompts": ["The potato"]} | bad)


def test_broken_weights_give_an_error_and_no_text(served):
    weight, kept = served.weights[0], served.weights[0].numpy()
    weight.assign(kept * np.nan)
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="logits are not finite"):
            served.generate_text(PROMPTS)
    finally:
        weight.assign(kept)
