"""The edits rest on the layout of TensorFlow's own file. If these fail, TensorFlow has changed it."""

import gc

import pytest
import tensorflow as tf

from gpt_keras.backends import saved_model_edits

CHANGED = "TensorFlow's SavedModel has changed: mend gpt_keras/backends/saved_model_edits.py"
NEEDLESS = "TensorFlow needs this edit no more: delete it from gpt_keras/backends/saved_model_edits.py"


@pytest.fixture
def folder(tmp_path):
    module, one = tf.Module(), tf.constant(1.0)
    module.weights = [tf.Variable(2.0)]
    same = tf.custom_gradient(lambda x: (x, lambda upstream: upstream))
    module.line = tf.function(
        lambda x, bias=one: {"y": same(x) * module.weights[0] + bias},
        [tf.TensorSpec([])] * 2,
        autograph=False,
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(tmp_path), {"serving_default": module.line}, options)
    return tmp_path


def edit(folder):
    try:
        saved_model_edits.edit(folder, {"serving_default": "line"})
    except Exception as error:
        raise AssertionError(CHANGED) from error


def test_a_signature_keeps_its_defaults_and_its_weights(folder):
    def runs_without_a_bias():
        signature = tf.saved_model.load(folder).signatures["serving_default"]
        gc.collect()
        try:
            return signature(x=tf.constant(3.0))["y"] == 7
        except (TypeError, tf.errors.OpError):
            return False

    assert not runs_without_a_bias(), NEEDLESS
    edit(folder)
    assert runs_without_a_bias(), CHANGED


def test_loading_warns_of_no_custom_gradient(folder, caplog):
    def warns():
        caplog.clear()
        tf.saved_model.load(folder)
        return "custom gradients" in caplog.text

    assert warns(), NEEDLESS
    edit(folder)
    assert not warns(), CHANGED
