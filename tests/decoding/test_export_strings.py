"""What the exported graph makes of prompts and descriptions, against the library, for each vocabulary."""

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import About, Tone
from decoding.engine.draft import Draft
from decoding.exports.graph.descriptions import Descriptions
from decoding.exports.graph.prompts import Prompts
from decoding.exports.graph.reader import slots_for
from decoding.guarantees.healing import open_prompt
from decoding.guarantees.rules import Rules
from decoding.settings import Settings
from decoding.steering.goal import bind
from gpt_keras.strings.graph_tokenizer import graph_tokenizer
from tests.gpt_keras.test_graph_tokenizer import of_kind

PROMPTS = [
    "",
    " ",
    "She said",
    "She said ",
    "She said,  ",
    "One.\n",
    "One.\n\n",
    "猫\u3000",
    "a\u00a0",
    "a\x1c",
    "a\t ",
]


@pytest.fixture(scope="module", params=["gpt-1", "llama 2"])
def model(request):
    """With a padded vocabulary. `test_export_service.py` has GPT-2's kind."""
    tokenizer = of_kind(request.param)
    config = gpt_keras.Config(vocab_size=tokenizer.vocab_size + 5, context=200, width=4, layers=1, heads=1)
    return gpt_keras.Transformer(config, tokenizer)


@pytest.fixture(scope="module")
def prompts(model):
    return Prompts(model, graph_tokenizer(model.tokenizer))


def test_prompts_are_healed_alike(model, prompts):
    openings, size = prompts.open(tf.constant(PROMPTS)), model.tokenizer.vocab_size
    ours = [open_prompt(model.tokenizer, prompt) for prompt in PROMPTS]
    assert openings.rows.ragged().to_list() == [opening.ids for opening in ours]
    assert [text.decode() for text in openings.held_back.numpy()] == [opening.held_back for opening in ours]
    assert ours[3].held_back == " "
    for opening, allowed in zip(ours, prompts.first_allowed(openings), strict=True):
        referee = Rules(Draft(model.tokenizer, Settings(), opening))
        np.testing.assert_array_equal(allowed[:size], referee.allowed(np.ones(size, bool)))


@pytest.mark.parametrize(
    ("about", "tone"),
    [
        (" “The  Queens\nof Hearts.” ", "Very_positive"),
        ("rabbits, said 2 guess-things", "CREEPY"),
        ("of the", "very little."),
        ("Éclairs à 猫", "sad"),
    ],
)
def test_a_calls_descriptions_follow_those_that_are_built_in(model, prompts, about, tone):
    descriptions, built_in = Descriptions(model, prompts.encode), Tone("calm", -2)
    described = [descriptions.about(tf.constant(about)), descriptions.tone(tf.constant(tone))]
    job = descriptions.added_to(bind(model, built_in, Settings()), described)
    ours = bind(model, [built_in, About(about), Tone(tone)], Settings())
    assert job.plan == ours.plan
    tf.nest.map_structure(np.testing.assert_array_equal, job.inputs, ours.inputs)


def test_the_memory_fits_the_text(model):
    plan = bind(model, About("war"), Settings()).plan  # A description takes 48 slots.
    sizes = [int(slots_for(model, plan, tf.constant(tokens))) for tokens in (2, 16, 17, 80, 81, 5000)]
    assert sizes == [64, 64, 128, 128, 200, 200]
