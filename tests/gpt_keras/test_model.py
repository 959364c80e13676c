import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import gpt_keras
from data.books import Book
from data.download import SAMPLE
from data.vocabulary import train_vocabulary
from gpt_keras import Memory, ops, randomness

IDS = np.array([[5, 9, 200, 31, 7, 64], [8, 8, 1, 300, 2, 90]], np.int32)
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_cached_equals_uncached_for_rows_of_different_lengths(make_model, norm):
    model = make_model(norm=norm)
    whole = model(IDS).numpy()
    memory = Memory.empty(model.config, 2, 8)
    memory = memory.append(model.forward(IDS[:, :3], memory)[1])._replace(lengths=tf.constant([3, 1]))
    for step in range(3):
        at = ([0, 1], [3 + step, 1 + step])
        hidden, new = model.forward(IDS[at][:, None], memory)
        memory = memory.append(new)
        assert_allclose(model.logits(hidden)[:, 0], whole[at], atol=1e-4)


@pytest.mark.xla
def test_compiled_equals_eager(tiny_model):
    assert_allclose(tf.function(tiny_model, jit_compile=True)(IDS), tiny_model(IDS), atol=1e-4)


def test_embeddings_stand_in_for_tokens(tiny_model):
    embedded = tf.gather(tiny_model.embedding.tokens, IDS)
    assert_allclose(tiny_model.forward(embedded)[0], tiny_model(IDS, return_hidden=True), atol=1e-6)


def test_padding_on_either_side_changes_nothing(tiny_model):
    padded, mask = np.pad(IDS, ((0, 0), (2, 3))), np.pad(np.ones_like(IDS), ((0, 0), (2, 3)))
    logits = tiny_model(padded, padding_mask=mask).numpy()
    assert np.isfinite(logits).all()
    assert_allclose(logits[:, 2:-3], tiny_model(IDS), atol=1e-4)


def test_more_than_the_context_is_refused(tiny_model):
    with pytest.raises(ValueError, match="context is 64 tokens, got 65"):
        tiny_model(np.zeros((1, 65), np.int32))


def test_dropout_follows_its_seed_and_keeps_the_mean(tiny_model):
    one, same, other = (tiny_model.hidden_states(IDS, training=True, seed=[1, n]) for n in (2, 2, 3))
    assert np.array_equal(one, same) and not np.allclose(one, other)
    assert not np.allclose(tiny_model(IDS, training=True), tiny_model(IDS, training=True))
    dropped = randomness.dropout(tf.ones(100_000), 0.25, tf.constant(1, tf.uint32), 0).numpy()
    assert (dropped == 0).mean() == pytest.approx(0.25, abs=0.005)
    assert dropped.mean() == pytest.approx(1, abs=0.01)


def test_the_few_row_product_and_its_gradients_equal_matmul():
    weight = tf.random.stateless_normal([5, 7], [0, 1])
    x = tf.random.stateless_normal([3, 7], [0, 2])
    results = []
    for product in (ops.project, lambda x, weight: tf.matmul(x, weight, transpose_b=True)):
        with tf.GradientTape() as tape:
            tape.watch([x, weight])
            y = tf.sin(product(x, weight))
        results.append([y, *tape.gradient(y, [x, weight])])
    for found, expected in zip(*results, strict=True):
        assert_allclose(found, expected, atol=1e-5)


def test_layers_work_alone_and_round_trip_their_config(tiny_model):
    x, config = tf.random.stateless_normal([2, 3, 32], [0, 0]), tiny_model.config
    layers = [gpt_keras.Conv1D(32), gpt_keras.Norm(), gpt_keras.MLP(config), gpt_keras.EmbeddingLayer(config)]
    for layer in [*layers, gpt_keras.Attention(config), gpt_keras.Block(config)]:
        twin = keras.layers.deserialize(keras.layers.serialize(layer))
        expected, _ = tf.nest.flatten(layer(x))[0], twin(x)
        twin.set_weights(layer.get_weights())
        assert expected.shape == x.shape
        assert_allclose(tf.nest.flatten(twin(x))[0], expected)


