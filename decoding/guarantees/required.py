"""Phrases that must appear, each at a place where the model finds it natural.

The missing phrases divide the rest of the text evenly. Around each such point the model writes on freely, and
says at every token how likely each phrase would have been to begin there. Then the phrase with the most
outstanding place is tried at its best few, and the text goes on from the one where all of it is likeliest.
"""

import copy
import functools
import math
import statistics
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Self

import regex

from decoding.engine.draft import Draft
from decoding.guarantees.checks import needed_phrases
from decoding.guarantees.matching import check_tokenizer
from decoding.guarantees.rule import LogProb, Redo, Rule
from decoding.settings import Settings
from gpt_keras.tokenizers import Tokenizer
from gpt_keras_common.phrases import folded, whole_words

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

_LONGEST_GAP = 60  # Tokens between phrases. In a long text the model may want to end well before the length.
_REACH = 15  # Places are sought this many tokens to either side of the even point. A stream waits as long.
_TRIED_PLACES = 3
_LAST_TOKENS = 3  # The search ends this far before the last possible place, so that a phrase can be followed.
_CONTEXT = 8  # Characters before a phrase that decide whether it begins a word.


def check_fit(tokenizer: Tokenizer, settings: Settings) -> None:
    """Refuse what this model cannot write, or not within the length."""
    if settings.json_schema is not None or settings.regex is not None:
        check_tokenizer(tokenizer)
    phrases = _phrases(tokenizer, settings)
    needed = sum(phrase.size for phrase in phrases) + bool(settings.ends_with_a_sentence and phrases)
    if needed > settings.length and not settings.runs_until_it_ends:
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


class _Alternative(NamedTuple):
    spelled: str  # As the model writes it: GPT-1 has no capitals, and spaces its punctuation.
    spaced: list[int]  # Its tokens after a space,
    bare: list[int]  # and at the start of a line or a quotation.


@dataclass(eq=False)
class _Phrase:
    alternatives: list[_Alternative]
    pattern: regex.Pattern[str]
    size: int  # The tokens of its shortest alternative.
    places: tuple[_Place, ...] = ()  # The best of the present search, best first.
    end: _End | None = None

    @property
    def lead(self) -> float:
        """How far its best place stands out. Bare log-probabilities only tell rare words from common."""
        return self.places[0].log_prob - statistics.fmean(place.log_prob for place in self.places)


def _phrases(tokenizer: Tokenizer, settings: Settings) -> list[_Phrase]:
    return [copy.copy(_phrase(tokenizer, tuple(choices))) for choices in needed_phrases(settings)]


@functools.lru_cache(maxsize=256)
def _phrase(tokenizer: Tokenizer, choices: tuple[str, ...]) -> _Phrase:
    alternatives = []
    for typed in choices:
        bare = tokenizer.encode_within(typed)
        spelled = tokenizer.decode(bare)
        is_changed = folded(spelled) != folded(typed) or spelled.count("\n") != typed.count("\n")
        if is_changed or set(tokenizer.end_ids) & set(bare):
            why = f": it comes out as {spelled!r}" if is_changed else ", which holds its end token"
            raise ValueError(f"this model cannot write the required phrase {typed!r}{why}")
        alternatives.append(_Alternative(spelled, tokenizer.encode(f" {typed}"), bare))
    pattern = whole_words(alternative.spelled for alternative in alternatives)
    return _Phrase(alternatives, pattern, min(len(alternative.spaced) for alternative in alternatives))


