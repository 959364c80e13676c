"""The published algorithm."""

import json

import numpy as np
import pytest
import tensorflow as tf

from decoding import Classifier, Topic, generate_samples
from decoding.engine.job import Job
from decoding.settings import Settings
from decoding.steering import pplm
from decoding.steering.losses import Text
from gpt_keras import Memory

WORDS, PROMPT = ["army", "war", "moon"], "It was a wonderful day"


def plain_pplm(
    model, length, *, stepsize, num_iterations, gamma, kl_scale, gm_scale, window_length, temperature
):
    """Eager, one row, a growing memory, and the whole text run again for p: the paper's equations."""
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(PROMPT)]
    bag = [model.tokenizer.encode(f" {word}")[0] for word in WORDS]
    h, norms, pushes = tf.stack(model.forward(np.array([ids[:-1]]))[1][:2]), 0.0, []  # [2, L, 1, H, S, K]

    def run(h):
        memory = Memory(tuple(tf.unstack(h[0])), tuple(tf.unstack(h[1])), tf.constant([h.shape[4]]))
        hidden, new = model.forward(np.array([ids[-1:]]), memory)
        return model.logits(hidden)[0, 0], tf.stack(new[:2])

    for _ in range(length):
        p, delta = tf.nn.softmax(model(np.array([ids]))[0, -1]), tf.zeros_like(h)
        for _ in range(num_iterations):
            with tf.GradientTape() as tape:
                tape.watch(delta)
                q = tf.nn.softmax(run(h + delta)[0])
                loss = -tf.math.log(tf.reduce_sum(tf.gather(q, bag))) + kl_scale * tf.reduce_sum(
                    q * tf.math.log(q / p)
                )
            g = tape.gradient(loss, delta) * (np.arange(h.shape[4]) < window_length)[:, None]
            norms = tf.maximum(norms, tf.sqrt(tf.reduce_sum(g**2, [0, 2, 3, 4, 5], keepdims=True)))
            delta -= stepsize * g / norms**gamma
        logits, new = run(h + delta)
        fused = tf.nn.softmax(logits / temperature) ** gm_scale * p ** (1 - gm_scale)
        ids.append(int(np.argmax(fused)))
        pushes.append(float(np.log(np.max(fused) / np.sum(fused) / p[ids[-1]])))
        h = tf.concat([h + delta, new], 4)
    return ids[-length:], pushes


def sample(model, steer=None, **options):
    return next(generate_samples(model, PROMPT, steer=Topic(WORDS) if steer is None else steer, **options))


@pytest.mark.parametrize("temperature", [1.0, 3.0])
@pytest.mark.xla
def test_the_compiled_step_equals_the_equations(tiny_model, temperature):
    knobs = {
        "stepsize": 0.4,
        "num_iterations": 2,
        "gamma": 1.5,
        "kl_scale": 0.3,
        "gm_scale": 0.8,
        "window_length": 4,
    }
    tokens, pushes = plain_pplm(tiny_model, 6, temperature=temperature, **knobs)
    found = sample(tiny_model, length=6, top_k=1, temperature=temperature, **knobs)
    assert found.token_ids == tokens != sample(tiny_model, (), length=6, greedy=True).token_ids
    if temperature == 1:
        np.testing.assert_allclose(found.pushes, pushes, atol=1e-3)


def objective_of(model, steer, prompt=PROMPT, **options):
    """The published loss at the first token, as a function of the memory; and the clean memory."""
    published = Job(model, steer, Settings(**options)).published
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(prompt)]
    hidden, whole = model.forward(np.array([ids]))
    text = Text(tf.constant([ids]), tf.constant([len(ids) - 1]), tf.reduce_sum(hidden[:, :-1], 1))
    # A look-ahead needs a spare slot.
    spare = tf.nest.map_structure(lambda x: tf.pad(x, [[0, 0], [0, 0], [0, 1], [0, 0]]), whole.tensors)
    clean = pplm.Clean(text, Memory(*spare, whole.lengths), model.logits(hidden[:, -1]))
    return lambda memory: pplm.objective(model, published, clean, memory)[0], model.forward(
        np.array([ids[:-1]])
    )[1]


