"""Runs every program that a request can need, so that none waits for a compiler."""

from collections.abc import Sequence

import tensorflow as tf

from decoding import About
from decoding.engine.draft import Draft
from decoding.engine.openings import open_all
from decoding.engine.row import Row
from decoding.engine.sharing.pool import Pool
from decoding.server.assets import Assets
from decoding.settings import Settings
from decoding.steering.goal import Goal, bind
from gpt_keras import Transformer

_PROMPT = "It was "  # Its last space has the tokenizer's spellings listed, which a prompt may need.


def warm_up(model: Transformer, pool: Pool, assets: Assets, quantize: str | None) -> None:
    def step(goals: Sequence[Goal], traced: bool = False) -> None:
        # Looking for repeats has programs of its own.
        job = bind(model, goals, Settings(seed=0, no_repeat_ngram=2, quantize=quantize))
        if traced:
            pool.pieces.trace(job.plan)
        (opening,) = open_all(model, [_PROMPT], None, job.settings)
        member = pool.admit(Row(job, Draft(model.tokenizer, job.settings, opening)))
        while not len(member.row.draft):
            pool.take_turn([member])
            if member.error:
                raise member.error

    description = About("it")
    step([description])
    for goal in _one_of_each_shape(model, assets):
        step([goal])
    for count in (0, 1, 2):
        step([description] * count, traced=True)
    for by_class in list(assets.goals["control"].values())[:1]:
        step([by_class[None]], traced=True)


def _one_of_each_shape(model: Transformer, assets: Assets) -> list[Goal]:
    """Bags' tables are padded, so most of them have the same programs."""
    by_shape = {}
    for by_name in assets.goals.values():
        for goal, *_ in (by_class.values() for by_class in by_name.values()):
            job = bind(model, goal, Settings())
            by_shape[job.plan, *(tuple(tensor.shape) for tensor in tf.nest.flatten(job.inputs))] = goal
    return list(by_shape.values())
