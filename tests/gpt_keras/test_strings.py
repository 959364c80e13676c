"""Strings in Keras: the tokenizer as a layer, and `fit` and `evaluate` without targets."""

import gc
import math
from itertools import pairwise

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import decoding
import gpt_keras
from gpt_keras.strings import registry
from gpt_keras.strings.batches import in_pieces
from gpt_keras.strings.examples import Examples

TEXTS = ["The potato and the army went to war.", "A star.", "", "She said that he is good."]
slices = tf.data.Dataset.from_tensor_slices


def padded(tokenizer, side="post", texts=TEXTS):
    rows = [[tokenizer.start_id, *ids] for ids in tokenizer.encode_batch(texts)]
    ids = keras.utils.pad_sequences(rows, padding=side, value=-1)
    return ids, ids >= 0


def perplexity(model, texts=TEXTS):
    log_probs = [value for score in decoding.score_texts(model, texts) for value in score.log_probs]
    return np.exp(-np.mean(log_probs))


@pytest.fixture(scope="module")
def compiled(make_model):
    model = make_model(layers=1)
    model.compile("adamw")
    return model


def test_the_tokenizer_maps_a_dataset(tiny_tokenizer):
    ids, mask = padded(tiny_tokenizer)
    in_batches, one_by_one = slices(TEXTS).batch(4).map(tiny_tokenizer), slices(TEXTS).map(tiny_tokenizer)
    for batch in (*in_batches, *one_by_one.padded_batch(4), tiny_tokenizer(TEXTS)):
        assert_array_equal(batch["token_ids"], ids * mask)
        assert_array_equal(batch["padding_mask"], mask)


def test_rows_can_be_closed_and_cut(tiny_tokenizer):
    end, batch = tiny_tokenizer.end_id, tiny_tokenizer(["A", TEXTS[0]], max_length=3, add_end=True)
    expected = [[end, *tiny_tokenizer.encode("A"), end], [end, *tiny_tokenizer.encode(TEXTS[0])[:2]]]
    assert batch["token_ids"].numpy().tolist() == expected


def test_the_model_takes_a_dict_or_a_pair(tiny_model):
    ids, mask = padded(tiny_model.tokenizer, "pre")
    expected = tiny_model(ids, padding_mask=mask)
    for inputs in ((ids, mask), [ids, mask], {"token_ids": ids, "padding_mask": mask}):
        assert_array_equal(tiny_model(inputs), expected)
    with pytest.raises(ValueError, match="given twice"):
        tiny_model((ids, mask), padding_mask=mask)
    with pytest.raises(ValueError, match=r"call model\(model.tokenizer"):
        tiny_model(tf.constant(TEXTS))


def test_a_users_model_takes_strings_and_is_saved_and_cloned_with_its_tokenizer(make_model, tmp_path):
    backbone, texts = make_model(layers=1), keras.Input((), dtype="string")
    inputs = backbone.tokenizer(texts, max_length=8)
    hidden = backbone(inputs, return_hidden=True)
    model = keras.Model(texts, keras.layers.GlobalAveragePooling1D()(hidden, mask=inputs["padding_mask"]))
    ids = np.array(
        [[backbone.tokenizer.start_id, *backbone.tokenizer.encode(text)][:8] for text in TEXTS[:1]]
    )
    expected = np.mean(backbone(ids, return_hidden=True), 1)

    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    model.save(tmp_path / "mine.keras")
    registry._alive.clear()  # As in another process.
    again = keras.saving.load_model(tmp_path / "mine.keras")
    assert_allclose(clone(tf.constant(TEXTS))[:1], expected, atol=1e-5)
    assert_allclose(again.predict(tf.constant(TEXTS), verbose=0)[:1], expected, atol=1e-5)


def test_a_clone_keeps_the_tokenizer_and_no_key_keeps_one_alive(tiny_model):
    assert keras.models.clone_model(tiny_model).tokenizer is tiny_model.tokenizer
    key = registry.key_of(tiny_model.tokenizer.with_markers(5, 6))
    gc.collect()
    assert key != registry.key_of(tiny_model.tokenizer) and registry.find(key) is None


