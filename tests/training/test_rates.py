import pytest

from gpt_keras import Config
from training.run.rates import learning_rate, suited_peak
from training.run.run_settings import Settings


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", {0: 1, 99: 1}),
        ("stlr", {0: 0.25, 20: 1, 40: 0.8125, 100: 0.25}),
        ("cosine", {0: 0.25, 20: 1, 40: 0.890165, 60: 0.625, 100: 0.25}),
        ("decay", {0: 1, 9: 1, 10: 0.292893, 19: 0.292893, 20: 0.123791}),
    ],
)
def test_rates(schedule, expected):
    settings = Settings(schedule=schedule, lr=1, cut_frac=0.2, ratio=4, validate_every=10)
    assert {step: learning_rate(settings, step, 100) for step in expected} == pytest.approx(
        expected, rel=1e-5
    )


def test_the_default_length_is_capped_by_steps_and_by_epochs():
    assert Settings().total_steps(rows=10**9) == 50
    assert Settings().total_steps(rows=8) == 6
    assert Settings(epochs=2, accumulate=2).total_steps(rows=1000) == 250


def test_only_lora_on_a_llamas_books_has_a_gentler_default():
    llama, settings = Config(rotary_base=100.0), Settings(lora=8)
    assert suited_peak(settings, llama, is_new_task=False) == 3e-4
    assert suited_peak(settings, llama, is_new_task=True) == 1e-3
    assert suited_peak(settings, Config(), is_new_task=False) == 1e-3
    assert suited_peak(Settings(), llama, is_new_task=False) == 1e-4
    assert suited_peak(Settings(lora=8, lr=0.5), llama, is_new_task=False) == 0.5
