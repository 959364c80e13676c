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

pytestmark = pytest.mark.filterwarnings("ignore:.*too long for the model's context")


def ids(model, prompts, **options):
    return [sample.token_ids for sample in generate_samples(model, prompts, **options)]


@pytest.mark.parametrize(
    ("prompt", "options", "expected"),
    [
        ("The potato", {"greedy": True}, ["225 254 259 142 238 238 238 290 29 65 14 238"]),
        ("The potato", {"top_p": 0.9, "seed": 1}, ["119 267 291 3 204 221 242 14 189 296 179 77"]),
        ("The potato ", {"min_p": 0.1, "seed": 3}, ["324 8 203 203 203 225 310 260 229 20 96 219"]),
        (
            "",
            {"top_k": 5, "temperature": 0.8, "seed": 2, "num_samples": 2},
            ["14 310 8 29 290 65 14 182 203 203 310 310", "14 67 30 250 225 310 41 225 310 310 107 345"],
        ),
        (
            "The potato",
            {"beams": 3, "num_samples": 2},
            ["14 14 14 66 242 14 14 14 30 30 30 30", "14 14 14 66 242 14 14 14 291 215 30 30"],
        ),
        (
            PROMPTS[2],  # The window slides after 20 new tokens.
            {"seed": 4, "length": 30},
            [
                "134 225 65 335 97 346 324 350 134 143 136 176 88 225 242 "
                "252 181 242 282 67 302 169 321 156 90 137 232 9 197 143"
            ],
        ),
    ],
)
def test_a_seed_gives_the_tokens_that_release_3c7dc62_gave(tiny_model, prompt, options, expected):
    found = ids(tiny_model, prompt, **{"length": 12} | options)
    assert [" ".join(map(str, tokens)) for tokens in found] == expected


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


def test_dry_breaks_a_loop(tiny_model):
    def longest_run(**options):
        (tokens,) = ids(tiny_model, "The", greedy=True, length=12, logit_bias={7: 15}, **options)
        return max(len(list(run)) for _, run in itertools.groupby(tokens))

    assert longest_run() == 12 and 3 <= longest_run(dry=2) < 9


@pytest.mark.parametrize(("length", "read"), [(1, 63), (5, 59), (40, 48)])
def test_of_a_long_prompt_as_much_is_read_as_leaves_room_and_the_rest_is_reported(tiny_model, length, read):
    prompt, seen = " war" * 5000 + " moon" * 40, []
    with pytest.warns(UserWarning, match=f"oldest {20_160 - 4 * read:,} characters are not read") as heard:
        (sample,) = generate_samples(
            tiny_model, prompt, length=length, logits_processor=lambda ids, logits: seen.append(ids) or logits
        )
    assert len(heard) == 1 and heard[0].filename == __file__ and sample.prompt == prompt
    assert len(seen[0]) == 1 + read and tiny_model.tokenizer.decode(seen[0][1:]) == prompt[sample.left_out :]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_prompt_that_just_fits_is_read_whole(tiny_model):
    assert next(generate_samples(tiny_model, " war" * 63, length=2)).left_out == 0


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
