"""A bag's entries as whole things, and the tokens that are akin to them."""

import math

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import Topic
from decoding.steering import entries, kinship, topic
from decoding.steering.guide import Context
from gpt_keras.arrays import softmax
from tests.decoding.pushes import pushes_along, token_of


class Text:
    """One row under a bag, with no other push, and with all tokens equally likely. A word is one token."""

    def __init__(self, model, *bag):
        self.model, self.table, self.ids, self.pushes = model, entries.table(model, bag), [], []

    def write(self, word, raised=0.0):
        self.ids.append(token_of(self.model, word))
        self.pushes.insert(0, raised)
        return self

    def push(self, pace):
        flat_1V = np.zeros((1, self.model.config.vocab_size), np.float32)
        recent_1M = np.array([entries.newest_first(self.ids)], np.int32)
        pushes_1M = np.array([[*self.pushes, *[0] * entries.RECENT][: entries.RECENT]], np.float32)
        context = Context(flat_1V, None, recent_1M, pushes_1M, None)
        is_written_1N = entries.written_in(self.table, self.ids)[None]
        return entries.with_entries(
            self.table, is_written_1N, flat_1V, tf.fill([1, 1], pace), context
        ).numpy()[0]

    def words(self, is_chosen_V):
        return {self.model.tokenizer.decode([token]).strip() for token in np.flatnonzero(is_chosen_V)}

    def offered(self):
        return self.words(self.push(1.0) > 0)

    def chances(self):
        """While the push rests, so that nothing is offered."""
        return softmax(self.push(1e-9))

    def is_free(self):
        return np.abs(self.push(1e-9)).max() < 1e-6


def test_an_entry_is_offered_piece_by_piece_until_it_is_written(tiny_model):
    text = Text(tiny_model, "army moon", "army star", "war", "planet").write("planet")
    assert text.offered() == {"army", "war"} and text.write("army").offered() == {"moon", "star", "war"}
    assert text.write("moon").offered() == {"army", "war"} and text.write("army").offered() == {"star", "war"}
    assert not text.write("star").write("war").offered()


def test_an_entry_is_finished_as_surely_as_steering_began_it(tiny_model):
    moon, star = token_of(tiny_model, "moon"), token_of(tiny_model, "star")
    (letter,) = tiny_model.tokenizer.encode("s")
    assert Text(tiny_model, "army moon star").write("army").is_free()
    text = Text(tiny_model, "army moon star").write("army", raised=5.0)
    assert 1 - text.chances()[moon] == pytest.approx(math.exp(-5), rel=0.15)
    assert text.write("moon").chances()[star] > 0.99
    after_V = text.write("star").chances()
    assert after_V[letter] < 0.01 * after_V[moon]  # It would make a longer word of the entry.
    assert text.write("day").is_free()


def test_nothing_is_due_after_a_whole_entry_or_a_broken_one(tiny_model):
    assert Text(tiny_model, "army", "army moon").write("army", raised=5.0).is_free()
    assert Text(tiny_model, "army moon", "war star").write("army", raised=5.0).write("war").is_free()


def test_a_bag_to_avoid_lowers_only_what_would_complete_an_entry(tiny_model):
    text = Text(tiny_model, "army moon", "war").write("war")
    assert text.words(text.push(-1.0)) == {"war"} and text.push(-1.0).max() == 0
    assert text.words(text.write("army").push(-1.0) < 0) == {"war", "moon"}


@pytest.mark.parametrize(
    ("in_prompt", "filler"),
    [
        pytest.param(False, 66, id="past a slide"),
        pytest.param(True, 10, id="in the next passage"),
        pytest.param(True, 200, id="in a passage that no longer fits"),
    ],
)
@pytest.mark.filterwarnings("ignore:the prompt is too long")
def test_a_bag_remembers_the_entries_that_the_text_has(tiny_model, monkeypatch, in_prompt, filler):
    only_offers = topic.TOWARD._replace(scale=0.0, enough=1e6)
    monkeypatch.setattr(topic, "TOWARD", only_offers)

    def last_push(opening):
        story = opening + " day" * filler
        prompt, text = (f"The{story}", " day") if in_prompt else ("The", story)
        return pushes_along(tiny_model, Topic(["Zq"]), prompt, text)[
            -1, tiny_model.tokenizer.encode(" Zq")[0]
        ]

    assert last_push(" Zq") < 0.01 and last_push(" night") > 0.5


@pytest.mark.parametrize("in_prompt", [False, True])
def test_an_entry_is_written_only_if_its_pieces_stand_side_by_side(tiny_model, monkeypatch, in_prompt):
    monkeypatch.setattr(topic, "TOWARD", topic.TOWARD._replace(scale=0.0, enough=1e6))

    def last_push(story):
        prompt, text = (f"The{story}", " day") if in_prompt else ("The", f"{story} day")
        return pushes_along(tiny_model, Topic(["army moon"]), prompt, text)[-1, token_of(tiny_model, "army")]

    assert last_push(" army moon war") < 0.01 and last_push(" moon army war") > 0.5


def test_kinship_sees_meaning_and_not_frequency(make_model):
    model = make_model(layers=1)
    rows_VD = np.random.default_rng(0).normal(size=model.output_matrix.shape).astype("float32")
    rows_VD[:, 0] *= 20  # The axis of frequency.
    rows_VD[[1, 2, 3], 0] = 60, -60, 90
    rows_VD[2, 1:] = rows_VD[1, 1:]
    model.output_matrix.assign(rows_VD)
    akin_V = kinship.to_tokens(model, [1])
    assert set(np.argsort(akin_V)[-2:]) == {1, 2} and akin_V[2] > 3 > akin_V[3]


def test_kinship_does_not_make_later_reads_copy_the_output_matrix():
    model = gpt_keras.Transformer(gpt_keras.Config(vocab_size=50, context=8, width=16, layers=1, heads=2))
    kinship.to_tokens(model, [3])
    reads = [np.asarray(memoryview(tf.convert_to_tensor(model.output_matrix))) for _ in range(2)]
    assert np.shares_memory(*reads)
