"""Search by sentences, scorers, best_of and choice."""

import itertools

import numpy as np
import pytest

from decoding import About, Scorer, Topic, generate_samples, generate_text, score_texts, stream_text
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.guarantees.sentences import ends_a_sentence
from decoding.search import best_of
from decoding.search.run import Run
from decoding.settings import Settings
from tests.decoding.test_guarantees import has
from tests.decoding.writers import in_words


@pytest.fixture(scope="module")
def prose(tiny_tokenizer):
    return {"logit_bias": in_words(tiny_tokenizer), "length": 24, "seed": 0}


def wars(prompt, text):
    return 100 * text.count("war")


def test_the_seed_fixes_a_search_whatever_the_batch_and_a_stream_equals_it(tiny_model, prose):
    options = prose | {"search": 3, "steer": About("war")}
    first, second = (s.text for s in generate_samples(tiny_model, "The", num_samples=2, **options))
    pieces = list(stream_text(tiny_model, "The", batch_size=2, **options))
    assert "".join(pieces) == first != second
    assert first != generate_text(tiny_model, "The", **options | {"seed": 1})


@pytest.mark.parametrize("options", [{}, {"steer": Topic(["moon"]), "stop": "bad"}, {"quantize": "int8"}])
def test_every_guarantee_holds_in_a_search_and_past_a_slide(tiny_model, prose, options):
    rules = {"ban": ["war", "the", "a star"], "require": ["good day", "Zoë|X1"], "whole_sentences": True}
    options = prose | rules | options | {"search": 2, "length": 26, "min_length": 15}
    (sample,) = generate_samples(tiny_model, " moon" * 50, **options)
    assert not any(has(sample.text, phrase) for phrase in rules["ban"])
    assert has(sample.text, "good day", 0) and (has(sample.text, "Zoë", 0) or has(sample.text, "X1", 0))
    assert 15 <= len(sample.token_ids) <= 26
    assert ends_a_sentence(sample.text) or sample.finish_reason == "stop"
    assert "".join(stream_text(tiny_model, " moon" * 50, **options)) == sample.text


def test_a_searched_text_has_its_own_log_probs_and_its_number_of_sentences(tiny_model, prose):
    def in_short_sentences(ids, logits):
        if due := {7: ".", 0: " She"}.get(len(ids) % 8):
            logits[tiny_model.tokenizer.encode(due)[0]] += 100
        return logits

    options = prose | {"search": 3, "sentences": 2, "logits_processor": in_short_sentences}
    (sample,) = generate_samples(tiny_model, "The", **options)
    (score,) = score_texts(tiny_model, sample.text, "The")
    assert score.token_ids == sample.token_ids and sample.finish_reason == "sentence"
    np.testing.assert_allclose(sample.log_probs, score.log_probs, atol=1e-3)


def test_the_sentences_that_lost_come_with_the_last_token_of_the_one_that_won(tiny_model, prose):
    rounds = []

    def shortest(prompts, texts):
        rounds.append(sorted(texts, key=len))
        return [-1000 * len(text) for text in texts]

    job = Job(tiny_model, Scorer(shortest, batched=True), Settings(search=3, **prose))
    events = list(Run(job, open_all(job, ["The"])).events())
    texts = itertools.accumulate(event.text for event in events)
    ends = [
        (text, event.rejected)
        for text, event in zip(texts, events, strict=True)
        if event.rejected is not None
    ]
    assert len(ends) == len(rounds) > 1
    for start, (kept, rejected), candidates in zip(["", *dict(ends)], ends, rounds, strict=False):
        assert len(kept) == len(candidates[0])
        assert [len(start + text) for text in rejected] == [len(text) for text in candidates[1:]]
        assert {kept, *(start + text for text in rejected)} == set(candidates)