def test_a_saved_model_loads_elsewhere_after_one_import(tiny_model, tiny_model_path, tmp_path):
    script = f"""
import gpt_keras, keras, numpy, sys
model = keras.saving.load_model({str(tiny_model_path)!r}, safe_mode=True)
numpy.save("logits.npy", model(numpy.array([model.tokenizer.encode("The potato")])))
others = {{"decoding", "data", "training", "torch", "transformers"}}
print(model.origin.fingerprint, others & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.split() == [tiny_model.origin.fingerprint, "set()"]
    expected = tiny_model(np.array([tiny_model.tokenizer.encode("The potato")]))
    assert_allclose(np.load(tmp_path / "logits.npy"), expected, atol=1e-6)


def test_a_backbone_under_a_users_head_fits_saves_and_loads(make_model, tmp_path):
    backbone = make_model()
    before = backbone.fingerprint()
    ids, mask = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="bool")
    hidden = backbone(ids, padding_mask=mask, return_hidden=True)
    model = keras.Model([ids, mask], keras.layers.Dense(1)(keras.layers.GlobalAveragePooling1D()(hidden)))
    model.compile(keras.optimizers.Adam(1e-3), "mse")
    inputs = [IDS, np.ones_like(IDS, bool)]
    losses = model.fit(inputs, np.array([3.0, -3.0]), epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and backbone.fingerprint() != before
    model.save(tmp_path / "mine.keras")
    loaded = keras.saving.load_model(tmp_path / "mine.keras")
    assert_allclose(loaded(inputs), model(inputs), atol=1e-5)
    (inner,) = (layer for layer in loaded.layers if isinstance(layer, gpt_keras.Transformer))
    assert inner.tokenizer.fingerprint == backbone.tokenizer.fingerprint


@pytest.mark.parametrize("kind", ["bpe", "sentencepiece"])
def test_added_tokens_grow_the_embedding_and_the_model_still_saves(tiny_model, tmp_path, kind):
    model = tiny_model
    if kind == "sentencepiece":
        pieces = train_vocabulary([Book("a", [SAMPLE.read_text(encoding="utf-8")])], 400)
        model = gpt_keras.Transformer(replace(model.config, vocab_size=400), pieces)
    size = model.config.vocab_size
    model.with_tokens(["<hero>", " Zoë Ray", "<hero>", "a"]).save(tmp_path / "grown.keras")
    grown = gpt_keras.load(tmp_path / "grown.keras")
    ids = grown.tokenizer.encode("<hero> Zoë Ray")
    assert ids == [size, size + 1] and grown.tokenizer.decode(ids) == "<hero> Zoë Ray"
    assert grown.config.vocab_size == size + 2 and grown.origin == model.origin
    old, new = model(IDS).numpy(), grown(IDS).numpy()
    assert_allclose(new[..., :size], old, atol=1e-5)
    assert_allclose(new[..., size], old[..., model.tokenizer.encode("<hero>")].mean(-1), atol=1e-5)
    with pytest.raises(ValueError, match="a list of strings"):
        model.with_tokens("<hero>")


@pytest.mark.parametrize("load", [gpt_keras.load, keras.saving.load_model])
def test_format_version_1_still_opens(load):
    model, ids = load(FIXTURES / "model-v1.keras"), [257, 69, 261, 258, 79]
    assert model.tokenizer.encode("The potato") == ids
    assert model.fingerprint() == model.origin.fingerprint
    assert_allclose(model(np.array([ids]))[0, -1, :3], [-1.70316, -0.31087, 0.96013], atol=1e-4)


def test_several_memories_in_one_pass_equal_a_pass_for_each(tiny_model):
    def memory(ids):
        return Memory.empty(tiny_model.config, 2, 8).append(tiny_model.forward(np.array(ids))[1])

    memories, ids = [memory([[1, 2, 3], [4, 5, 6]]), memory([[7], [8]])], np.array([[9], [10]])
    apart = [tiny_model.forward(ids, one)[0] for one in memories]
    together = tiny_model.forward(np.vstack([ids, ids]), memories)[0]
    np.testing.assert_allclose(together, np.vstack(apart), atol=1e-5)


def test_using_a_model_leaves_its_matrices_readable_without_a_copy(tiny_model_path):
    model = gpt_keras.load(tiny_model_path)
    model(np.array([[1, 2]]))
    for weight in (model.embedding.tokens, model.embedding.positions, model.blocks[0].attn.c_attn.kernel):
        first, second = (np.from_dlpack(tf.convert_to_tensor(weight)) for _ in range(2))
        assert np.shares_memory(first, second)


def test_a_padded_batch_leaves_a_memory_that_can_be_continued(tiny_model):
    padded = np.array([[0, 0, *IDS[0, :3]], [*IDS[1, :4], 0]])
    mask = np.array([[0, 0, 1, 1, 1], [1, 1, 1, 1, 0]])
    _, new = tiny_model.forward(padded, padding_mask=mask)
    assert new.lengths.numpy().tolist() == [3, 4]
    following = ([0, 1], [3, 4])
    memory = Memory.empty(tiny_model.config, 2, 8).append(new)
    hidden, _ = tiny_model.forward(IDS[following][:, None], memory)
    assert_allclose(tiny_model.logits(hidden)[:, 0], tiny_model(IDS).numpy()[following], atol=1e-4)


@pytest.mark.parametrize("tied", [True, False])
def test_the_expected_embedding_is_the_gradient_through_the_logits_only_if_tied(make_model, tied):
    model = make_model(layers=1, tied_output=tied)
    hidden = tf.random.stateless_normal([2, 32], [0, 1])
    upstream = tf.random.stateless_normal([2, model.config.vocab_size], [0, 2])
    with tf.GradientTape() as tape:
        tape.watch(hidden)
        logits = model.logits(hidden)
    gradient = tape.gradient(logits, hidden, upstream)
    assert np.allclose(gradient, model.expected_embedding(upstream), atol=1e-4) == tied


@pytest.mark.parametrize("unknown", [-1, 5000])
def test_an_id_outside_the_vocabulary_gets_one_line_unless_it_is_padding(tiny_model, unknown):
    ids = np.array([[unknown, 5, 9]])
    with pytest.raises(ValueError, match=rf"^token ids must be from 0 to \d+, got {unknown:,}$"):
        tiny_model(ids)
    padded = tiny_model(ids, padding_mask=np.array([[0, 1, 1]]))
    assert_allclose(padded[:, 1:], tiny_model(ids[:, 1:]), atol=1e-4)


@pytest.mark.parametrize("load", [gpt_keras.load, keras.saving.load_model])
def test_format_version_2_opens_with_its_output_and_its_markers(load):
    model = load(FIXTURES / "model-v2.keras")
    assert (model.tokenizer.start_id, model.tokenizer.end_id) == (1, 2)
    assert (model.tokenizer.vocab_size, model.config.vocab_size) == (264, 272)
    ids = np.array([model.tokenizer.encode("The potato")])
    assert_allclose(model(ids)[0, -1, :3], [-0.1199, -1.0065, 0.04265], atol=1e-4)


@pytest.mark.parametrize("load", [gpt_keras.load, keras.saving.load_model])
def test_format_version_3_opens_with_its_family_and_its_chat_template(load):
    model = load(FIXTURES / "model-v3.keras")
    ids = model.tokenizer.encode_chat([{"role": "user", "content": "The potato"}])
    assert (ids, model.tokenizer.end_ids) == ([1, 263, 223, 82, 81, 86, 67, 261, 2], (2, 0))
    assert_allclose(model(np.array([ids]))[0, -1, :3], [-1.61839, 0.6519, 0.73504], atol=1e-4)


def test_return_hidden_takes_no_layer_number(tiny_model):
    for ids in (IDS, keras.Input((None,), dtype="int32")):
        with pytest.raises(ValueError, match="return_hidden is True for the last layer's .* got 1"):
            tiny_model(ids, return_hidden=1)


@pytest.mark.parametrize("load", [gpt_keras.load, keras.saving.load_model])
def test_format_version_4_opens_with_its_added_token_and_its_sampling(load):
    model = load(FIXTURES / "model-v4.keras")
    ids = model.tokenizer.encode("The<hero>")
    assert (ids, model.added_rows, model.tokenizer.sampling) == ([263, 264], 1, {"top_p": 0.8})
    assert_allclose(model(np.array([ids])).numpy()[0, -1, [0, 1, 264]], [1.2343, -1.4034, -0.6751], atol=1e-4)
