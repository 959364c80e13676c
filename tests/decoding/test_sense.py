"""The probe with which a search judges a sentence's sense: how it is fitted, found and heard."""

import json

import numpy as np
import pytest

import gpt_keras
from decoding import generate_samples, generate_text
from decoding.engine.batch import Batch
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.evaluation.stories import STORIES
from decoding.search import sense
from decoding.search.run import Run
from decoding.settings import Settings
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import passes_of
from tests.decoding.writers import in_words
from training.fitting import sense as fitting

STORY = "It was late."


def batch_of(model):
    return Batch(PagePool(model.config), passes_of(model), model.config.context)


def features(model, story, sentences):
    candidates = [[sentence, 0, False] for sentence in sentences]
    return fitting.read(model, batch_of(model), {"story": story, "candidates": candidates})[0]


def test_a_probe_finds_what_the_ratings_follow_and_leaves_out_the_side_facts():
    random = np.random.default_rng(0)
    features_NF, side_N2 = random.normal(size=(600, 20)) * 5, random.normal(size=(600, 2))
    features_NF[:, 1] += 5 * side_N2[:, 0]
    examples = [features_NF, side_N2, 0.2 * features_NF[:, 0] - side_N2[:, 0]]
    np.testing.assert_allclose(fitting.fit(*examples), [0.2] + [0] * 19, atol=0.01)
    noise = [*examples[:2], random.normal(size=600)]
    folds_N = np.arange(600) % 4
    assert (
        fitting.held_out_correlation(noise, folds_N) < 0.15 < fitting.held_out_correlation(examples, folds_N)
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_a_search_keeps_the_sentence_that_the_probe_rates_best(tiny_model, monkeypatch, sign):
    options = {"logit_bias": in_words(tiny_model.tokenizer), "length": 5, "seed": 0, "search": 4}
    probe_F = sign * 1e6 * np.random.default_rng(0).normal(size=features(tiny_model, STORY, [" a"]).shape[1])
    unheard = generate_text(tiny_model, "It is late.", **options)
    monkeypatch.setattr(sense, "probe_for", lambda _: probe_F)
    job = Job(tiny_model, (), Settings(**options))
    events = list(Run(job, open_all(job, [STORY])).events())
    kept, lost = "".join(event.text for event in events), next(e.rejected for e in events if e.rejected)
    ratings = features(tiny_model, STORY, [kept, *lost]) @ probe_F
    assert len(lost) == 3 and list(ratings) == sorted(ratings, reverse=True)
    assert generate_text(tiny_model, "It is late.", **options) == unheard  # That is no story.


def test_a_probe_is_heard_past_a_slide(tiny_model, monkeypatch):
    options = {"logit_bias": in_words(tiny_model.tokenizer), "length": 20, "seed": 0, "search": 3}
    probe_F, texts = np.ones(features(tiny_model, STORY, [" a"]).shape[1]), set()
    for scale in (1e6, -1e6):
        monkeypatch.setattr(sense, "probe_for", lambda _, scale=scale: scale * probe_F)
        texts.add(generate_text(tiny_model, STORY + " moon" * 50, **options))
    assert len(texts) == 2


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_a_text_may_end_one_token_past_the_context(tiny_model, monkeypatch, quantize):
    probe_F = np.ones(features(tiny_model, STORY, [" a"]).shape[1])
    monkeypatch.setattr(sense, "probe_for", lambda _: probe_F)
    prompt = STORY + " moon" * 50
    length = tiny_model.config.context + 1 - len(tiny_model.tokenizer.encode_with_start(prompt))
    options = {"logit_bias": in_words(tiny_model.tokenizer), "seed": 0, "search": 3}
    (sample,) = generate_samples(tiny_model, prompt, length=length, quantize=quantize, **options)
    assert len(sample.token_ids) == length


def test_no_rated_story_is_one_of_the_protocols():
    rated = [json.loads(line)["story"] for line in fitting.SENTENCES.read_text("utf-8").splitlines()]
    assert rated and not any(opening in story for opening, _ in STORIES for story in rated)


@pytest.mark.real
def test_the_shipped_probe_prefers_sentences_that_make_sense():
    model = gpt_keras.load("gpt2")
    story = "Ida counted the crates again. Her brother Ben was waiting on the quay."
    sensible = [' "Are they all there?" he asked.', " She nodded to him.", " One of them was missing."]
    muddled = [
        ' "I am Ben\'s wife," said Ben.',
        " Ida was Ida's father.",
        " The quay was Ben's sister's quay.",
    ]
    ratings = features(model, story, sensible + muddled) @ sense.probe_for(model.origin.fingerprint)
    assert ratings[:3].mean() > ratings[3:].mean() + 0.2
