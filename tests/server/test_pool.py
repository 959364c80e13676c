"""Rows of any steering, which come and go, against the library's own batches."""

import numpy as np
import pytest

from decoding import About, Classifier, Control, Tone, Topic, generate_samples
from decoding.engine.draft import Draft
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.engine.sharing.pool import Pool
from decoding.settings import Settings
from decoding.steering.goal import bind
from gpt_keras.adapters import ValueShift
from gpt_keras.backends.xla import EXACT


def test_it(tiny_model, tiny_head_path, tmp_path):
    model = tiny_model
    control = ValueShift.for_model(model, depth=2, width=32, tokens=model.config.vocab_size)
    control.set_weights([np.random.default_rng(0).normal(size=weight.shape) for weight in control.weights])
    control.write(tmp_path / "c.keras")
    requests = [
        ("The war", [], {"length": 80, "ban": ["the", "a"], "note": "The moon", "presence_penalty": 1}),
        ("", [About("war")], {"length": 40, "require": ["army"], "whole_sentences": True}),
        (
            "It was ",
            [
                Topic(["moon", "star"]),
                Classifier(tiny_head_path, "positive"),
                Control(tmp_path / "c.keras"),
                Tone("good", -1),
            ],
            {"length": 40, "ban": ["the", "a"]},
        ),
    ]
    pool = Pool(model, EXACT)
    members = []
    for prompt, steer, options in requests:
        job = bind(model, steer, Settings(seed=1, **options))
        if len(steer) < 2:
            pool.pieces.trace(job.plan)
        members.append(
            pool.admit(
                Row(
                    job,
                    Draft(model.tokenizer, job.settings, *open_all(model, [prompt], None, job.settings)),
                    3,
                )
            )
        )
    while going := [m for m in members if m.row.steps_left]:
        pool.take_turn(going)
        for m in going:
            if m.error:
                raise m.error
    for m, (prompt, steer, options) in zip(members, requests):
        (alone,) = generate_samples(model, prompt, steer=steer, seed=1, **options)
        assert m.row.draft.token_ids == alone.token_ids
        np.testing.assert_allclose([t.push for t in m.row.draft.text_tokens], alone.pushes, atol=1e-2)