class _Trials:
    """Writes a phrase at each of its places, the latest first, and then returns to the best."""

    def __init__(self, draft: Draft, places: tuple[_Place, ...]) -> None:
        self._written = [token.id for token in draft.tokens]
        *self._untried, self.current = sorted(places, key=lambda place: place.start)
        self._best: _Place | None = None

    def is_writing(self, draft: Draft) -> bool:
        return len(draft) < self.current.start + len(self.current.tokens)

    def next_redo(self, draft: Draft) -> Redo | None:
        """The way to the next place, once the phrase stands at the current one. None if it stays there."""
        here = self.current
        log_prob = sum(token.log_prob for token in draft.tokens[here.start :])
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
    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        settings = self.draft.settings
        self._phrases = _phrases(self.draft.tokenizer, settings)
        self._trials: _Trials | None = None
        # Such a text may be over long before its length, so every place counts from the start.
        self._ends_by_itself = bool(settings.sentences) or settings.json_schema is not None

    def fork(self, rules: "Rules") -> Self:
        twin = super().fork(rules)
        twin._phrases, twin._trials = list(map(copy.copy, self._phrases)), copy.copy(self._trials)
        return twin

    def missing_ids(self) -> list[list[list[int]]]:
        return [[list(choice.spaced) for choice in phrase.alternatives] for phrase in self._missing()]

    def last_end(self) -> int:
        """The number of tokens up to the end of the last phrase that is in the text."""
        return max((phrase.end.tokens for phrase in self._phrases if phrase.end), default=0)

    def tokens_needed(self) -> float:
        """The fewest tokens that the text may end with: infinite while a phrase is missing."""
        return math.inf if self._missing() else self.last_end()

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

    def proposal(self, log_prob: LogProb) -> Redo | None:
        if self._trials is None:
            wrote_one = self._note_new_phrases(since=len(self.draft) - 1)
            return None if wrote_one or not self._missing() else self._search(log_prob)
        if self._trials.is_writing(self.draft):
            return None
        redo = self._trials.next_redo(self.draft)
        if redo is None:
            self._note_new_phrases(since=self._trials.current.start)
            self._trials = None
        return redo

    def firm_tokens(self, count: int) -> int:
        starts = [place.start for phrase in self._phrases for place in phrase.places]
        if self._missing():  # One token stays in reach, in case no phrase can follow it.
            starts.append(max(0, len(self.draft) - 1))
        return min([count, *starts, *(end.tokens for _, end in self._open_ends(count))])

    def forget(self, keep: int) -> None:
        self._trials = None
        for phrase in self._phrases:
            phrase.places = tuple(place for place in phrase.places if place.start < keep)
            if phrase.end and phrase.end.tokens > keep:
                phrase.end = None

    def _search(self, log_prob: LogProb) -> Redo | None:
        """Note how well each phrase would stand in place of the newest token. At the end, try one."""
        start, missing, last_end = len(self.draft) - 1, self._missing(), self.last_end()
        latest = self.draft.settings.length - self.rules.tokens_to_close()
        latest -= sum(phrase.size for phrase in missing)
        gap = min(_LONGEST_GAP, (latest - last_end) / (len(missing) + 1))
        reach = min(_REACH, gap)
        search_end = min(last_end + gap + reach, latest - _LAST_TOKENS)
        search_start = 0 if self._ends_by_itself else min(last_end + gap - reach, search_end)
        is_ending = self.rules.is_ending()
        is_past_the_end = is_ending and bool(self.draft.settings.sentences)  # It began one sentence too many.
        if start >= search_start and self.rules.takes_phrases(start) and not is_past_the_end:
            for phrase in missing:
                self._note_place(phrase, start, latest, log_prob)

        placeable = [phrase for phrase in missing if phrase.places]
        if placeable and (start >= search_end or is_ending):
            self._trials = _Trials(self.draft, max(placeable, key=lambda phrase: phrase.lead).places)
            return Redo(keep=self._trials.current.start, dictate=self._trials.current.tokens)
        if is_ending and self.draft.settings.json_schema is not None:
            raise ValueError("the JSON has no free string for a required phrase; make such a field required")
        if start >= latest:  # No phrase can stand here, and there is no later place.
            return Redo(keep=start - 1, avoid=True)
        return None

    def _note_place(self, phrase: _Phrase, start: int, latest: int, log_prob: LogProb) -> None:
        previous = self.draft.before(self.draft.size_after(start), _CONTEXT)
        spellings = [alternative.spaced for alternative in phrase.alternatives]
        for alternative in phrase.alternatives:
            if phrase.pattern.match(previous + alternative.spelled, len(previous)):  # It needs no space.
                spellings.append(alternative.bare)
        for tokens in sorted(spellings, key=lambda tokens: -log_prob(tokens[0])):
            place = _Place(log_prob(tokens[0]), start, tokens)
            has_room = start + len(tokens) - phrase.size <= latest
            is_good = len(phrase.places) < _TRIED_PLACES or place > phrase.places[-1]
            if has_room and is_good and self.rules.fits(start, tokens):
                phrase.places = tuple(sorted([*phrase.places, place], reverse=True)[:_TRIED_PLACES])
                return

    def _note_new_phrases(self, since: int) -> bool:
        """Whether a missing phrase ends after the first `since` tokens. If so, a new search begins."""
        draft, any_new = self.draft, False
        for phrase in self._missing() if self.rules.takes_phrases(len(draft) - 1) else ():
            if ends := self._found(phrase, after=draft.size_after(since)):
                phrase.end, any_new = _End(len(draft), ends[0]), True
        if any_new:
            for phrase in self._phrases:
                phrase.places = ()
        return any_new

    def _found(self, phrase: _Phrase, after: int) -> list[int]:
        """The positions in the text, past `after`, at which the whole phrase ends."""
        start = max(0, after - max(len(alternative.spelled) for alternative in phrase.alternatives))
        size = len(self.draft.text)
        text = self.draft.before(size, size - start + _CONTEXT)
        offset = size - len(text)
        ends = [
            offset + match.end() for match in phrase.pattern.finditer(text, start - offset, overlapped=True)
        ]
        return [end for end in ends if end > after]

    def _missing(self) -> list[_Phrase]:
        return [phrase for phrase in self._phrases if phrase.end is None]

    def _open_ends(self, count: int) -> list[tuple[_Phrase, _End]]:
        """The phrases that no character follows in the text of `count` tokens."""
        size = self.draft.size_after(count)
        return [
            (phrase, phrase.end) for phrase in self._phrases if phrase.end and size <= phrase.end.characters
        ]
