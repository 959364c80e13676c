"""The SavedModel's signatures, against the library. `test_export.py` has XLA, and a client without us."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from decoding import About, Tone, generate_samples
from decoding.exports.saved_model import write_saved_model

PROMPTS = [
    "The potato",
    "",
    "A soldier saw the ",
    "Zoë said:\n\n",
    "It was a wonderful day. " * 12,
    "é war " * 60,
]

pytestmark = pytest.mark.filterwarnings("ignore:.* too long for the model's context")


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
    write_saved_model(model, [], folder)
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
    assert result["left_out"].numpy().tolist() == [sample.left_out for sample in ours]
    assert result["seed"] == options["seed"]
    if options == {"seed": 2**32 - 1}:  # Unsteered, so that this holds however steering is tuned.
        assert {sample.finish_reason for sample in ours} == {"end", "length"}


def test_any_number_of_prompts_keeps_its_order(model, served):
    prompts = [f"The army {number}" if number % 8 else "A star and a planet. " * 30 for number in range(19)]
    ours = list(generate_samples(model, prompts, seed=0, length=3, batch_size=8))
    result = served.generate_text(prompts, seed=0, length=3)
    assert strings(result["texts"]) == [sample.text for sample in ours]
    assert result["left_out"].numpy().tolist() == [sample.left_out for sample in ours]
    assert ours[0].left_out > 0 == ours[1].left_out
    assert strings(served.generate_text(tf.constant([], tf.string))["texts"]) == []


def test_a_call_without_a_seed_gets_a_new_one_that_repeats_it(served):
    first, second = (served.signatures["generate_text"](prompts=tf.constant(PROMPTS)) for _ in range(2))
    again = served.generate_text(PROMPTS, first["seed"])
    assert first["seed"] != second["seed"]
    assert strings(again["texts"]) == strings(first["texts"]) != strings(second["texts"])


def test_token_ids_without_a_seed_get_a_new_one_that_repeats_them(model, served):
    ids = tf.constant(model.tokenizer.encode("The potato"))
    first, second = (served.signatures["serving_default"](prompt_ids=ids) for _ in range(2))
    assert first["seed"] != second["seed"]
    for result in (first, second, served.generate(ids, first["seed"])):
        ours = next(generate_samples(model, "The potato", seed=int(result["seed"])))
        assert result["token_ids"].numpy().tolist() == ours.token_ids


@pytest.mark.parametrize("seed", [0, 2**31 + 1, 2**32 - 1])
def test_token_ids_take_the_librarys_seeds(model, served, seed):
    result = served.generate(model.tokenizer.encode("The potato"), seed, 9)
    ours = next(generate_samples(model, "The potato", seed=seed, length=9))
    assert result["token_ids"].numpy().tolist() == ours.token_ids


@pytest.mark.parametrize(
    ("size", "length", "left_out"), [(0, 1, 0), (127, 1, 0), (128, 1, 1), (200, 10, 82), (200, 40, 104)]
)
def test_token_ids_that_do_not_fit_are_counted(served, size, length, left_out):
    ids = np.arange(1, size + 1, dtype=np.int32)
    whole, end = (served.generate(given, 1, length) for given in (ids, ids[left_out:]))
    assert (whole["left_out"], end["left_out"]) == (left_out, 0)
    np.testing.assert_array_equal(whole["token_ids"], end["token_ids"])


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
