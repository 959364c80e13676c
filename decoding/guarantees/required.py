"""Phrases that must appear, each at a place where the model finds it natural.

The missing phrases divide the rest of the text evenly. Around each such point the model writes on freely, and
says at every token how likely each phrase would have been to begin there. Then the phrase with the most
outstanding place is tried at its best few, and the text goes on from the one where all of it is likeliest.
"""

import math
import re
import statistics
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from decoding.engine.draft import Draft
from decoding.guarantees.rule import Fits, Redo, Rule
from decoding.settings import Settings
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.phrases import whole_words

_LONGEST_GAP = 60  # Tokens between phrases. In a long text the model may want to end well before the length.
_REACH = 15  # Places are sought this many tokens to either side of the even point. A stream waits as long.
_TRIED_PLACES = 3
_LAST_TOKENS = 3  # The search ends this far before the last possible place, so that a phrase can be followed.
_CONTEXT = 8  # Characters before a phrase that decide whether it begins a word.


def check_fit(tokenizer: Tokenizer, settings: Settings) -> None:
    """Refuse phrases that the model cannot write, or not within the length."""
    phrases = [_Phrase.of(tokenizer, text) for text in settings.required]
    for phrase, text in zip(phrases, settings.required, strict=True):
        has_unknown_letters = phrase.spelled.count("<unk>") > text.count("<unk>")
        if has_unknown_letters or set(tokenizer.end_ids) & set(phrase.spaced) or not phrase.spaced:
            raise ValueError(f"this model cannot write the required phrase {text!r}")
    needed = sum(len(phrase.spaced) for phrase in phrases) + bool(settings.whole_sentences and phrases)
    if needed > settings.length:
        raise ValueError(f"the required phrases take {needed} tokens, and length is {settings.length}")


class _Place(NamedTuple):
    """Where a phrase might go."""

    log_prob: float  # Of its first token or, once it has been tried, of the whole of it.
    start: int  # The number of tokens before it.
    tokens: list[int]


class _End(NamedTuple):
    """Where a phrase that is in the text ends."""

    tokens: int
    characters: int


@dataclass(eq=False)
class _Phrase:
    spaced: list[int]  # Its tokens after a space,
    bare: list[int]  # and at the start of a line or a quotation.
    spelled: str  # As the model writes it: GPT-1 has no capitals, and spaces its punctuation.
    pattern: re.Pattern[str]
    places: list[_Place] = field(default_factory=list)  # The best of the present search, best first.
    end: _End | None = None

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str) -> "_Phrase":
        bare = tokenizer.encode_within(text)
        spelled = tokenizer.decode(bare)
        return cls(tokenizer.encode(f" {text}"), bare, spelled, whole_words([spelled]))

    @property
    def lead(self) -> float:
        """How far its best place stands out. Bare log-probabilities only tell rare words from common."""
        return self.places[0].log_prob - statistics.fmean(place.log_prob for place in self.places)


class _Trials:
    """Writes a phrase at each of its places, the latest first, and then returns to the best."""

    def __init__(self, draft: Draft, places: list[_Place]) -> None:
        self._draft, self._written = draft, [token.id for token in draft.tokens]
        self._untried = sorted(places, key=lambda place: place.start)
        self._best: _Place | None = None
        self.current = self._untried.pop()

    @property
    def is_writing(self) -> bool:
        return len(self._draft) < self.current.start + len(self.current.tokens)

    def next_redo(self) -> Redo | None:
        """The way to the next place, once the phrase stands at the current one. None if it stays there."""
        here = self.current
        log_prob = sum(token.log_prob for token in self._draft.tokens[here.start :])
        if self._best is None or log_prob > self._best.log_prob:
            self._best = here._replace(log_prob=log_prob)
        best = self._best
        # A whole phrase is no likelier than its first token, so some places need no trial.
        self._untried = [place for place in self._untried if place.log_prob > best.log_prob]
        if self._untried:
            self.current = self._untried.pop()
            return Redo(keep=self.current.start, dictate=self.current.tokens)
        if (best.start, best.tokens) == (here.start, here.tokens):
            return None
        self.current = best
        return Redo(keep=here.start, dictate=[*self._written[here.start : best.start], *best.tokens])


