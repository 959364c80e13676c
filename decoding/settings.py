"""The options of one call, checked together, and what follows from them. Nothing here needs TensorFlow."""

import secrets
from collections.abc import Sequence
from typing import Any

from decoding.guarantees.checks import check_guarantees
from decoding.guarantees.joins import opens_a_sentence
from decoding.options import CLASSIC, MAX_LENGTH, MAX_SAMPLES, OPTIONS, Options, Steering, check_text
from decoding.validation import Number, one_line_errors
from gpt_keras_common.checks import suggestion

WEIGHTS = Number(-100, 100)
# What other libraries call our options.
_ELSEWHERE = {
    **dict.fromkeys(["max_new_tokens", "max_tokens", "max_length"], "length"),
    **dict.fromkeys(["n", "num_return_sequences"], "num_samples"),
    "do_sample": "greedy",
    "min_new_tokens": "min_length",
}


class Settings(Options):
    """It cannot be changed: `replace` gives another."""

    _given: frozenset[str]

    def __init__(self, /, **options: Any) -> None:
        for name in options:
            if name not in OPTIONS:
                raise ValueError(f"unknown option {name!r}{suggestion(_ELSEWHERE.get(name, name), OPTIONS)}")
        given = {name: value for name, value in options.items() if not _is_left_out(name, value)}
        with one_line_errors():
            super().__init__(**given)
        object.__setattr__(self, "_given", frozenset(given))
        self._check_together()

    def given(self, name: str) -> bool:
        """Whether the caller gave this option, even if its value is the default."""
        return name in self._given

    def as_options(self) -> dict[str, Any]:
        """The options that were given, with their files read."""
        return {name: getattr(self, name) for name in OPTIONS if self.given(name)}

    def replace(self, **changes: Any) -> "Settings":
        return Settings(**self.as_options() | changes)

    def _check_together(self) -> None:
        if self.classic_given and self.strength is not None:
            raise ValueError(
                f"strength replaces the published algorithm's {self.classic_given[0]}; give only one"
            )
        for name in ("best_of", "search"):
            if getattr(self, name) > 1 and not self.samples_at_random:
                raise ValueError(f"{name} needs sampling: greedy and beam search give one text only")
        if self.search > 1 and self.best_of > 1:
            raise ValueError("search chooses among sentences, and best_of among whole texts; give only one")
        if self.suffix and self.chat:
            raise ValueError("a chat takes no suffix")
        if self.beams > 1:
            self._check_beams()
        if self.runs_until_it_ends:
            self.replace(length=MAX_LENGTH)  # This checks the guarantees, with room for all of them.
        else:
            check_guarantees(self)

    def _check_beams(self) -> None:
        if self.num_samples > self.beams:
            raise ValueError(f"{self.beams} beams give {self.beams} samples at most, not {self.num_samples}")
        if self._has_filter or self.temperature != 1:
            raise ValueError("beam search does not sample, so it takes no temperature, top_k, top_p or min_p")
        if self.logit_bias or self.counts_tokens:
            raise ValueError("beam search takes no logit_bias, presence_penalty or frequency_penalty")
        for name in ("suffix", "json_schema", "regex", "choice"):
            if getattr(self, name) not in (None, "", ()):
                raise ValueError(f"beam search takes no {name}; sample or decode greedily")

    @property
    def runs_until_it_ends(self) -> bool:
        """Whether only the model's context limits the text, and `length` is still to be set from that."""
        has_own_end = self.chat or self.json_schema is not None or self.regex is not None
        return has_own_end and not self.given("length")

    @property
    def ends_with_a_sentence(self) -> bool:
        """Before a suffix, it is the suffix that says whether the text has to."""
        return opens_a_sentence(self.suffix) if self.suffix else self.whole_sentences

    @property
    def samples_at_random(self) -> bool:
        return not (self.greedy or self.temperature == 0 or self.beams > 1)

    @property
    def counts_tokens(self) -> bool:
        """Whether a token is penalised for how often the new text has it."""
        return bool(self.presence_penalty or self.frequency_penalty)

    @property
    def classic_given(self) -> list[str]:
        return [name for name in CLASSIC if self.given(name)]

    @property
    def filters(self) -> tuple[int, float]:
        """top_k and top_p. With no filter given: 10 for the authors' algorithm, else a 0.9 nucleus."""
        if not self._has_filter:
            return (10, 1.0) if self.classic_given else (0, 0.9)
        return self.top_k or 0, self.top_p or 1.0

    @property
    def _has_filter(self) -> bool:
        return any(map(self.given, ("top_k", "top_p", "min_p")))

    def seeded(self) -> "Settings":
        return self.replace(seed=secrets.randbelow(2**31)) if self.seed is None else self

    def unsteered(self) -> dict[str, Any]:
        """The options of a fair baseline: the same decoder and seed, without steering or ranking."""
        options = {
            name: value
            for name, value in self.as_options().items()
            if not isinstance(OPTIONS[name].help, Steering)
        }
        if self.beams == 1:
            options["top_k"], options["top_p"] = self.filters
        return options

    def knob(self, name: str) -> Any:
        return getattr(self, name) if self.given(name) else CLASSIC[name]


def _is_left_out(name: str, value: object) -> bool:
    """None stands for "not given" where that is the default, and for a switch."""
    return value is None and (OPTIONS[name].default is None or OPTIONS[name].kind is bool)


def check_weight(weight: float) -> float:
    WEIGHTS.check("a weight", weight)
    return float(weight)


def check_prompts(prompts: Sequence[str], settings: Settings) -> None:
    total = len(prompts) * settings.num_samples * settings.best_of
    if total > MAX_SAMPLES:
        raise ValueError(f"{total:,} samples are more than the limit of {MAX_SAMPLES:,} a call")
    for prompt in prompts:
        check_text("a prompt", prompt)
