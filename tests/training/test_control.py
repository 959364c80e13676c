"""Learned controls, from training to generating."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Control, Topic, generate, generate_samples
from gpt_keras.adapters import ValueShift
from gpt_keras.arrays import softmax
from tests.decoding.pushes import logits_along, pushes_along, token_of
from training.control import main, train_control
from training.fitting import examples, shift

WORDS = ["army", "war", "soldier", "moon", "star", "planet"]
NEUTRAL = " day in the village, and then a night. She said that he is good, not bad"
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(scope="module")
def control(tiny_model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    (folder / "examples.txt").write_text("The army war soldier moon star planet\n" * 40)
    flags = ["--data", folder / "examples.txt", "--model", tiny_model_path, "--out", folder / "c.keras"]
    main(list(map(str, flags)))
    return folder / "c.keras"


def draw(model, steer, **options):
    options = {"num_samples": 12, "length": 16, "seed": 0} | options
    return [sample.text for sample in generate_samples(model, "The", steer=steer, **options)]


def bag_words(texts, words=WORDS):
    return sum(text.count(f" {word}") for text in texts for word in words)


def chance_of_the_bag(model, steer):
    """The mean chance that one of its words comes next, along a text that has none."""
    logits_TV, _ = logits_along(model, steer, "The", model.tokenizer.encode(NEUTRAL))
    return softmax(logits_TV)[:, [token_of(model, word) for word in WORDS]].sum(1).mean()


def test_weight_and_strength_order_the_effect_without_recompiling(tiny_model, control, programs_of):
    away = draw(tiny_model, Control(control, -2))
    programs = programs_of(tiny_model)
    none, much = (draw(tiny_model, Control(control), strength=strength) for strength in (0, 2))
    assert programs_of(tiny_model) == programs
    assert bag_words(away) < bag_words(none) < bag_words(much)
    assert none == draw(tiny_model, ())


def test_a_control_raises_no_token_that_the_text_has(tiny_model, control):
    def pushes(prompt):
        pushes_TV = pushes_along(tiny_model, Control(control), prompt, NEUTRAL)
        return pushes_TV[:, [token_of(tiny_model, word) for word in WORDS]]

    assert pushes(f"The {' '.join(WORDS)}").max() < 1e-4 and pushes("The potato").max() > 0.5


def test_log_probs_are_the_unsteered_models_and_pushes_are_the_controls(tiny_model, control):
    (sample,) = generate_samples(tiny_model, "The", steer=Control(control), length=24, seed=0)
    ids_1T = np.array([[*tiny_model.tokenizer.encode_with_start("The"), *sample.token_ids]])
    losses_1T = tf.nn.sparse_softmax_cross_entropy_with_logits(ids_1T[:, 1:], tiny_model(ids_1T[:, :-1]))
    np.testing.assert_allclose(sample.log_probs, -losses_1T[0, -24:], atol=1e-3)
    assert np.mean(sample.pushes) > 0.1


@pytest.mark.xla
def test_a_control_learns_from_an_attribute_and_leaves_the_weights_alone(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "COUNT", 16)
    before = tiny_model.get_weights()
    train_control(tiny_model, tmp_path / "c.keras", steer=[Topic(WORDS)])
    assert all(map(np.array_equal, before, tiny_model.get_weights()))
    learned, plain = (
        chance_of_the_bag(tiny_model, steer) for steer in (Control(tmp_path / "c.keras", 2), ())
    )
    assert learned > 1.2 * plain


def test_calibration_does_not_depend_on_the_size_that_training_found(tiny_model, control):
    shifts, plain = ValueShift.read(control).shifts.numpy(), examples.written(tiny_model, (), 12, 1, False)
    for scale in (0.3, 3):
        np.testing.assert_allclose(shift.calibrate(tiny_model, scale * shifts, plain)[0], shifts, rtol=0.05)


def test_a_shift_equals_moving_every_value_in_the_memory(tiny_model):
    shift_D = np.random.default_rng(0).normal(size=32).astype("float32")
    ids, moved = np.arange(9)[None], tiny_model.with_tokens([" unused"])
    for block in moved.blocks:
        block.attn.c_attn.bias.assign_add(np.concatenate([np.zeros(64, "float32"), shift_D]))
    ours = tiny_model.forward(ids, value_shifts=[shift_D, shift_D])[0]
    np.testing.assert_allclose(ours, moved.forward(ids)[0], atol=1e-4)


def test_a_control_combines_with_pplm_and_best_of(tiny_model, tiny_model_path, control, capsys):
    goals = [Control(control, 2), Topic(WORDS[:2])]
    both, bag_alone = draw(tiny_model, goals), draw(tiny_model, goals[1])
    assert bag_words(both, WORDS[2:]) > bag_words(bag_alone, WORDS[2:])
    together_TV, *apart = (pushes_along(tiny_model, steer, "The", NEUTRAL) for steer in (goals, *goals))
    np.testing.assert_allclose(together_TV, sum(apart), atol=0.02)
    flags = f"--model {tiny_model_path} --control {control}:0.5 --best_of 3 --length 9 --json"
    generate.main(flags.split())
    assert '"fluency"' in capsys.readouterr().out


def test_another_base_is_refused_with_both_names_and_a_descendant_noticed(
    tiny_model, tiny_model_path, control
):
    with pytest.raises(ValueError, match=f"made for gpt2 .* not for {tiny_model.origin.name}"):
        draw(tiny_model, Control("Negative"))
    tuned = gpt_keras.load(tiny_model_path)
    tuned.set_weights([weight * 1.001 for weight in tuned.get_weights()])
    with pytest.warns(UserWarning, match="tuned"):
        assert draw(tuned, Control(control), num_samples=1)


def test_format_version_1_still_opens():
    stored = ValueShift.read(FIXTURES / "control-v1.keras")
    np.testing.assert_array_equal(stored.shifts, np.arange(6).reshape(2, 3))
    np.testing.assert_array_equal(stored.gains, [0.5, -1])
    assert stored.origin.name == "fixture"


def test_a_damaged_or_foreign_control_gives_one_line(refusal, control, tiny_head_path, tmp_path):
    (tmp_path / "cut.keras").write_bytes(control.read_bytes()[:999])
    assert "cut.keras" in refusal(generate.main, "--control", tmp_path / "cut.keras")
    assert "not a gpt-keras control" in refusal(generate.main, "--control", tiny_head_path)
    assert "negative, positive, space" in refusal(generate.main, "--control", "happy")


def test_bad_input_is_refused_before_training(refusal, control, tmp_path):
    out, short = tmp_path / "c.keras", tmp_path / "short.txt"
    short.write_text("Three words only.")
    assert "either" in refusal(main, "--out", out)
    assert "3 words" in refusal(main, "--out", out, "--data", short)
    assert "steps" in refusal(main, "--out", out, "-B", "space", "--steps", 0)
    shutil.copy(control, out)
    assert "exists" in refusal(main, "--out", out, "-B", "space")
    assert out.read_bytes() == control.read_bytes()
