import keras
import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from training.run.passes import Passes
from training.run.run_settings import Settings
from training.run.step import Stepper

IDS = np.random.default_rng(0).integers(1, 20, (4, 9), dtype=np.int32)
MASK = (np.arange(8) < np.array([[8], [7], [2], [1]])).astype(np.float32)
BATCH = (IDS[:, :-1], IDS[:, 1:], MASK)


def new_model(dropout=0.0, dtype=None):
    keras.utils.set_random_seed(0)
    config = gpt_keras.Config(vocab_size=20, context=8, width=16, layers=1, heads=2, dropout=dropout)
    return gpt_keras.Transformer(config, dtype=dtype)


def new_stepper(model, **settings):
    return Stepper(model, Settings(**settings), tf.distribute.get_strategy())


@pytest.mark.parametrize(
    "settings", [{"optimizer": "adamw"}, {"optimizer": "sgd", "batch_size": 2, "accumulate": 2}], ids=str
)
def test_equals_keras_on_the_unpadded_rows(settings):
    model, reference = new_model(), new_model()
    stepper = new_stepper(model, clip_norm=0.1, weight_decay=0.5, **settings)
    variables = reference.trainable_variables
    if settings["optimizer"] == "adamw":
        optimizer = keras.optimizers.AdamW(0.01, weight_decay=0.5, epsilon=1e-5, global_clipnorm=0.1)
        optimizer.exclude_from_weight_decay([variable for variable in variables if variable.ndim == 1])
    else:
        optimizer = keras.optimizers.SGD(0.01, momentum=0.9, global_clipnorm=0.1)
    rows = [ids[None, : int(length) + 1] for ids, length in zip(IDS, MASK.sum(1), strict=True)]
    for step in range(2):
        with tf.GradientTape() as tape:
            losses = [
                tf.nn.sparse_softmax_cross_entropy_with_logits(r[:, 1:], reference(r[:, :-1])) for r in rows
            ]
            loss = tf.reduce_mean(tf.concat(losses, axis=1))
        optimizer.apply(list(map(tf.convert_to_tensor, tape.gradient(loss, variables))), variables)
        assert stepper(BATCH, step, 0.01) == pytest.approx(float(loss), rel=1e-5)
    # Logits and not weights: the keys' bias has no effect, so its gradient is noise that Adam magnifies.
    np.testing.assert_allclose(model(IDS[:, :-1]), reference(IDS[:, :-1]), atol=1e-5)


def test_dropout_follows_the_step_and_a_bad_loss_changes_no_weight():
    model = new_model(dropout=0.5)
    stepper = new_stepper(model, optimizer="sgd")
    first, again, second = (stepper(BATCH, step, rate=0.0) for step in (0, 0, 1))
    assert first == again != second
    before = model.get_weights()
    with pytest.raises(FloatingPointError, match="step 3"):
        stepper((*BATCH[:2], MASK * np.nan), 2, rate=0.1)
    np.testing.assert_equal(model.get_weights(), before)


@pytest.mark.xla  # Only XLA takes a product of 16-bit numbers in float32.
@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_even_from_a_loss_scale_that_overflows(precision, monkeypatch):
    monkeypatch.setattr("training.run.step._FIRST_LOSS_SCALE", 2.0**24)
    model = new_model(dtype=precision)
    stepper = new_stepper(model, precision=precision)
    losses = [stepper(BATCH, step, 0.01) for step in range(40)]
    assert (losses[1] == losses[0]) == (precision == "mixed_float16")
    assert losses[-1] < losses[0] / 2
    assert {variable.dtype for variable in model.trainable_variables} == {"float32"}


@pytest.mark.xla
def test_an_id_past_the_vocabulary_never_gives_a_finite_loss():
    model = new_model()
    loss = tf.function(Passes(model).summed_loss)
    inputs, targets, mask = BATCH
    assert np.isfinite(loss(inputs, targets, mask))
    past = np.zeros_like(inputs)
    past[0, 3] = 20
    assert np.isnan(loss(inputs, targets + past, mask))
    assert np.isnan(tf.function(model.embedding, jit_compile=True)(inputs + past)[0, 3]).all()
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"is not in \[0, 20\)"):
        loss(inputs + past, targets, mask)
