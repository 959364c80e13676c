"""Rows of different calls in one batch, as the server has them, in 8 bits."""

import numpy as np
import pytest

from decoding import About, Topic, generate_samples
from decoding.engine.batch import Batch
from decoding.engine.job import Job
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.settings import Settings
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import passes_of


@pytest.mark.filterwarnings("ignore:converting the model")
def test_rows_that_come_and_go_give_the_librarys_tokens(tiny_model):
    options = {"quantize": "int8", "seed": 1, "length": 8}
    requests = {"The war": [], "It was a day": [About("moon")], "A": [Topic(["war"])]}
    jobs = {prompt: Job(tiny_model, goals, Settings(**options)) for prompt, goals in requests.items()}
    rows = [Row(job, *open_all(job, [prompt])) for prompt, job in jobs.items()]
    batch = Batch(PagePool(tiny_model.config), passes_of(tiny_model, "int8"), cached_tokens=64)
    for turn in range(12):  # One joins at every second turn.
        running = [row for row in rows[: 1 + turn // 2] if row.is_waiting]
        while batch.read(running, 64):
            pass
        batch.write(running)
    assert not batch.errors

    for shared in (row.draft.sample(0) for row in rows):
        (alone,) = generate_samples(tiny_model, shared.prompt, steer=requests[shared.prompt], **options)
        assert shared.token_ids == alone.token_ids
        np.testing.assert_allclose(shared.log_probs, alone.log_probs, atol=0.1)
        assert any(shared.pushes) == bool(requests[shared.prompt])
