"""Rows with settings of their own, events, batch shapes, kept programs and the memory estimate."""

import gc
import weakref
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Classifier, Control, Topic, generate_samples, generate_text, stream_text
from decoding.engine import capacity, host_loop, programs
from decoding.engine.draft import Draft
from decoding.engine.method import Method, Outcome
from decoding.engine.row import Row
from decoding.guarantees.healing import open_prompt
from decoding.settings import Settings
from decoding.steering.goal import Binding, Goal, bind
from gpt_keras.adapters import Head, ValueShift

WAR, SKY = Topic(["army", "war"]), Topic(["moon", "star"], weight=2)


def write_together(model, requests):
    rows = []
    for prompt, steer, options in requests:
        job = bind(model, steer, Settings(**options))
        rows.append(Row(job, Draft(model.tokenizer, job.settings, open_prompt(model.tokenizer, prompt))))
    return list(host_loop.write(model, rows, len(rows), pause=1))


@pytest.mark.parametrize(
    "knobs",
    [
        [{"strength": 0.2}, {"strength": 3, "grad_length": 9}, {}, {"strength": 2}],
        [{"stepsize": 0.5}, {"num_iterations": 1, "gm_scale": 0.5}, {"window_length": 2}, {"stepsize": 0}],
    ],
)
def test_rows_with_different_settings_give_what_each_gives_alone(tiny_model, knobs):
    decoders = [
        {"temperature": 0.5, "length": 70},
        {"greedy": True, "no_repeat_ngram": 2, "length": 20},
        {"top_k": 7, "temperature": 2, "ban": ["war", "army", "the"], "length": 30},
        {"min_p": 0.1, "repetition_penalty": 1.5, "stop": "e", "length": 30},
    ]
    prompts, goals = ["The war", "", "It was", "A soldier saw the moon"], [WAR, SKY, WAR, SKY]
    options = [
        decoder | own | {"seed": n} for n, (decoder, own) in enumerate(zip(decoders, knobs, strict=True))
    ]
    requests = list(zip(prompts, goals, options, strict=True))
    events = write_together(tiny_model, requests)
    for number, (prompt, steer, own) in enumerate(requests):
        (alone,) = generate_samples(tiny_model, prompt, steer=steer, **own)
        *tokens, last = (event for event in events if event.row == number)
        assert [event.token for event in tokens] == alone.token_ids
        assert "".join(event.text for event in (*tokens, last)) == alone.text
        assert (last.token, last.finish_reason) == (None, alone.finish_reason)
        np.testing.assert_allclose([event.push for event in tokens], alone.pushes, atol=1e-2)


def test_rows_under_a_control_have_their_own_strength(tiny_model, tmp_path):
    control = ValueShift.for_model(tiny_model, depth=2, width=32, tokens=tiny_model.config.vocab_size)
    control.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in control.weights])
    control.write(tmp_path / "c.keras")
    requests = [
        ("The", Control(tmp_path / "c.keras"), {"strength": s, "seed": 0, "length": 9}) for s in (0, 2)
    ]
    events = write_together(tiny_model, requests)
    texts = ["".join(event.text for event in events if event.row == row) for row in (0, 1)]
    assert texts == [generate_text(tiny_model, p, steer=steer, **own) for p, steer, own in requests]
    assert texts[0] != texts[1]


def test_a_new_method_needs_nothing_but_its_own_two_classes(tiny_model):
    @dataclass(frozen=True)
    class Boost(Method):
        def steer(self, inputs, state, view):
            return Outcome(view.clean.logits + view.strength[:, None] * inputs)

    class Favourite(Goal):
        @staticmethod
        def _bind_all(model, goals, settings):
            return [Binding(Boost(), tf.one_hot(7, model.config.vocab_size))]

    (sample,) = generate_samples(tiny_model, steer=Favourite(), strength=50, length=5)
    assert sample.token_ids == [7] * 5 and min(sample.pushes) > 0


