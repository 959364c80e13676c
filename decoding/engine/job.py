"""One call's settings and goals, made ready for one model."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from decoding.engine.filters import Sampling
from decoding.settings import Settings
from decoding.steering import descriptions
from decoding.steering.goal import Goal, Goals
from decoding.steering.guide import Guide
from decoding.steering.scorer import Scorer
from gpt_keras.deferred import tf
from gpt_keras.quantized_model import Model, exact

if TYPE_CHECKING:
    from decoding.steering import pplm
    from gpt_keras import Transformer

_IMPLIED_SEARCH = 8  # The width of a search that a suffix or a Scorer asks for.
_GENTLE = 0.8  # The share of the push that is left under a search, whose choice does the rest.


class Reader(NamedTuple):
    """Whose one of a row's memories is. With no field set, it is the clean one."""

    guide: int | None = None  # The number of the guide that compares it,
    preface: int | None = None  # and of the description's sentence that it begins with, if it has one.
    is_perturbed: bool = False  # The published PPLM's, which takes passes of its own.

    @property
    def is_plain(self) -> bool:
        """Whether it holds what reading its tokens gives, with no shift or gradient."""
        return not self.is_perturbed and (self.guide is None or self.preface is not None)


class Job:
    """Making it checks the goals against the model. Each token comes with so many `alternatives`."""

    def __init__(self, model: Model, steer: Goals, settings: Settings, alternatives: int = 0) -> None:
        self.model, self.settings, self.alternatives = model, settings, alternatives
        self.goals = _checked(steer, settings)
        self.scorers = [goal for goal in self.goals if isinstance(goal, Scorer)]
        self.search = _search_width(settings, bool(self.scorers))
        self.strength = 1.0 if settings.strength is None else settings.strength
        self.strength *= _GENTLE if self.search > 1 else 1.0
        self.sampling = Sampling.of(settings)
        # False for the padding of a model whose vocabulary is larger than its tokenizer's.
        self.drawable_V = np.arange(model.config.vocab_size) < model.tokenizer.vocab_size

        classic = [goal for goal in self.goals if goal._takes_gradients and settings.classic_given]
        self.published = _published(model, classic, settings) if classic else None
        guides = {
            goal: goal._chat_guide(model) if settings.chat else goal._guide(model)
            for goal in self.goals
            if goal not in classic
        }
        is_heard = (self.strength > 0 or settings.best_of > 1) and not settings.choice
        self.guided = [goal for goal in self.goals if guides.get(goal) and goal.weight and is_heard]
        self.guides: list[Any] = [guides[goal] for goal in self.guided]
        self.takes_gradients = any(goal._takes_gradients for goal in self.goals)
        self.readers = _readers(self.guides, bool(self.published))
        self.readings = len(self.readers)
        # The most tokens of the text that the model has in view.
        is_described = any(guide.prefaces for guide in self.guides)
        self.window = model.config.context - is_described * descriptions.preface_size(model)
        self._by_length: dict[int, Settings] = {}

    def settings_after(self, prompt_tokens: int) -> Settings:
        """A chat's reply and a structure end by themselves, and at the latest with the context."""
        settings = self.settings
        room = max(self.window + 1 - prompt_tokens, self.window // 4, settings.min_length)
        if not (settings.runs_until_it_ends or (settings.chat and settings.length > room)):
            return settings
        if room not in self._by_length:  # New settings are checked anew, which is slow for a schema.
            self._by_length[room] = settings.replace(length=room)
        return self._by_length[room]

    @property
    def exact_model(self) -> "Transformer":
        """What gradients are taken on."""
        return exact(self.model)

    @property
    def rows_a_sample(self) -> int:
        return max(self.settings.beams, self.settings.best_of, self.search)


def has_scorer(steer: Goals) -> bool:
    return any(isinstance(goal, Scorer) for goal in _listed(steer))


def _listed(steer: Goals) -> list[Any]:
    return list(steer) if isinstance(steer, Sequence) and not isinstance(steer, str) else [steer]


def _readers(guides: Sequence[Guide], has_published: bool) -> list[Reader]:
    """The clean one comes first, and any perturbed one last."""
    readers, prefaces = [Reader()], itertools.count()
    for number, guide in enumerate(guides):
        readers += [Reader(number, next(prefaces)) for _ in guide.prefaces or ()] or [Reader(number)]
    return readers + [Reader(is_perturbed=True)] * has_published


def _checked(steer: Goals, settings: Settings) -> list[Goal]:
    goals = _listed(steer)
    for goal in goals:
        if not isinstance(goal, Goal):
            raise TypeError(f"steer takes objects such as About, Topic, Control and Scorer, got {goal!r}")
    if goals and settings.beams > 1:
        raise ValueError("beam search cannot be steered; sample or decode greedily")
    count = sum(isinstance(goal, descriptions.Description) for goal in goals)
    if count > descriptions.MAX_DESCRIPTIONS:
        raise ValueError(f"{count} descriptions are more than the limit of {descriptions.MAX_DESCRIPTIONS}")
    return goals


def _search_width(settings: Settings, has_scorer: bool) -> int:
    if has_scorer and not (settings.samples_at_random or settings.choice):
        raise ValueError("a Scorer chooses among samples, so it cannot be greedy")
    if has_scorer and settings.given("search") and settings.search == settings.best_of == 1:
        raise ValueError("a Scorer chooses among samples, so search must be 2 or more")
    if settings.suffix and settings.best_of > 1:
        raise ValueError("a suffix implies a search by sentences, so it takes no best_of")
    if settings.choice:
        return 1
    is_implied = (has_scorer or settings.suffix) and settings.best_of == 1 and settings.samples_at_random
    return _IMPLIED_SEARCH if is_implied and not settings.given("search") else settings.search


def _published(model: Model, goals: Sequence[Any], settings: Settings) -> "pplm.Published":
    from decoding.steering import pplm

    return pplm.Published(
        losses=tuple(goal._loss for goal in goals),
        horizon=1 if settings.horizon_length is None else settings.horizon_length,
        knobs=pplm.Knobs.of(settings),
        inputs=tuple((tf.constant(goal.weight), goal._loss_inputs(exact(model))) for goal in goals),
    )