@pytest.mark.parametrize("model", ["tiny_model", "tiny_llama"])
def test_the_gradient_passes_a_finite_difference_check(model, request):
    objective, memory = objective_of(request.getfixturevalue(model), Topic([*WORDS, "day off"]), kl_scale=0.5)
    random = np.random.default_rng(0)
    direction = tf.nest.map_structure(
        lambda x: 3 * random.standard_normal(x.shape, np.float32), memory.tensors
    )

    def loss(at):
        moved = tf.nest.map_structure(lambda x, d: x + at * d, memory.tensors, direction)
        return objective(Memory(*moved, memory.lengths))

    at = tf.constant(0.2)
    with tf.GradientTape() as tape:
        tape.watch(at)
        value = loss(at)
    slope = float(tape.gradient(value, at))
    assert abs(slope) > 0.05 and slope == pytest.approx(float(loss(0.205) - loss(0.195)) / 0.01, rel=0.02)


def test_no_step_is_unsteered_and_steps_change_no_weight_and_recompile_nothing(tiny_model, programs_of):
    weights, plain = tiny_model.get_weights(), sample(tiny_model, (), seed=1, top_k=10).token_ids
    assert sample(tiny_model, seed=1, stepsize=0).token_ids == plain
    programs = programs_of(tiny_model)
    assert sample(tiny_model, seed=1, stepsize=0.5, grad_length=0).token_ids == plain
    assert (
        sample(tiny_model, Topic(["star"]), seed=1, stepsize=0.5, num_iterations=5, decay=True).token_ids
        != plain
    )
    assert programs_of(tiny_model) == programs
    assert all(map(np.array_equal, weights, tiny_model.get_weights()))


@pytest.mark.parametrize(
    ("options", "mask"),
    [
        ({"window_length": 0}, [1, 1, 1, 1, 1]),
        ({"window_length": 2}, [1, 1, 0, 0, 0]),
        ({"window_length": 2, "decay": True}, [0.5, 1, 0, 0, 0]),
        ({"window_length": 2, "decay": True, "window": "newest"}, [0, 0, 0, 0.5, 1]),
        ({"window_length": 5, "decay": True}, [1, 1, 1, 1, 1]),
    ],
)
def test_windows(options, mask):
    found = pplm.window(tf.constant([5]), 8, pplm.Knobs.of(Settings(**options)))
    assert found[0, :5].numpy().tolist() == mask


@pytest.mark.xla
def test_a_look_ahead_may_pass_the_end_of_the_context(tiny_model, tiny_head_path):
    found = sample(
        tiny_model, Classifier(tiny_head_path, 1), stepsize=0.5, horizon_length=2, length=70, seed=0
    )
    assert len(found.token_ids) == 70 and np.abs(found.pushes).max() > 0.01


@pytest.mark.real
@pytest.mark.parametrize(("number", "length"), [(0, 2), (1, 16), (2, 16), (4, 6)])
def test_the_authors_tokens_and_losses(gpt2, shared, make_head, number, length):
    """The slow cases are cut short. test_as_shipped.py has all of case 0, and 4 covers the code of 3."""
    case = json.loads((shared / "pplm_greedy.json").read_text())[number]
    steer = [Topic(case["bag"])] if "bag" in case else []
    steer += [Classifier(make_head(gpt2, case["head_words"]), 1)] if "head_words" in case else []
    (found,) = generate_samples(
        gpt2, case["prompt"], steer=steer, greedy=True, length=length, **case["settings"]
    )
    assert found.token_ids == case["token_ids"][:length] and case["text"].startswith(found.text)
    objective, memory = objective_of(gpt2, steer, case["prompt"], **case["settings"] | {"kl_scale": 0.01})
    assert float(objective(memory)) == pytest.approx(case["losses"][0][0], abs=1e-3)
