"""What the exported graph makes of prompts and descriptions, against the library, for each vocabulary."""

import numpy as np
import pytest
import tensorflow as tf

import gpt_keras
from decoding import About, Tone
from decoding.engine.draft import Draft
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.exports.graph import memories
from decoding.exports.graph.descriptions import Descriptions, guides
from decoding.exports.graph.memories import Memories
from decoding.exports.graph.prompts import Prompts
from decoding.exports.graph.rows import Rows
from decoding.guarantees.healing import open_prompt
from decoding.guarantees.rules import Rules
from decoding.settings import Settings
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
        rules = Rules(Draft(model.tokenizer, Settings(), opening))
        np.testing.assert_array_equal(allowed[:size], rules.allowed(np.ones(size, bool)))


@pytest.mark.parametrize(
    ("about", "tone"),
    [
        (" “The  Queens\nof Hearts.” ", "Very_positive"),
        ("rabbits, said 2 guess-things", "CREEPY"),
        ("of the", "very little."),
        ("Éclairs à 猫", "sad"),
    ],
)
def test_a_calls_descriptions_get_the_librarys_guides(model, prompts, about, tone):
    descriptions = Descriptions(model, prompts.encode)
    described = [descriptions.about(tf.constant(about)), descriptions.tone(tf.constant(tone))]
    job = Job(model, [About(about), Tone(tone)], Settings())
    assert [head for one in described for head in one.heads.ragged().to_list()] == open_all(job, [""])[
        0
    ].heads
    for one, general, ours in zip(described, guides(model), job.guides, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, one.tables(general), ours.tables)


@pytest.mark.filterwarnings("ignore:.* too long for the model's context")
def test_the_characters_that_are_left_out_are_counted_alike(model, prompts):
    texts = [f"{'she said so, ' * 100}{end}" for end in ("", "she", "she said", "she said so", "é")]
    ours, openings = open_all(Job(model, [], Settings()), texts), prompts.open(tf.constant(texts))
    tokens = openings.rows.sizes - [len(opening.ids) for opening in ours]
    found = prompts.characters_left_out(tf.constant(texts), openings, tokens)
    assert found.numpy().tolist() == [opening.left_out for opening in ours] and min(found) > 1


def test_the_memory_has_one_of_a_few_shapes(model):
    wanted = [(1, 2), (3, 64), (5, 65), (15, 129), (80, 5000)]
    shapes = [Memories.empty(model, *map(tf.constant, sizes)).memory.mem_k[0].shape[::2] for sizes in wanted]
    assert shapes == [(1, 64), (3, 64), (8, 128), (16, 200), (80, 200)]


def test_texts_are_read_in_pieces_as_they_would_be_whole(tiny_llama, monkeypatch):
    monkeypatch.setattr(memories, "_TOKENS_IN_A_PASS", 24)
    ids, sizes = tf.constant(np.random.default_rng(0).integers(1, 99, (4, 64)), tf.int32), [64, 1, 30, 5]
    empty = Memories.empty(tiny_llama, tf.constant(4), tf.constant(64))
    found = empty.with_read(tiny_llama, Rows(ids, tf.constant(sizes)))
    hidden, whole = tiny_llama.forward(ids)
    for row, size in enumerate(sizes):
        assert found.memory.lengths[row] == size - 1
        np.testing.assert_allclose(found.hidden_sum_RD[row], np.sum(hidden[row, : size - 1], 0), atol=1e-3)
        pair = (np.array(memory.tensors)[:, :, row, :, : size - 1] for memory in (found.memory, whole))
        np.testing.assert_allclose(*pair, atol=1e-4)