class Required(Rule):
    def __init__(self, draft: Draft, fits: Fits) -> None:
        super().__init__(draft)
        self._fits = fits
        self._phrases = [_Phrase.of(draft.tokenizer, text) for text in draft.settings.required]
        self._trials: _Trials | None = None
        self._length = draft.settings.length - bool(draft.settings.whole_sentences)  # A full stop needs room.

    def tokens_needed(self) -> float:
        """The fewest tokens that the text may end with: infinite while a phrase is missing."""
        return math.inf if self._missing() else self._last_end()

    def is_watching(self) -> bool:
        may_be_cut = bool(self.draft.settings.stops)
        return bool(self._missing() or self._open_ends(len(self.draft))) or may_be_cut

    def objection(self) -> Redo | None:
        """A phrase may not grow into a longer word, and the text may not end without one."""
        draft = self.draft
        for phrase, end in self._open_ends(len(draft) - 1):
            if end.characters not in self._found(phrase, after=end.characters - 1):
                return Redo(keep=end.tokens, avoid=True)
        ended_early = draft.finish_reason in ("end", "stop")
        if ended_early and not all(phrase.pattern.search(draft.text) for phrase in self._phrases):
            return Redo(keep=len(draft) - 1, avoid=True)
        return None

    def proposal(self, log_probs_V: np.ndarray) -> Redo | None:
        if self._trials is None:
            wrote_one = self._note_new_phrases(since=len(self.draft) - 1)
            return None if wrote_one or not self._missing() else self._search(log_probs_V)
        if self._trials.is_writing:
            return None
        redo = self._trials.next_redo()
        if redo is None:
            self._note_new_phrases(since=self._trials.current.start)
            self._trials = None
        return redo

    def firm_tokens(self) -> int:
        count = len(self.draft)
        starts = [place.start for phrase in self._phrases for place in phrase.places]
        if self._missing():  # One token stays in reach, in case no phrase can follow it.
            starts.append(max(0, count - 1))
        return min([count, *starts, *(end.tokens for _, end in self._open_ends(count))])

    def forget(self, keep: int) -> None:
        self._trials = None
        for phrase in self._phrases:
            phrase.places = [place for place in phrase.places if place.start < keep]
            if phrase.end and phrase.end.tokens > keep:
                phrase.end = None

    def _search(self, log_probs_V: np.ndarray) -> Redo | None:
        """Note how well each phrase would stand in place of the newest token. At the end, try one."""
        start, missing, last_end = len(self.draft) - 1, self._missing(), self._last_end()
        latest = self._length - sum(len(phrase.spaced) for phrase in missing)
        gap = min(_LONGEST_GAP, (latest - last_end) / (len(missing) + 1))
        reach = min(_REACH, gap)
        search_end = min(last_end + gap + reach, latest - _LAST_TOKENS)
        if start >= min(last_end + gap - reach, search_end):
            for phrase in missing:
                self._note_place(phrase, start, latest, log_probs_V)

        placeable = [phrase for phrase in missing if phrase.places]
        if start >= search_end and placeable:
            self._trials = _Trials(self.draft, max(placeable, key=lambda phrase: phrase.lead).places)
            return Redo(keep=self._trials.current.start, dictate=self._trials.current.tokens)
        if start >= latest:  # No phrase can stand here, and there is no later place.
            return Redo(keep=start - 1, avoid=True)
        return None

    def _note_place(self, phrase: _Phrase, start: int, latest: int, log_probs_V: np.ndarray) -> None:
        previous = self.draft.before(self.draft.size_after(start), 1)
        needs_no_space = phrase.pattern.match(previous + phrase.spelled, len(previous))
        spellings = [phrase.spaced, phrase.bare] if needs_no_space else [phrase.spaced]
        for tokens in sorted(spellings, key=lambda tokens: -log_probs_V[tokens[0]]):
            place = _Place(float(log_probs_V[tokens[0]]), start, tokens)
            has_room = start + len(tokens) - len(phrase.spaced) <= latest
            is_good = len(phrase.places) < _TRIED_PLACES or place > phrase.places[-1]
            if has_room and is_good and self._fits(start, tokens):
                phrase.places = sorted([*phrase.places, place], reverse=True)[:_TRIED_PLACES]
                return

    def _note_new_phrases(self, since: int) -> bool:
        """Whether a missing phrase ends after the first `since` tokens. If so, a new search begins."""
        draft, any_new = self.draft, False
        for phrase in self._missing():
            if ends := self._found(phrase, after=draft.size_after(since)):
                phrase.end, any_new = _End(len(draft), ends[0]), True
        if any_new:
            for phrase in self._phrases:
                phrase.places = []
        return any_new

    def _found(self, phrase: _Phrase, after: int) -> list[int]:
        """The positions in the text, past `after`, at which the whole phrase ends."""
        start = max(0, after - len(phrase.spelled))
        context = self.draft.before(start, _CONTEXT)
        matches = phrase.pattern.finditer(context + self.draft.text[start:], len(context))
        ends = [start + match.end() - len(context) for match in matches]
        return [end for end in ends if end > after]

    def _missing(self) -> list[_Phrase]:
        return [phrase for phrase in self._phrases if phrase.end is None]

    def _last_end(self) -> int:
        return max((phrase.end.tokens for phrase in self._phrases if phrase.end), default=0)

    def _open_ends(self, count: int) -> list[tuple[_Phrase, _End]]:
        """The phrases that no character follows in the text of `count` tokens."""
        size = self.draft.size_after(count)
        return [
            (phrase, phrase.end) for phrase in self._phrases if phrase.end and size <= phrase.end.characters
        ]