@pytest.mark.parametrize("options", [{"length": 12}, {"length": 30, "stop": "e"}, {"length": 62}])
def test_a_head_ranks_on_the_whole_text(tiny_model, tiny_head_path, options):
    steer = Classifier(tiny_head_path, "positive")
    (best,) = generate_samples(tiny_model, "The", steer=steer, strength=0, best_of=2, seed=1, **options)
    ids = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The"), *best.token_ids]
    negative, positive = Head.read(tiny_head_path)(np.mean(tiny_model.hidden_states([ids]), 1))[0].numpy()
    assert best.scores["attribute"] == pytest.approx(positive - negative, abs=1e-3)


def test_a_ranked_stream_writes_nothing_until_it_is_read(tiny_model, monkeypatch):
    monkeypatch.setattr(host_loop, "write", lambda *_: pytest.fail("it wrote"))
    pieces = stream_text(tiny_model, "The", best_of=2)
    with pytest.raises(pytest.fail.Exception):
        next(pieces)


def test_the_padding_of_a_vocabulary_is_never_drawn(tiny_tokenizer):
    size = tiny_tokenizer.vocab_size
    config = gpt_keras.Config(vocab_size=4 * size, context=64, width=8, layers=1, heads=1)
    model = gpt_keras.Transformer(config, tiny_tokenizer)
    for options in ({"top_p": 1}, {"beams": 2}):
        assert max(next(generate_samples(model, "The", length=20, min_length=20, **options)).token_ids) < size


def test_numbers_of_rows_share_a_few_shapes():
    assert {capacity.batch_rows(total, 16) for total in range(1, 500)} == {1, 2, 4, 8, 10, 16}
    assert capacity.batch_rows(20, 16) == 10 and capacity.batch_rows(7, 7) == 7


def test_the_program_used_longest_ago_is_freed(make_model, monkeypatch):
    def double(model, x):
        return 2 * x

    model = make_model(layers=1)
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 2)
    kept = []
    for size in (1, 2, 1, 3):
        programs.compiled(double, model)(tf.ones(size))
        kept.append(weakref.ref(next(reversed(programs._programs[model].values()))))
    gc.collect()
    assert [program() is not None for program in kept] == [True, False, True, True]


def test_a_program_that_is_let_go_takes_its_graph_and_the_weights_with_it(make_model):
    model = make_model(layers=1)
    generate_text(model, "The", steer=WAR, length=2)
    program = next(reversed(programs._programs[model].values()))
    (function,) = program._list_all_concrete_functions()
    graph, weights = weakref.ref(function.graph), weakref.ref(model.embedding.tokens.value.handle)
    del program, function, model
    for _ in range(3):  # Each round finds what the finalisers of the last let go.
        gc.collect()
    assert graph() is None and weights() is None


def test_a_batch_is_lowered_to_fit_in_memory_and_a_row_that_cannot_is_refused(tiny_model, monkeypatch):
    def with_room_for(rows):
        row = capacity.row_bytes(tiny_model, bind(tiny_model, (), Settings()).plan, 64)
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=rows * row))
        return generate_samples(tiny_model, "The", num_samples=16, length=8, seed=0)

    roomy, sizes, write = [sample.text for sample in with_room_for(1000)], [], host_loop.write
    monkeypatch.setattr(host_loop, "write", lambda *args: sizes.append(args[2]) or write(*args))
    assert [sample.text for sample in with_room_for(8)] == roomy and sizes == [4] * 4
    with pytest.raises(ValueError, match="GB of memory"):
        with_room_for(0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"length": None}, "length must be a whole number"),
        ({"stop": [1]}, "stop must be a string or a list of strings"),
        ({"stop": None}, "stop must be"),
        ({"greedy": "false"}, "greedy must be True or False"),
        ({"top_p": "0.9"}, r"top_p must be in \(0, 1\], got '0.9'"),
        ({"temprature": 1}, "unknown option 'temprature'; did you mean temperature"),
        ({"max_new_tokens": 1}, "did you mean length"),
        ({"ban": [None]}, "ban must be"),
    ],
)
def test_a_bad_option_is_named(tiny_model, options, message):
    with pytest.raises(ValueError, match=message):
        generate_text(tiny_model, **options)
