"""Rows with settings of their own, take-backs, errors, batch sizes, kept programs and the memory estimate."""

import gc
import traceback
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import About, Classifier, Control, Scorer, Topic, generate_samples, generate_text, stream_text
from decoding.engine import capacity
from decoding.engine.batch import Batch
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.search.choose import search_for
from decoding.settings import Settings
from gpt_keras.adapters import Head, ValueShift
from gpt_keras.backends import pages, passes

WAR, SKY = Topic(["army", "war"]), Topic(["moon", "star"], weight=2)


def new_batch(model):
    return Batch(pages.PagePool(model.config), passes.Passes(model), cached_tokens=64)


def new_row(model, prompt, steer=(), **options):
    job = Job(model, steer, Settings(**{"seed": 0} | options))
    return Row(job, open_all(job, [prompt])[0])


def new_search(batch, model, prompt, steer, options, number=0):
    job = Job(model, steer, Settings(**options))
    return search_for(job)(batch, job, open_all(job, [prompt])[0], 0, number, job.rows_a_sample)


def take_turn(batch, tasks):
    while batch.read(tasks, 16):
        pass
    if rows := [task for task in tasks if isinstance(task, Row)]:
        batch.write(rows)


def write_together(model, requests):
    batch, events = new_batch(model), []
    searches = [new_search(batch, model, *request, number) for number, request in enumerate(requests)]
    while searches:
        tasks = [task for search in searches for task in search.tasks()]
        events += [event for search in searches for event in search.events()]
        searches = [search for search in searches if not search.is_finished]
        take_turn(batch, tasks)
    return events


@pytest.fixture
def turns(monkeypatch):
    """For each turn that writes: its rows, and the pages that are taken."""
    seen, write = [], Batch.write

    def counting(batch, rows):
        seen.append(SimpleNamespace(rows=len(rows), pages=batch.pool.size - len(batch.pool._free)))
        write(batch, rows)

    monkeypatch.setattr(Batch, "write", counting)
    return seen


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


@pytest.mark.parametrize("prompt", ["", "The war", " war" * 20])
def test_each_memory_holds_what_its_row_has_in_view_after_slides_and_take_backs(tiny_model, prompt):
    batch, row = new_batch(tiny_model), new_row(tiny_model, prompt, About("moon"), min_length=50)
    row.pauses = lambda _: False  # As under a search, which may go back to anywhere.
    while len(row.draft) < 30:
        take_turn(batch, [row])
    assert (len(row.in_view()) < len(row.ids)) == bool(prompt)  # Beside a description, 32 tokens fit.
    for keep in (28, 2):
        twin = row.fork(keep=keep)
        while len(twin.draft) < 30:
            take_turn(batch, [twin])
        assert twin.ids == row.ids and twin.in_view() == row.in_view()
        while batch.read([twin], 16):  # Its last token may have slid the window.
            pass
        for number, memory in enumerate(twin.memories):
            expected = tiny_model.hidden_states([twin.in_view(number)[:-1]])[0]
            np.testing.assert_allclose(batch.pool.hidden(memory), expected, atol=1e-3)


@pytest.mark.parametrize("words", [58, 61, 63])
def test_after_rules_take_tokens_back_across_a_slide_each_token_saw_its_window(tiny_model, words):
    prompt, options = " war" * words, {"require": ["good day", "Zoë"], "length": 22, "seed": 0}
    (sample,) = generate_samples(tiny_model, prompt, **options)
    window, expected = tiny_model.tokenizer.encode_with_start(prompt), []
    for token in sample.token_ids:
        window = window if len(window) <= 64 else [window[0], *window[-48:]]
        expected.append(tf.nn.log_softmax(tiny_model(np.array([window]))[0, -1])[token])
        window.append(token)
    np.testing.assert_allclose(sample.log_probs, expected, atol=1e-3)


class Mine(Exception):
    pass


def broken(*_):
    raise Mine


@pytest.mark.parametrize(
    "options",
    [
        {"logits_processor": broken},
        {"logits_processor": broken, "search": 3},
        {"logits_processor": broken, "beams": 2},
        {"steer": Scorer(broken)},
        {"steer": Scorer(broken, batched=True), "best_of": 2},
    ],
)
def test_an_error_in_a_users_function_keeps_its_type_and_traceback(tiny_model, options):
    with pytest.raises(Mine) as raised:
        generate_text(tiny_model, "The", length=3, **options)
    assert traceback.extract_tb(raised.tb)[-1].name == "broken"


def test_a_row_that_fails_harms_no_other_and_its_error_is_not_kept(tiny_model):
    batch, good = new_batch(tiny_model), new_row(tiny_model, "The", length=3)
    bad = new_search(batch, tiny_model, "A", (), {"logits_processor": broken, "search": 3, "seed": 0})
    take_turn(batch, bad.tasks())
    take_turn(batch, [*bad.tasks(), good])
    assert len(batch.errors) == 3
    with pytest.raises(Mine):
        bad.tasks()
    assert not batch.errors
    take_turn(batch, [new_row(tiny_model, "A", logits_processor=broken), good])  # Nobody asks for this one's.
    take_turn(batch, [good])
    assert not batch.errors and good.draft.text == generate_text(tiny_model, "The", length=3, seed=0)


