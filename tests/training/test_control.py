"""Learned controls, from training to generating."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Control, Topic, generate, generate_samples
from decoding.engine import reading
from decoding.engine.row_settings import RowSettings, stack_rows
from decoding.engine.view import Pass, View
from decoding.settings import Settings
from decoding.steering.goal import bind
from gpt_keras.adapters import ValueShift
from training.control import main, train_control
from training.fitting import examples, shift

WORDS = ["army", "war", "soldier", "moon", "star", "planet"]
FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(scope="module")
def control(tiny_model_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("control")
    (folder / "examples.txt").write_text("The army war soldier moon star planet\n" * 40)
    flags = ["--data", folder / "examples.txt", "--model", tiny_model_path, "--out", folder / "c.keras"]
    main(list(map(str, flags)))
    return folder / "c.keras"


def draw(model, steer, **options):
    options = {"num_samples": 64, "length": 24, "seed": 0} | options
    return [sample.text for sample in generate_samples(model, "The", steer=steer, **options)]


def bag_words(texts):
    return sum(text.count(f" {word}") for text in texts for word in WORDS)


def test_weight_and_strength_order_the_effect_without_recompiling(tiny_model, control, programs_of):
    away = draw(tiny_model, Control(control, -2))
    programs = programs_of(tiny_model)
    none, much = (draw(tiny_model, Control(control), strength=strength) for strength in (0, 2))
    assert programs_of(tiny_model) == programs
    assert bag_words(away) < bag_words(none) < bag_words(much)
    assert none == draw(tiny_model, ()) == draw(tiny_model, [Control(control), Control(control, -1)])


def first_step(model, goal, prompt):
    """What a control does before any pass: its offsets on the logits, and its logits where all were 0."""
    job = bind(model, goal, Settings())
    (method,), inputs = job.plan.methods, stack_rows([job.inputs])
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(prompt)]
    state = reading.read_texts(model, job.plan, inputs, [ids], [0], 64)
    view = View.of(model, state.text, stack_rows([RowSettings.of(job.settings)]), tf.constant([True]))
    flat = replace(view, clean=Pass(None, tf.zeros(view.used.shape), None))
    offsets, outcome = (
        method.adjust(inputs[0], view).logit_offsets,
        method.steer(inputs[0], state.methods[0], flat),
    )
    return view.used.numpy()[0], offsets.numpy()[0], outcome.logits.numpy()[0]


def test_used_tokens_give_back_their_gain_and_regain_a_loss_unless_steering_away(tiny_model, control):
    gains, prompt = ValueShift.read(control).gains.numpy(), "The army saw a potato in the village, said she"
    used, toward, _ = first_step(tiny_model, Control(control), prompt)
    assert gains[used].min() < 0 < gains[used].max() and not toward[~used].any()
    scales = -toward[used] / gains[used]
    assert scales.min() > 0 and scales.max() == pytest.approx(scales.min(), rel=1e-4)
    _, away, _ = first_step(tiny_model, Control(control, -1), prompt)
    np.testing.assert_allclose(away[used], scales * np.minimum(gains[used], 0), atol=1e-6)


def test_a_control_raises_the_prompts_kin_but_not_its_own_tokens(tiny_model, control):
    rows, (potato,) = tiny_model.output_matrix.numpy(), tiny_model.tokenizer.encode(" potato")
    used, _, raised = first_step(tiny_model, Control(control), " potato")
    likeness = rows @ rows[potato]
    assert raised.any() and not raised[used].any() and likeness[raised > 0].min() > np.median(likeness)
    assert not first_step(tiny_model, Control(control, -1), " potato")[2].any()


@pytest.mark.xla
def test_a_control_learns_from_an_attribute_and_leaves_the_weights_alone(tiny_model, tmp_path):
    before = tiny_model.get_weights()
    train_control(tiny_model, tmp_path / "c.keras", steer=[Topic(WORDS)])
    assert all(map(np.array_equal, before, tiny_model.get_weights()))
    steered = draw(tiny_model, Control(tmp_path / "c.keras"), strength=2, num_samples=128)
    assert bag_words(steered) > 1.2 * bag_words(draw(tiny_model, (), num_samples=128))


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
    both = draw(tiny_model, [Control(control, 2), Topic(WORDS[:2])])
    assert bag_words(both) > bag_words(draw(tiny_model, Topic(WORDS[:2])))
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
