"""Phrases that must appear, each at a place where the model finds it natural.

At every token, the model says how likely a missing phrase would have been to begin there. Where that is among
the best seen so far, the phrase is written on trial, and it stays if the model finds the whole of it likely
enough. The bar falls as the phrase's share of the text runs out, and at the last moment there is none.

The constants were tuned on gpt2, on prompts and phrases outside the evaluation protocol.
"""

import math
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from decoding.engine.draft import Draft
from decoding.guarantees.phrases import whole_words
from decoding.guarantees.rule import Fits, Redo, Rule
from decoding.settings import Settings
from gpt_keras.tokenizers import Tokenizer

# A place is judged against the best one so far, in nats. It must be this much better at first,
_FIRST_MARGIN = 2.0
_LAST_MARGIN = -3.0  # and may be this much worse when the phrase's share of the text is used up.
_GATE = (
    2.5  # A trial costs passes, so it needs a first token that is within this of the bar for first tokens.
)
_WATCH_FIRST = 4  # Tokens that pass before the first trial, so that there is something to compare with.
_LONGEST_SHARE = 60  # In a long text, a phrase's share is this many tokens: the model may want to end early.
_SPARE_TOKENS = 2  # The last moment comes this much sooner, in case a ban stands in the way.
_CONTEXT = 8  # Characters before a phrase that decide whether it begins a word.


def check_fit(tokenizer: Tokenizer, settings: Settings) -> None:
    """Refuse phrases that the model cannot write, or not within the length."""
    phrases = [_Phrase.of(tokenizer, text) for text in settings.required]
    for phrase, text in zip(phrases, settings.required, strict=True):
        has_unknown_letters = phrase.spelled.count("<unk>") > text.count("<unk>")
        if has_unknown_letters or tokenizer.end_id in phrase.spaced or not phrase.spaced:
            raise ValueError(f"this model cannot write the required phrase {text!r}")
    needed = sum(len(phrase.spaced) for phrase in phrases) + (settings.whole_sentences and bool(phrases))
    if needed > settings.length:
        raise ValueError(f"the required phrases take {needed} tokens, and length is {settings.length}")


@dataclass(eq=False)
class _Phrase:
    spaced: list[int]  # Its tokens after a space,
    bare: list[int]  # and at the start of a line or a quotation.
    spelled: str  # As the model writes it: GPT-1 has no capitals, and spaces its punctuation.
    pattern: re.Pattern[str]
    # The best log-probabilities so far, of its first token and of the whole of it.
    best_first: float = -math.inf
    best_whole: float = -math.inf
    tried_at: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str) -> "_Phrase":
        bare = tokenizer.encode(text)
        spelled = tokenizer.decode(bare)
        return cls(tokenizer.encode(f" {text}"), bare, spelled, whole_words([spelled]))


class _Trial(NamedTuple):
    phrase: _Phrase
    start: int
    end: int
    margin: float


class _Place(NamedTuple):
    """Where a phrase ends."""

    tokens: int
    characters: int


