"""The server's pool in 8 bits."""

import numpy as np
import pytest

from decoding import About, Topic, generate_samples
from decoding.engine.draft import Draft
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.engine.sharing.pool import Pool
from decoding.settings import Settings
from decoding.steering.goal import bind


@pytest.mark.filterwarnings("ignore:converting the model")
def test_rows_that_share_passes_give_the_librarys_tokens(tiny_model):
    options = {"quantize": "int8", "seed": 1, "length": 8}
    settings, requests = (
        Settings(**options),
        {"The war": [], "It was a day": [About("moon")], "A": [Topic(["war"])]},
    )
    jobs = [bind(tiny_model, goals, settings) for goals in requests.values()]
    pool = Pool(tiny_model, jobs[0].plan.backend)
    members = [
        pool.admit(Row(job, Draft(tiny_model.tokenizer, settings, opening)))
        for job, opening in zip(jobs, open_all(tiny_model, list(requests), None, settings), strict=True)
    ]
    while running := [member for member in members if member.row.steps_left]:
        pool.take_turn(running)
        assert [member.error for member in running] == [None] * len(running)

    *without_gradients, with_a_bag = (member.row.draft.sample(0) for member in members)
    for shared in without_gradients:
        (alone,) = generate_samples(tiny_model, shared.prompt, steer=requests[shared.prompt], **options)
        assert shared.token_ids == alone.token_ids
        np.testing.assert_allclose(shared.log_probs, alone.log_probs, atol=0.1)
    assert np.abs(with_a_bag.pushes).max() > 0.1
