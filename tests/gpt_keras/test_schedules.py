import keras
import numpy as np
import pytest

from gpt_keras.schedules import STLR


def test_follows_the_papers_equation():
    schedule = STLR(0.032, steps=100)
    rates = [float(schedule(step)) for step in (0, 5, 10, 55, 100)]
    assert rates == pytest.approx([0.001, 0.0165, 0.032, 0.0165, 0.001])


@pytest.mark.parametrize("steps", [1, 2, 5, 19, 101])
@pytest.mark.parametrize("cut_frac", [0.01, 0.1, 0.9])
def test_stays_between_its_floor_and_its_peak(steps, cut_frac):
    rates = np.asarray(STLR(1.0, steps, cut_frac, ratio=10)(np.arange(steps + 5)))
    assert [rates.min(), rates.max(), rates[-1]] == pytest.approx([0.1, 1.0, 0.1])


@pytest.mark.parametrize(
    ("name", "value"), [("max_rate", 0), ("max_rate", np.nan), ("steps", 0), ("cut_frac", 1), ("ratio", 0.5)]
)
def test_refuses_bad_values(name, value):
    with pytest.raises(ValueError, match=name):
        STLR(**{"max_rate": 1.0, "steps": 10, name: value})


def test_drives_fit_and_comes_back_from_a_saved_model(tmp_path):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(STLR(0.5, steps=8, cut_frac=0.5, ratio=4)), "mse")
    model.fit(np.ones((4, 1)), np.ones((4, 1)), batch_size=1, verbose=0)
    model.save(tmp_path / "model.keras")
    optimizer = keras.saving.load_model(tmp_path / "model.keras").optimizer
    assert float(optimizer.learning_rate) == pytest.approx(0.5)