class Required(Rule):
    def __init__(self, draft: Draft, fits: Fits) -> None:
        super().__init__(draft)
        self._fits = fits
        self._phrases = [_Phrase.of(draft.tokenizer, text) for text in draft.settings.required]
        self._placed: dict[_Phrase, _Place] = {}
        self._trial: _Trial | None = None
        self._last_token = (
            draft.settings.length - draft.settings.whole_sentences
        )  # A full stop needs room too.

    def tokens_needed(self) -> float:
        """The fewest tokens that the text may end with: infinite while a phrase is missing."""
        return math.inf if self._missing() else self._last_place()

    def is_watching(self) -> bool:
        may_be_cut = bool(self.draft.settings.stops)
        may_grow = any(self._is_open(place, len(self.draft)) for place in self._placed.values())
        return bool(self._missing()) or may_be_cut or may_grow

    def objection(self) -> Redo | None:
        """A phrase may not grow into a longer word, and the text may not end without one."""
        draft = self.draft
        for phrase, place in self._placed.items():
            if self._is_open(place, len(draft) - 1) and not self._ends_at(phrase, place.characters):
                return Redo(keep=place.tokens, avoid=True)
        ended_early = draft.finish_reason in ("end", "stop")
        if ended_early and not all(phrase.pattern.search(draft.text) for phrase in self._phrases):
            return Redo(keep=len(draft) - 1, avoid=True)
        return None

    def proposal(self, log_probs_V: np.ndarray) -> Redo | None:
        trial = self._trial
        if trial and len(self.draft) < trial.end:
            return None
        self._trial = None
        if trial and not self._passes(trial):
            return Redo(keep=trial.start)
        self._note_new_phrases(since=trial.start if trial else len(self.draft) - 1)
        return None if trial or not self._missing() else self._next_trial(log_probs_V)

    def firm_tokens(self) -> int:
        count = len(self.draft)
        if self._missing():  # One token stays in reach, in case no phrase can follow it.
            return max(0, (self._trial.start if self._trial else count) - 1)
        return min([count, *(place.tokens for place in self._placed.values() if self._is_open(place, count))])

    def forget(self, keep: int) -> None:
        self._placed = {phrase: place for phrase, place in self._placed.items() if place.tokens <= keep}
        self._trial = None

    def _missing(self) -> list[_Phrase]:
        return [phrase for phrase in self._phrases if phrase not in self._placed]

    def _last_place(self) -> int:
        return max((place.tokens for place in self._placed.values()), default=0)

    def _is_open(self, place: _Place, count: int) -> bool:
        """Whether no character follows this place in the text of `count` tokens."""
        return self.draft.size_after(count) <= place.characters

    def _ends_at(self, phrase: _Phrase, position: int) -> bool:
        return position in self._ends(phrase, position - 1)

    def _ends(self, phrase: _Phrase, after: int) -> list[int]:
        """The positions in the text, past `after`, at which the whole phrase ends."""
        start = max(0, after - len(phrase.spelled))
        context = self.draft.before(start, _CONTEXT)
        found = phrase.pattern.finditer(context + self.draft.text[start:], len(context))
        return [end for match in found if (end := start + match.end() - len(context)) > after]

    def _note_new_phrases(self, since: int) -> None:
        """Those that end after the first `since` tokens. The model may have written one by itself."""
        draft = self.draft
        for phrase in self._missing():
            if ends := self._ends(phrase, draft.size_after(since)):
                self._placed[phrase] = _Place(len(draft), ends[0])

    def _passes(self, trial: _Trial) -> bool:
        log_prob = sum(token.log_prob for token in self.draft.tokens[trial.start : trial.end])
        best_before = trial.phrase.best_whole
        trial.phrase.best_whole = max(best_before, log_prob)
        if best_before == -math.inf:  # With nothing to compare with, only time running out lets it stay.
            return trial.margin <= 0
        return log_prob >= best_before + trial.margin

    def _next_trial(self, log_probs_V: np.ndarray) -> Redo | None:
        """Write a phrase in place of the newest token, if this is a promising place or the last one."""
        start, missing = len(self.draft) - 1, self._missing()
        needed = sum(len(phrase.spaced) for phrase in missing)
        spare = self._last_token - start - needed
        margin = -math.inf if spare <= _SPARE_TOKENS else self._margin(start, needed, len(missing))

        promising = []
        for phrase in missing:
            for tokens in (phrase.spaced, phrase.bare):
                lead = log_probs_V[tokens[0]] - phrase.best_first
                has_room = len(tokens) - len(phrase.spaced) <= spare
                may_try = margin == -math.inf or (start >= _WATCH_FIRST and start not in phrase.tried_at)
                if has_room and may_try and lead >= margin - _GATE:
                    promising.append((min(lead, _FIRST_MARGIN), log_probs_V[tokens[0]], phrase, tokens))
        for phrase in missing:
            phrase.best_first = max(phrase.best_first, *log_probs_V[[phrase.spaced[0], phrase.bare[0]]])

        for *_, phrase, tokens in sorted(promising, key=lambda entry: entry[:2], reverse=True):
            if (tokens == phrase.spaced or self._needs_no_space(phrase, start)) and self._fits(start, tokens):
                phrase.tried_at.add(start)
                self._trial = _Trial(phrase, start, start + len(tokens), margin)
                return Redo(keep=start, dictate=tokens)
        if spare <= 0:  # No phrase can stand here, and there is no later place.
            return Redo(keep=start - 1, avoid=True)
        return None

    def _margin(self, start: int, needed: int, missing: int) -> float:
        """The missing phrases share the free tokens with one another, and with the text's ending."""
        last = self._last_place()
        share = min(_LONGEST_SHARE, (self._last_token - last - needed) / (missing + 0.5))
        return _FIRST_MARGIN + (_LAST_MARGIN - _FIRST_MARGIN) * (start - last) / share

    def _needs_no_space(self, phrase: _Phrase, count: int) -> bool:
        previous = self.draft.before(self.draft.size_after(count), 1)
        return bool(phrase.pattern.match(previous + phrase.spelled, len(previous)))
