"""The products with few rows, and the tricks that make them fast."""

import functools
import re

import numpy as np
import pytest
import tensorflow as tf

from gpt_keras.backends import xla

X_RI, WEIGHT_OI = tf.random.stateless_normal([3, 70], [0, 1]), tf.random.stateless_normal([50, 70], [0, 2])

pytestmark = pytest.mark.xla


def test_the_compiled_product_and_its_gradients_equal_matmul():
    def with_gradients(product, x, weight):
        with tf.GradientTape() as tape:
            tape.watch([x, weight])
            y = tf.sin(product(x, weight))
        return [y, *tape.gradient(y, [x, weight])]

    ours = functools.partial(with_gradients, xla.project_few)
    found = tf.function(ours, jit_compile=True, autograph=False)(X_RI, WEIGHT_OI)
    expected = with_gradients(lambda x, weight: tf.matmul(x, weight, transpose_b=True), X_RI, WEIGHT_OI)
    for compiled, plain in zip(found, expected, strict=True):
        np.testing.assert_allclose(compiled, plain, atol=1e-3)


def test_the_barrier_keeps_the_weights_on_the_left_of_the_compiled_product(monkeypatch):
    def shape_of_product():
        program = tf.function(lambda x, weight: xla.EXACT.project(x, weight), jit_compile=True)
        code = program.experimental_get_compiler_ir(X_RI, WEIGHT_OI)(stage="optimized_hlo")
        return re.findall(r"f32\[(\d+,\d+)\]\S* dot\(", code)

    assert shape_of_product() == ["50,3"]
    monkeypatch.setattr(xla, "barrier", lambda x: x)
    assert shape_of_product() == ["3,50"]
