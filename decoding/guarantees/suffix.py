"""A passage that a `suffix` follows joins both sides cleanly, and copies neither.

`WholeSentences` ends the passage if the suffix opens a sentence, and otherwise `OpenSentence` does.
"""

import math
from typing import TYPE_CHECKING, NamedTuple

import regex

from decoding.engine.draft import Draft
from decoding.guarantees.joins import gap, is_doubled, leads_into
from decoding.guarantees.rule import LogProb, Redo, Rule
from decoding.guarantees.sentences import CONTEXT, ends_a_sentence
from decoding.guarantees.whole_sentences import closing_start
from gpt_keras_common.phrases import folded

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

_COPIED_WORDS = 4  # So many words in a row from either side are a copy,
_NEARBY = 2000  # if they stand within this many characters of the passage.
_JOIN = 2  # The passage's first characters, which say how it meets the prompt.
_WORD = regex.compile(r"\w+")
_GOES_ON_WITH_A_WORD = regex.compile(r"['’-]|\p{M}|\Z")


def copies(draft: Draft) -> tuple[str, ...]:
    """The phrases that `Bans` keeps out of such a passage. A required phrase may be a copy."""
    suffix, found = draft.settings.suffix, []
    for side in (draft.opening.prompt[-_NEARBY:], suffix[:_NEARBY]) if suffix else ():
        words = list(_WORD.finditer(side))
        runs = zip(words, words[_COPIED_WORDS - 1 :], strict=False)
        found += [side[first.start() : last.end()] for first, last in runs]
    required = folded("\n".join(draft.settings.require))
    return tuple(run for run in found if not required or folded(run) not in required)


def suffix_ids(draft: Draft, most: int) -> list[int]:
    """The suffix's first tokens, as they follow a passage."""
    suffix = draft.settings.suffix
    return draft.tokenizer.encode_within(gap("a", suffix) + suffix[: 16 * most])[:most]


class CleanJoins(Rule):
    """The passage begins cleanly. An end token or a stop string ends it only where the suffix can follow."""

    def objection(self) -> Redo | None:
        draft, prompt = self.draft, self.draft.opening.prompt
        if draft.size_after(len(draft) - 1) < _JOIN:
            runs_on = gap(prompt, draft.text) and not draft.settings.finish_word
            if runs_on or is_doubled(prompt, draft.text):
                return Redo(keep=0, avoid=True)
        if draft.finish_reason in ("end", "stop") and not _can_end(self.rules, len(draft.text)):
            return Redo(keep=len(draft) - 1, avoid=True)
        return None

    def tokens_needed(self) -> float:
        """The passage has a word at least."""
        word = _WORD.search(self.draft.text)
        return self.draft.tokens_before(word.start()) + 1 if word else math.inf

    def firm_tokens(self, count: int) -> int:
        """White space at the end is held back, since the suffix may bring its own."""
        size = self.draft.size_after(count)
        if size < _JOIN:
            return 0
        return min(count, self.draft.tokens_before(len(self.draft.text[:size].rstrip())))


class _Cut(NamedTuple):
    log_prob: float  # Of the suffix's first token there.
    keep: int


class OpenSentence(Rule):
    """Cuts the passage's last sentence after the word where the model most expected the suffix.

    The last sentence is the last of `sentences`, or the prompt's own if that is open, or else the one that
    reaches the closing stretch. Until then the latest word serves, in case no better place comes.
    """

    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        draft, prompt = self.draft, self.draft.opening.prompt
        self._first_id = (suffix_ids(draft, 1) or [draft.tokenizer.start_id])[0]
        is_open = bool(prompt.rpartition("\n")[2].strip()) and not ends_a_sentence(prompt)
        self._is_inside = is_open and not draft.settings.sentences
        self._cut: _Cut | None = None

    def proposal(self, log_prob: LogProb) -> Redo | None:
        draft, before = self.draft, len(self.draft) - 1
        if draft.finish_reason in ("end", "stop"):
            return None
        is_last = self._is_inside or self.rules.is_in_last_sentence()
        is_last = is_last or before >= closing_start(draft.settings.length)
        self._note_cut(_Cut(log_prob(self._first_id) if is_last else -math.inf, before))
        if draft.finish_reason == "length":
            return self._end_at_the_length()
        newest = draft.text[draft.size_after(before) :]
        if not (is_last and ("\n" in newest or (newest and ends_a_sentence(draft.text)))):
            return None
        if self._cut and self._cut.log_prob > -math.inf:
            return Redo(keep=self._cut.keep, finish_reason="stop")
        # The sentence that the suffix is to finish must not end before it has a place for it.
        could_end = before >= self.rules.fewest_tokens() and not self.rules.is_dictated()
        return Redo(keep=before, avoid=True) if self._is_inside and could_end else None

    def firm_tokens(self, count: int) -> int:
        return min(count, self._cut.keep) if self._cut else count

    def forget(self, keep: int) -> None:
        if self._cut and self._cut.keep > keep:
            self._cut = None

    def _note_cut(self, cut: _Cut) -> None:
        """Remember the place before the newest token, if a word ends there and no earlier place is better."""
        if (self._cut and cut < self._cut) or cut.keep < self.rules.fewest_tokens():
            return
        size = self.draft.size_after(cut.keep)
        text, following = self.draft.text[:size], self.draft.text[size:]
        is_between_words = not (gap(text, following) or _GOES_ON_WITH_A_WORD.match(following))
        if is_between_words and _can_end(self.rules, size) and self.rules.fits(cut.keep, []):
            self._cut = cut

    def _end_at_the_length(self) -> Redo | None:
        """With no place to cut at, the last token has to be one, unless it is part of a required phrase."""
        draft = self.draft
        if self._cut:
            return Redo(keep=self._cut.keep, finish_reason="stop")
        if _can_end(self.rules, len(draft.text)) or self.rules.kept_tokens() >= len(draft):
            return None
        return Redo(keep=len(draft) - 1, avoid=True)


def _can_end(rules: "Rules", size: int) -> bool:
    """Whether the suffix can follow so many characters of the passage."""
    text, suffix = rules.draft.text[:size].rstrip()[-CONTEXT:], rules.draft.settings.suffix[:CONTEXT]
    if not (_WORD.search(text) and leads_into(text, suffix)):
        return False
    return not rules.is_banned_across(text, gap(text, suffix) + suffix)