def test_a_scorer_alone_implies_a_search_and_batched_it_gives_the_same(tiny_model, prose):
    def count(steer, **options):
        return generate_text(tiny_model, "The", steer=steer, **prose | options)

    asked = []
    batched = Scorer(lambda *lists: asked.append(lists) or np.array([*map(wars, *lists)]), batched=True)
    toward = count(Scorer(wars))
    assert toward == count(batched) == count(Scorer(wars), search=8)
    assert set(asked[0][0]) == {"The"} and len(asked[0][0]) == len(asked[0][1]) > 4
    assert toward.count("war") > count((), search=8).count("war") >= count(Scorer(wars, -1)).count("war")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steer": Scorer(wars), "greedy": True}, "cannot be greedy"),
        ({"steer": Scorer(wars), "search": 1}, "search must be 2 or more"),
        ({"steer": Scorer(lambda *_: "many")}, "one number for each"),
        ({"steer": Scorer(lambda *_: [1], batched=True)}, "one number for each"),
        ({"search": 2, "best_of": 2}, "give only one"),
        ({"choice": ["a", "b"], "logit_bias": {1: 1}}, "takes no logit_bias"),
        ({"choice": ["xylophone"]}, "a choice takes 9 tokens"),
    ],
)
def test_what_cannot_be_searched_is_refused(tiny_model, options, cause):
    with pytest.raises(ValueError, match=cause):
        generate_text(tiny_model, length=3, **options)


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_best_of_keeps_the_best_of_the_samples_with_the_same_numbers(tiny_model, batch_size):
    options = {"length": 8, "seed": 2, "batch_size": batch_size}
    plain = list(generate_samples(tiny_model, "The", num_samples=8, **options))
    scorer = Scorer(lambda _, text: len(text), weight=0.1)
    for best in generate_samples(tiny_model, "The", steer=scorer, best_of=4, num_samples=2, **options):
        own = plain[4 * best.index :][:4]
        totals = [0.1 * len(sample.text) + np.mean(sample.log_probs) for sample in own]
        assert best.text == own[np.argmax(totals)].text
        assert best.scores["total"] == pytest.approx(max(totals), abs=1e-3)


def test_best_of_passes_over_loops_and_stubs():
    scores = [{"total": total, "diversity": varied} for total, varied in [(9, 0.3), (8, 1), (1, 0.9), (0, 1)]]
    assert best_of.choose(scores, [30, 2, 30, 30]) == 2
    with pytest.warns(UserWarning, match="repeat themselves"):
        assert best_of.choose([scores[0], {"total": 0, "diversity": 0.5}], [30, 30]) == 1


@pytest.mark.parametrize("prompt", ["The film was", "The film was ", 'It was "', ""])
def test_a_choice_is_weighed_by_its_whole_probability(tiny_model, prompt):
    answers = ["good", "bad", "bad day", "Zoë"]
    before = prompt + " " * prompt.endswith("was")
    odds = np.exp([sum(score.log_probs) for score in score_texts(tiny_model, answers, before)])
    odds[1] -= odds[2]  # "bad" has what "bad day" leaves of it.
    (sample,) = generate_samples(tiny_model, prompt, choice=answers, greedy=True)
    np.testing.assert_allclose([sample.scores[answer] for answer in answers], odds / odds.sum(), rtol=1e-2)
    assert (sample.prompt, sample.text, sample.finish_reason) == (before, answers[odds.argmax()], "stop")
    assert "".join(stream_text(tiny_model, prompt, choice=answers, greedy=True)) == sample.text


def test_a_choice_gets_a_space_only_where_it_needs_one(tiny_model):
    for answer in (" good", ".", "'s day", "day"):
        (sample,) = generate_samples(tiny_model, "The war", choice=answer)
        assert sample.text == answer and sample.prompt == "The war" + " " * (answer == "day")
        assert sample.prompt + answer == "The war" + tiny_model.tokenizer.decode(sample.token_ids)


def test_choices_are_drawn_by_their_chances_and_a_scorer_has_a_say(tiny_model):
    options = {"choice": ["war", "moon", "star"], "top_p": 1, "seed": 0}
    samples = list(generate_samples(tiny_model, "The", num_samples=200, **options))
    shares = {answer: np.mean([s.text == answer for s in samples]) for answer in options["choice"]}
    assert shares == pytest.approx(samples[0].scores, abs=0.1)
    rarest = min(shares, key=shares.get)
    veto = Scorer(lambda _, text: 0 if text == rarest else -np.inf)
    assert generate_text(tiny_model, "The", steer=veto, **options) == rarest


def test_an_answer_after_a_full_context_pushes_out_the_oldest_text_and_not_the_note(tiny_model):
    job = Job(tiny_model, (), Settings(note="A", seed=0))
    row = Row(job, open_all(job, [" war" * 30 + " moon" * 30])[0])
    assert len(row.ids) == 64 and row.opening.pinned == 4
    assert row.scoring([7, 8, 9]).ids == row.ids[:4] + row.ids[6:] + [7, 8, 9]
    assert generate_text(tiny_model, " war" * 63, choice="good day") == "good day"