def test_a_logits_processor_sees_the_ids_and_decides_the_token(tiny_model):
    def successor(ids, logits):
        return np.where(np.arange(len(logits)) == ids[-1] + 1, 0, -np.inf)

    (last,) = tiny_model.tokenizer.encode("A")
    (sample,) = generate_samples(tiny_model, "A", logits_processor=successor, length=3)
    assert sample.token_ids == [last + 1, last + 2, last + 3]


@pytest.mark.parametrize(
    ("result", "cause"),
    [(lambda x: None, "must give"), (lambda x: x * np.nan, "none NaN"), (lambda x: x - np.inf, "ruled out")],
)
def test_a_logits_processor_that_gives_no_logits_is_named(tiny_model, result, cause):
    with pytest.raises(ValueError, match=f"logits_processor .*{cause}"):
        generate_text(tiny_model, logits_processor=lambda _, logits: result(logits))


@pytest.mark.parametrize("options", [{}, {"best_of": 5}, {"search": 4}, {"beams": 4}])
def test_batch_size_is_kept_to_and_pages_do_not_grow_with_the_samples(tiny_model, turns, options):
    def most(prompts):
        turns.clear()
        list(generate_samples(tiny_model, [" war" * 40] * prompts, length=3, batch_size=3, seed=0, **options))
        return max(turn.rows for turn in turns), max(turn.pages for turn in turns)

    gc.disable()  # Pages must be free at once, and not when the collector comes by.
    try:
        assert most(6) == most(18) and most(6)[0] == 3
    finally:
        gc.enable()


@pytest.mark.parametrize("options", [{"length": 12}, {"length": 30, "stop": "e"}, {"length": 62}])
def test_a_head_ranks_on_the_whole_text(tiny_model, tiny_head_path, options):
    steer = Classifier(tiny_head_path, "positive")
    (best,) = generate_samples(tiny_model, "The", steer=steer, strength=0, best_of=2, seed=1, **options)
    ids = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The"), *best.token_ids]
    negative, positive = Head.read(tiny_head_path)(np.mean(tiny_model.hidden_states([ids]), 1))[0].numpy()
    assert best.scores["attribute"] == pytest.approx(positive - negative, abs=1e-3)


def test_a_ranked_stream_writes_nothing_until_it_is_read(tiny_model, monkeypatch):
    monkeypatch.setattr(Batch, "write", lambda *_: pytest.fail("it wrote"))
    pieces = stream_text(tiny_model, "The", best_of=2)
    with pytest.raises(pytest.fail.Exception):
        next(pieces)


def test_the_padding_of_a_vocabulary_is_never_drawn(tiny_tokenizer):
    size = tiny_tokenizer.vocab_size
    config = gpt_keras.Config(vocab_size=4 * size, context=64, width=8, layers=1, heads=1)
    model = gpt_keras.Transformer(config, tiny_tokenizer)
    for options in ({"top_p": 1}, {"beams": 2}):
        assert max(next(generate_samples(model, "The", length=20, min_length=20, **options)).token_ids) < size


def test_the_program_used_longest_ago_is_freed(make_model, monkeypatch):
    def times(model, factor, x):
        return factor * x

    model = make_model(layers=1)
    monkeypatch.setattr(passes, "_MOST_PROGRAMS", 2)
    kept = [weakref.ref(passes.program(times, model, factor)) for factor in (1, 2, 1, 3)]
    gc.collect()
    assert [program() is not None for program in kept] == [True, False, True, True]


def test_a_program_that_is_let_go_takes_its_graph_and_the_weights_with_it(make_model):
    model = make_model(layers=1)
    generate_text(model, "The", steer=WAR, length=2)
    graphs = [weakref.ref(program._graph.graph) for program in passes._programs[model].values()]
    weights = weakref.ref(model.embedding.tokens.value.handle)
    del model
    for _ in range(3):  # Each round finds what the finalisers of the last let go.
        gc.collect()
    assert graphs and not any(graph() for graph in graphs) and weights() is None


def test_a_batch_is_lowered_to_fit_in_memory_and_a_row_that_cannot_is_refused(tiny_model, monkeypatch, turns):
    def with_room_for(rows):
        row = capacity.row_bytes(Job(tiny_model, (), Settings(length=8)), 2)
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=rows * row))
        return generate_samples(tiny_model, "The", num_samples=16, length=8, seed=0)

    roomy = [sample.text for sample in with_room_for(1000)]
    turns.clear()
    assert [sample.text for sample in with_room_for(8)] == roomy and max(turn.rows for turn in turns) == 4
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
