"""The paged memory, and the passes that read it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpt_keras
from decoding.engine.reading import PrefixCache
from gpt_keras.backends.pages import PAGE_SIZE, PagedMemory, PagePool
from gpt_keras.backends.passes import Passes, _as_tensors, dense

CONFIG = gpt_keras.Config(vocab_size=9, context=64, width=4, layers=2, heads=2)


def appended(pool, memory, values):
    """Each new position has one value throughout."""
    values = np.array(values, "f")
    entries = np.ones((len(values), 2, 2, 2, 2), "f") * values[:, None, None, None, None]
    return pool.append(memory, np.ones((len(values), 4), "f") * values[:, None], entries)


def values_of(pool, memory):
    """As the host and as a compiled pass find them, which must agree."""
    hidden = pool.hidden(memory)[:, 0]
    assert_array_equal(pool.of_layer(1, memory)[1, 0, :, 0], hidden)
    page, place = np.divmod(memory.slots(), PAGE_SIZE)
    assert_array_equal(_as_tensors(pool)[1].numpy().view("f4")[page, 1, 0, place, 0], hidden)
    assert_array_equal(dense(pool, [memory]).mem_k[0][0, 1, : memory.length, 1], hidden)
    return hidden.tolist()


def taken(pool):
    return pool.size - len(pool._free)


def test_a_fork_copies_nothing_until_both_have_written_and_then_only_the_last_page():
    pool = PagePool(CONFIG)
    past = appended(pool, PagedMemory(), range(70))
    first = appended(pool, past, [100])
    assert first.pages == past.pages and taken(pool) == 3
    second = appended(pool, past, [200, 201])
    assert second.pages[:2] == past.pages[:2] and taken(pool) == 4
    assert [values_of(pool, memory) for memory in (past, first, second)] == [
        [*range(70), *new] for new in ([], [100], [200, 201])
    ]


@pytest.mark.parametrize("keep", [0, 5, PAGE_SIZE, PAGE_SIZE + 1])
def test_going_back_leaves_the_longer_text_alone(keep):
    pool = PagePool(CONFIG)
    longer = appended(pool, PagedMemory(), range(40))
    assert values_of(pool, appended(pool, longer.first(keep), [-1])) == [*range(keep), -1]
    assert values_of(pool, longer) == [*range(40)]


def test_a_page_is_free_as_soon_as_no_text_holds_it_and_comes_back_clean():
    pool = PagePool(CONFIG)
    whole = appended(pool, PagedMemory(), [np.nan] * 70)
    beginning = whole.first(3)
    del whole
    assert taken(pool) == 1
    del beginning
    assert taken(pool) == 0
    (page,) = appended(pool, PagedMemory(), [1]).pages
    assert page.number == 0 and np.isfinite(pool.layers[0, 0]).all()


def test_a_full_pool_grows_and_keeps_what_it_had():
    pool = PagePool(CONFIG)
    size, past = pool.size, appended(pool, PagedMemory(), [7])
    forks = [appended(pool, past, [number]) for number in range(size + 3)]
    assert pool.size > size and taken(pool) == size + 3
    for number in (0, size - 1, size, size + 2):
        assert values_of(pool, forks[number]) == [7, number]


def test_the_cache_finds_the_longest_beginning_and_lets_the_oldest_go():
    pool, cache = PagePool(CONFIG), PrefixCache(most_tokens=7)
    for ids in ([1, 2], [1, 2, 3, 4], [1, 5, 6]):
        cache.keep(ids, appended(pool, PagedMemory(), ids))
    assert [values_of(pool, cache.longest(ids)) for ids in ([1, 2, 3, 9], [1, 5], [8])] == [
        [1, 2, 3],
        [1, 5],
        [],
    ]
    cache.keep([8], appended(pool, PagedMemory(), [8]))
    assert cache.longest([1, 2, 3]).length == 1 and taken(pool) == 2


@pytest.mark.xla
@pytest.mark.parametrize("family", ["tiny_model", "tiny_llama"])
def test_paged_attention_equals_the_plain_forward_pass(family, request):
    """Rows that share pages and end at a page's edges, at the context's end, and before any token."""
    model, lengths = request.getfixturevalue(family), [0, 1, 31, 32, 33, 63]
    config, ids = model.config, np.random.default_rng(0).integers(1, 99, 64, np.int32)
    pool, passes, memory = PagePool(config), Passes(model), PagedMemory()
    for piece in np.split(ids, [5, 61]):
        memory = pool.append(memory, *(found[0] for found in passes.read(pool, [memory], piece[None])))
    expected = model.hidden_states(ids[None]).numpy()[0]
    assert_allclose(pool.hidden(memory), expected, atol=1e-4)

    no_shifts = np.zeros((len(lengths), config.layers, config.attention_width), "f")
    hidden, entries = passes.step(pool, [memory.first(length) for length in lengths], ids[lengths], no_shifts)
    assert_allclose(hidden[:, 0], expected[lengths], atol=1e-4)
    assert_allclose(entries[:, 0], pool.dense([memory])[:, :, 0, :, lengths], atol=1e-4)
    assert_allclose(passes.logits(expected), model(ids[None])[0], atol=1e-4)
