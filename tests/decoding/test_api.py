import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from decoding import Topic, generate_samples, generate_text, stream_text
from decoding.engine.draft import Draft, Opening, Token
from decoding.settings import Settings

PROMPTS = [
    "The potato",
    "",
    ("It was a wonderful day in the village, and then " * 4).strip(),
    "A soldier saw the moon " * 20,
]
WAR = Topic(["army", "war", "terrible night"])


def ids(model, prompts, **options):
    return [sample.token_ids for sample in generate_samples(model, prompts, **options)]


@pytest.mark.xla
def test_greedy_equals_uncached_passes_over_a_sliding_window(tiny_model):
    start, end = tiny_model.tokenizer.start_id, tiny_model.tokenizer.end_id
    window, expected = [start, *tiny_model.tokenizer.encode(PROMPTS[2])], []
    while len(expected) < 50 and end not in expected:
        window = window if len(window) <= 64 else [start, *window[-48:]]
        expected.append(int(np.argmax(tiny_model(np.array([window]))[0, -1])))
        window.append(expected[-1])
    assert ids(tiny_model, PROMPTS[2], greedy=True, length=50) == [expected]


@pytest.mark.parametrize("options", [{}, {"steer": WAR}, {"steer": WAR, "stepsize": 0.1, "window_length": 3}])
@settings(max_examples=2, phases=[Phase.generate])
@given(order=st.permutations(PROMPTS), seed=st.integers(0, 99))
def test_a_result_does_not_depend_on_its_batch(tiny_model, options, order, seed):
    options = options | {"seed": seed, "length": 40}
    assert ids(tiny_model, order, **options) == [ids(tiny_model, prompt, **options)[0] for prompt in order]


def test_seeds_and_sample_numbers_differ_and_a_short_last_batch_changes_nothing(tiny_model):
    seven = ids(tiny_model, "The", num_samples=7, batch_size=4, seed=1, length=8)
    assert seven == ids(tiny_model, "The", num_samples=7, batch_size=1, seed=1, length=8)
    assert len({tuple(row) for row in seven + ids(tiny_model, "The", num_samples=4, seed=2, length=8)}) == 11


@pytest.mark.xla
def test_numbers_and_prompt_lengths_never_recompile(make_model, programs_of):
    model = make_model(layers=1)
    generate_text(model, "The", length=3)
    first = programs_of(model)
    generate_text(model, "The war", length=9, seed=4, temperature=0.5, top_k=70, top_p=0.3, no_repeat_ngram=2)
    generate_text(model, "", length=1, greedy=True, repetition_penalty=2)
    assert programs_of(model) == first
    gone = weakref.ref(model)
    del model
    gc.collect()
    assert gone() is None


def test_no_repeat_ngram_holds(tiny_model):
    def bigrams(**options):
        return list(itertools.pairwise(ids(tiny_model, "The", greedy=True, length=50, **options)[0]))

    assert len(set(bigrams())) < 49 == len(set(bigrams(no_repeat_ngram=2)))


def test_a_stop_string_across_tokens_stops_only_its_row(tiny_model):
    options = {"num_samples": 4, "seed": 3, "length": 30}
    free = list(generate_samples(tiny_model, "The", **options))
    stop = tiny_model.tokenizer.decode(free[1].token_ids[8:14])[1:-1]
    stopped = list(generate_samples(tiny_model, "The", stop=stop, **options))
    assert (stopped[1].text, stopped[1].finish_reason) == (free[1].text.split(stop)[0], "stop")
    assert [stopped[row].text for row in (0, 2, 3)] == [free[row].text for row in (0, 2, 3)]


def test_a_draft_settles_only_whole_characters_that_open_no_stop_string(tiny_tokenizer):
    draft, seen = Draft(tiny_tokenizer, Settings(length=99, stop="京!"), Opening("", [0])), []
    for token in tiny_tokenizer.encode("café 🐉 東京? 東京! more"):
        if not draft.finish_reason:
            draft.add(Token(token))
            seen.append(draft.text[: draft.settled_size(len(draft))])
    assert seen[-1] == "café 🐉 東京? 東" and all(seen[-1].startswith(text) for text in seen)


def test_the_end_token_finishes_a_sample(tiny_model):
    samples = list(generate_samples(tiny_model, "The war", num_samples=96, top_p=1, seed=0))
    assert {(s.finish_reason, len(s.token_ids) == 50) for s in samples} == {("end", False), ("length", True)}
    assert not any(tiny_model.tokenizer.end_id in sample.token_ids for sample in samples)


def test_streaming_and_threads_give_the_same_text(tiny_model):
    in_turn = [generate_text(tiny_model, prompt, seed=5) for prompt in PROMPTS]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda p: "".join(stream_text(tiny_model, p, seed=5)), PROMPTS)) == in_turn


@pytest.mark.xla
def test_beams_equal_a_plain_search_over_uncached_passes(tiny_model):
    prompt = [tiny_model.tokenizer.start_id, *tiny_model.tokenizer.encode("The potato")]
    beams = [(0.0, [])]
    for _ in range(5):
        log_probs = tf.nn.log_softmax(tiny_model(np.array([prompt + b for _, b in beams]))[:, -1]).numpy()
        grown = [
            (s + lp, [*b, t])
            for (s, b), row in zip(beams, log_probs, strict=True)
            for t, lp in enumerate(row)
        ]
        beams = sorted(grown, reverse=True)[:3]
    assert ids(tiny_model, "The potato", beams=3, num_samples=3, length=5) == [b for _, b in beams]
    assert len(ids(tiny_model, PROMPTS[3], beams=3, length=40)[0]) == 40


def test_broken_weights_are_reported(make_model):
    model = make_model(layers=1)
    model.ln_f.gain.assign(model.ln_f.gain * np.nan)
    with pytest.raises(ValueError, match="not finite"):
        generate_text(model, "The")