FORMS = {
    "list": lambda _: TEXTS,
    "array": lambda _: np.array(TEXTS),
    "dataset": lambda _: slices(TEXTS).batch(3),
    "mapped dataset": lambda tokenizer: slices(TEXTS).batch(3).map(tokenizer),
    "dict": lambda tokenizer: tokenizer(TEXTS),
    "pair padded on the left": lambda tokenizer: padded(tokenizer, "pre"),
    "dataset of pairs": lambda tokenizer: slices(tuple(map(np.int64, padded(tokenizer, "pre")))).batch(3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_perplexity_of_the_real_tokens(compiled, form):
    logs = compiled.evaluate(FORMS[form](compiled.tokenizer), verbose=0, return_dict=True)
    assert logs["perplexity"] == pytest.approx(perplexity(compiled), rel=1e-4)
    if "dataset" not in form:  # One batch.
        assert logs["loss"] == pytest.approx(np.log(logs["perplexity"]), rel=1e-4)


def test_texts_can_be_weighted(compiled):
    _, found = compiled.evaluate(TEXTS, sample_weight=[0, 2, 1, 0], verbose=0)
    assert found == pytest.approx(perplexity(compiled, TEXTS[1:2]), rel=1e-4)


@pytest.mark.parametrize("as_dataset", [False, True])
def test_all_of_a_long_text_counts(compiled, as_dataset):
    ids = np.random.default_rng(0).integers(1, 300, 101)
    rows, pieces = tf.ragged.constant([ids, ids[:9]]), [ids[:51], ids[50:], ids[:9]]
    losses = [gpt_keras.NextTokenLoss().call(row[None, 1:], compiled(row[None, :-1]))[0] for row in pieces]
    data = slices(rows).batch(2) if as_dataset else rows
    _, found = compiled.evaluate(data, verbose=0)
    assert found == pytest.approx(np.exp(np.concatenate(losses).mean()), rel=1e-4)


def test_pieces_fit_the_context_and_predict_each_token_once():
    rows = [list(range(length)) for length in range(20)]
    pieces, numbers = in_pieces(tf.ragged.constant(rows), context=4)
    for number, row in enumerate(rows):
        own = [piece for piece, source in zip(pieces.to_list(), numbers, strict=True) if source == number]
        assert len(own) == max(1, math.ceil((len(row) - 1) / 4)) and max(map(len, own)) <= 5
        assert [pair for piece in own for pair in pairwise(piece)] == list(pairwise(row))


def test_every_epoch_of_a_shuffled_dataset_reads_all_its_long_texts(make_model):
    model = make_model(layers=1, context=8)
    model.compile()
    texts = slices([" the" * count for count in (2, 9, 20, 30, 3)]).shuffle(5, seed=0).batch(2)
    model.fit(texts, epochs=3, verbose=0)
    assert int(model.optimizer.iterations) == 3 * (3 + 1 + 2 + 3)
    model.fit(texts, epochs=3, steps_per_epoch=9, verbose=0)
    assert int(model.optimizer.iterations) == 6 * 9


def test_a_named_optimizer_suits_the_model_and_a_built_one_is_left_alone(make_model):
    def settings(model, *optimizer):
        model.compile(*optimizer)
        return type(model.optimizer).__name__, pytest.approx(float(model.optimizer.learning_rate))

    model = make_model(layers=1)
    assert settings(model) == ("AdamW", 1e-3)
    kernel = model.blocks[0].attn.c_attn.kernel
    kernel.assign(kernel * 1.01)  # As after any training.
    assert settings(model) == settings(model, "AdamW") == ("AdamW", 1e-4) and model.optimizer.epsilon == 1e-5
    for name in ("adam", "rmsprop", "nadam", "adamax", "lamb", "adafactor"):
        assert settings(model, name)[1] == 1e-4
    assert settings(model, "lion") == ("Lion", 1e-5) and settings(model, "sgd") == ("SGD", 0.05)
    assert settings(model, keras.optimizers.Adam()) == ("Adam", 1e-3)
    with pytest.raises(ValueError, match="would erase this model"):
        model.compile("ftrl")
    model.enable_lora(2)
    assert settings(model) == ("AdamW", 1e-3) and model.optimizer.epsilon == 1e-5


def test_a_llama_under_lora_gets_the_gentler_rate_that_a_run_would(tiny_llama):
    model = gpt_keras.Transformer(tiny_llama.config, tiny_llama.tokenizer)
    model.set_weights(tiny_llama.get_weights())
    model.enable_lora(2)
    model.compile()
    assert float(model.optimizer.learning_rate) == pytest.approx(3e-4)


@pytest.mark.real
def test_fitting_with_the_defaults_keeps_a_pretrained_model_sound():
    model, unseen = gpt_keras.load("distilgpt2"), ["The committee will publish its findings next spring."]
    model.compile()
    before = model.evaluate(unseen, verbose=0)[1]
    losses = model.fit(TEXTS, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and model.evaluate(unseen, verbose=0)[1] < 1.5 * before


def test_fitting_learns_validates_and_is_still_compiled_after_loading(make_model, tmp_path):
    model = make_model(layers=1, dropout=0.0)
    model.compile(keras.optimizers.AdamW(0.02), weighted_metrics=["sparse_categorical_accuracy"])
    before, pair = perplexity(model), padded(model.tokenizer)
    history = model.fit(slices(TEXTS).batch(4), validation_data=pair, epochs=8, verbose=0).history
    assert history["perplexity"][0] == pytest.approx(before, rel=1e-4)
    assert history["val_perplexity"][-1] == pytest.approx(perplexity(model), rel=1e-4)
    assert perplexity(model) < before / 20 and history["sparse_categorical_accuracy"][-1] > 0.5

    expected = perplexity(model, TEXTS[:3])
    history = model.fit(TEXTS, validation_split=0.25, verbose=0).history
    assert history["perplexity"] == pytest.approx([expected], rel=1e-4)
    assert history["val_perplexity"] == pytest.approx([perplexity(model, TEXTS[3:])], rel=1e-4)

    model.save(tmp_path / "tuned.keras")
    again = keras.saving.load_model(tmp_path / "tuned.keras")
    assert int(again.optimizer.iterations) == 9
    assert again.evaluate(pair, verbose=0)[1] == pytest.approx(perplexity(model), rel=1e-4)


@pytest.mark.xla
def test_xla_gets_few_shapes_and_no_strings(make_model):
    model = make_model(layers=1, context=24)
    model.compile("adamw", jit_compile=True)
    texts = slices([" the" * count for count in (1, 9, 17, 40)]).batch(1)
    assert [x.shape[1] for x, _, _ in Examples.find(model, texts, True).dataset(1)] == [16, 16, 24, 24, 24]
    _, found = model.evaluate(slices(TEXTS).batch(4), verbose=0)
    assert found == pytest.approx(perplexity(model), rel=1e-4)


def test_replicas_get_equal_shares_of_a_batch(compiled, monkeypatch):
    monkeypatch.setattr(type(compiled.distribute_strategy), "num_replicas_in_sync", 3)
    ((_, _, weights),) = Examples.find(compiled, TEXTS, True).dataset(4)
    assert weights.numpy().sum(1).tolist() == [*map(len, compiled.tokenizer.encode_batch(TEXTS)), 0, 0]


def test_a_users_own_loss_takes_a_pair_as_inputs_and_targets(make_model):
    model, ids = make_model(layers=1), np.array([[5, 6, 7, 8], [9, 8, 7, 6]])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adamw")
    model.compile("adamw", loss)
    logs = model.evaluate(slices((ids[:, :-1], ids[:, 1:])).batch(2), verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": float(loss(ids[:, 1:], model(ids[:, :-1])))}, rel=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: slices(TEXTS), "batch it"),
        (lambda: slices((TEXTS, [0, 1, 0, 1])).batch(2), "keep only the strings"),
        (lambda: "The potato", "one string alone"),
        (lambda: ["a", None], "number 1 is None"),
        (lambda: ["", ""], "no token to predict"),
        (lambda: [], "no token to predict"),
        (lambda: {"input_ids": np.ones((1, 3))}, r"\"token_ids\" .* got \['input_ids'\]"),
        (lambda: np.array([1, 2, 3]), r"shape \[batch, length\]"),
        (lambda: (np.ones((1, 3)), np.ones((1, 2))), "must have the ids' shape"),
        (lambda: (np.ones((1, 3)), np.full((1, 3), 7)), "give compile a loss"),
    ],
)
def test_bad_data_is_explained(compiled, data, message):
    with pytest.raises(ValueError, match=message):
        compiled.fit(data(), verbose=0)


def test_the_tokenizer_refuses_what_it_cannot_do(tiny_tokenizer):
    with pytest.raises(ValueError, match=r"strings of shape \[batch\], got int32"):
        tiny_tokenizer(keras.Input((), dtype="int32"))
    with pytest.raises(ValueError, match="max_length must be .* got 0"):
        gpt_keras.TokenizerLayer(tiny_tokenizer, max_length=0)
    with pytest.raises(ValueError, match="needs an end token"):
        tiny_tokenizer.with_markers(5, None)(TEXTS, add_end=True)
