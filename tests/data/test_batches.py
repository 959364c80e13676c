import numpy as np
import pytest

from data.batches import cut_rows, ordered_batches, shuffled_batches, tokens_served

PARAGRAPHS = ["Hi.\n\n", "A paragraph that is a good deal longer than one row of eight tokens.\n\n", "Bye."]


@pytest.fixture
def corpus(make_corpus):
    return make_corpus("".join(PARAGRAPHS))


def everything(corpus, layout, context=8):
    return cut_rows(corpus, [(0, len(corpus.tokens))], context, layout)


@pytest.mark.parametrize("layout", ["packed", "paragraphs"])
def test_each_token_is_a_target_once(corpus, layout):
    batches = list(ordered_batches(everything(corpus, layout), 3).as_numpy_iterator())
    inputs, targets, mask = map(np.concatenate, zip(*batches, strict=True))
    assert targets[mask > 0].tolist() == corpus.tokens[1:].tolist()
    assert (inputs[:, 1:] == targets[:, :-1]).all()


def test_a_paragraph_has_a_row_to_itself(corpus, tiny_model):
    [(inputs, targets, mask)] = ordered_batches(everything(corpus, "paragraphs", 99), 3).as_numpy_iterator()
    assert [
        tiny_model.tokenizer.decode(row[keep > 0].tolist()) for row, keep in zip(targets, mask, strict=True)
    ] == PARAGRAPHS
    assert (inputs[:, 0] == corpus.start_id).all()


@pytest.mark.parametrize("layout", ["packed", "paragraphs"])
def test_rows_stay_inside_their_span(corpus, layout):
    rows = cut_rows(corpus, [(9, 20)], 8, layout)
    assert (rows.starts_R.min(), (rows.starts_R + rows.lengths_R).max(), rows.token_count) == (10, 20, 10)


def test_shuffles_by_seed_and_epoch_and_starts_anywhere(corpus):
    rows = everything(corpus, "packed", 2)

    def targets(seed, first, count):
        batches = shuffled_batches(rows, len(rows) - 1, seed, first).take(count)
        return [row.tolist() for _, batch, _ in batches.as_numpy_iterator() for row in batch]

    stream, epoch = targets(0, 0, 3), len(rows)
    assert sorted(stream[:epoch]) == sorted(stream[epoch : 2 * epoch])
    assert stream[:epoch] != stream[epoch : 2 * epoch]
    assert targets(0, 1, 2) == stream[epoch - 1 :]
    assert targets(1, 0, 3) != stream


def test_thinning_draws_from_all_through_the_text(make_corpus):
    rows = everything(make_corpus("Many words. " * 400), "packed")
    thin = rows.thinned(76)
    assert len(thin) == 10
    assert np.histogram(thin.starts_R, bins=5, range=(0, rows.token_count))[0].tolist() == [2] * 5


@pytest.mark.parametrize("size", [3, 4])
def test_paragraphs_of_like_length_share_narrow_batches_and_each_comes_once_an_epoch(make_corpus, size):
    text = "".join(f"{'A star. ' * count}\n\n" for count in np.random.default_rng(0).geometric(0.2, 101))
    plain = everything(make_corpus(text), "paragraphs", 128)
    rows = plain.grouped_by_length()

    def served(batches):
        """Each row's real targets, and the size of all the batches with their padding."""
        batches = list(batches.as_numpy_iterator())
        pairs = [pair for _, targets, mask in batches for pair in zip(targets, mask, strict=True)]
        return [row[real > 0].tolist() for row, real in pairs], sum(mask.size for *_, mask in batches)

    every_row = sorted(served(ordered_batches(plain, 1))[0])
    stream, cells = served(shuffled_batches(rows, size, 0).take(len(rows)))  # That is `size` epochs.
    assert sorted(stream[: len(rows)]) == sorted(stream[-len(rows) :]) == every_row
    assert cells < 0.5 * size * len(rows) * 128
    assert served(shuffled_batches(rows, size, 0, first=40).take(2))[0] == stream[40 * size : 42 * size]
    assert sorted(filter(None, served(ordered_batches(rows, size))[0])) == every_row


@pytest.mark.parametrize("count", [1, 3, 20])
def test_counts_the_tokens_that_a_run_will_read(make_corpus, count):
    corpus = make_corpus("\n\n".join("The war. " * length for length in range(1, 12)))
    rows = cut_rows(corpus, [(0, len(corpus.tokens))], 48, "paragraphs").grouped_by_length()
    served = sum(mask.numpy().sum() for _, _, mask in shuffled_batches(rows, 3, seed=1).take(count))
    assert tokens_served(rows, 3, 1, count) == served
