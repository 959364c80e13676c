"""Applies a draft's rules after each token, and remembers what they have ruled out or dictated."""

import copy
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from decoding.engine.draft import Draft, Token
from decoding.guarantees.bans import Bans
from decoding.guarantees.healing import Healing
from decoding.guarantees.min_length import MinLength
from decoding.guarantees.required import Required
from decoding.guarantees.rule import Redo, Rule
from decoding.guarantees.sentence_count import SentenceCount
from decoding.guarantees.structure import Structure
from decoding.guarantees.suffix import CleanJoins, OpenSentence
from decoding.guarantees.whole_sentences import WholeSentences

_MOST_AVOIDED = 2000  # Tokens that may be turned down at one place before the rules count as impossible.
_IMPOSSIBLE = "found no text that keeps to all the bans, required phrases and stop strings; allow more length"

Kind = TypeVar("Kind", bound=Rule)


class Rules:
    """The engine draws one of the `allowed` tokens, adds it to the draft, and calls `review`."""

    def __init__(self, draft: Draft) -> None:
        self.draft, settings = draft, draft.settings
        wanted: dict[type[Rule], object] = {  # In the order in which they are heard.
            Healing: draft.opening.held_back,
            Bans: settings.ban or settings.suffix,
            CleanJoins: settings.suffix,
            MinLength: settings.min_length,
            Required: settings.require,
            SentenceCount: settings.sentences,
            WholeSentences: settings.ends_with_a_sentence,
            OpenSentence: settings.suffix and not settings.ends_with_a_sentence,
            Structure: settings.json_schema is not None or settings.regex is not None,
        }
        self._rules: list[Rule] = []
        for kind in filter(wanted.get, wanted):
            self._rules.append(kind(self))  # A rule may ask about those before it.
        # By the number of tokens before them.
        self._avoided: dict[int, tuple[int, ...]] = {}
        self._dictated: dict[int, int] = {}
        self._promised = 0  # A stream may have shown this many tokens.

    def fork(self, twin_draft: Draft) -> "Rules":
        """An independent copy for a branch of the draft, which may have had tokens taken back."""
        twin = copy.copy(self)
        twin.draft, twin._avoided = twin_draft, dict(self._avoided)
        twin._rules = [rule.fork(twin) for rule in self._rules]
        if len(twin_draft) < len(self.draft):
            twin._promised = min(self._promised, len(twin_draft))
            twin._forget(len(twin_draft))
        return twin

    def allowed(self, drawable_V: np.ndarray) -> np.ndarray:
        """Those of the `drawable` tokens that may come next."""
        allowed_V = self._allowed(drawable_V)
        if not allowed_V.any():
            raise ValueError(_IMPOSSIBLE)
        return allowed_V

    def steers(self) -> bool:
        """Whether steering may act on the next token."""
        structure = self._find(Structure)
        return structure is None or structure.is_free()

    def review(self, logits_V: np.ndarray | None) -> None:
        """Judge the draft's newest token, which was drawn after these logits: the model's own, unsteered.

        This may take tokens back, or finish the draft. Without logits it only hears objections.
        """
        if (redo := self._first_objection()) is not None:
            self._carry_out(redo, None)
        elif logits_V is not None:
            self._hear_proposals(logits_V)
        if self._find(Structure):
            self._leave_dead_ends()
        if not self.draft.finish_reason:
            self._promised = self.firm_tokens()

    def objects(self) -> bool:
        """Whether the newest token breaks a rule. Unlike `review`, this changes nothing."""
        return self._first_objection() is not None

    def firm_tokens(self) -> int:
        """How many of the draft's tokens will never be taken back."""
        count = len(self.draft)
        # Bans come last: if another rule may take back the "m" of "warm", then "war" is still in doubt.
        for rule in reversed(self._rules):
            count = rule.firm_tokens(count)
        return max(count, self._promised)

    def missing_phrases(self) -> list[list[list[int]]]:
        """For each required phrase that is not yet in the text, its alternatives' token ids after a space."""
        required = self._find(Required)
        return required.missing_ids() if required else []

    # What the rules ask about each other.

    def fits(self, keep: int, tokens: Sequence[int]) -> bool:
        """Whether these tokens could follow the first `keep`, even if the text went no further."""
        draft = self.draft.branch()
        draft.take_back(keep)
        twin = self.fork(draft)
        healing = twin._find(Healing)
        first_V = healing.allowed() if healing else None
        for first in tokens[:1]:
            if first in self._avoided.get(keep, ()) or (first_V is not None and not first_V[first]):
                return False
        for token in tokens:
            draft.add(Token(token))
            if draft.finish_reason == "stop" or twin.objects():
                return False
        draft.finish_reason = "length"
        return not (draft.tokens and twin.objects())

    def fewest_tokens(self, to_add: int = 0) -> float:
        """How many tokens must stay if the text is to end, `to_add` more aside. Infinite if it cannot yet."""
        needed = [rule.tokens_needed() for rule in (self._find(Required), self._find(CleanJoins)) if rule]
        return max(self.draft.settings.min_length - to_add, 0, *needed)

    def kept_tokens(self) -> int:
        """How many tokens a ban should leave if it can: those shown, required, or that finish the prompt."""
        required, finishes_a_word = self._find(Required), bool(self.draft.opening.held_back.strip())
        return max(self._promised, required.last_end() if required else 0, finishes_a_word)

    def is_ending(self) -> bool:
        """Whether the text has all that was asked for, its required phrases aside."""
        sentences, structure = self._find(SentenceCount), self._find(Structure)
        return bool(sentences and sentences.is_reached()) or bool(structure and structure.is_whole())

    def is_in_last_sentence(self) -> bool:
        """Of the `sentences` that were asked for."""
        sentences = self._find(SentenceCount)
        return sentences is not None and sentences.is_in_the_last()

    def is_banned(self, text: str) -> bool:
        bans = self._find(Bans)
        return bans is not None and bans.phrases.find(text) is not None

    def is_banned_across(self, before: str, after: str) -> bool:
        """Whether a banned phrase would begin in one text and end in the next."""
        bans = self._find(Bans)
        span = bans and bans.phrases.find(before + after, len(before) + 1)
        return bool(span and span[0] < len(before))

    def is_dictated(self) -> bool:
        """Whether a rule chose the newest token."""
        return len(self.draft) - 1 in self._dictated

    def takes_phrases(self, count: int) -> bool:
        """Whether a required phrase may stand after `count` tokens. In JSON it may only in some strings."""
        structure = self._find(Structure)
        return structure is None or structure.in_field(count)

    def tokens_to_close(self) -> int:
        """How much of the length is set aside for a last full stop, or for closing a structure."""
        structure = self._find(Structure)
        return structure.tokens_to_close() if structure else int(self.draft.settings.ends_with_a_sentence)

    def _find(self, kind: type[Kind]) -> Kind | None:
        return next((rule for rule in self._rules if type(rule) is kind), None)

    def _allowed(self, drawable_V: np.ndarray) -> np.ndarray:
        count = len(self.draft)
        if count in self._dictated:
            return drawable_V & (np.arange(len(drawable_V)) == self._dictated[count])
        allowed_V = drawable_V.copy()
        for rule in self._rules:
            if (mask := rule.allowed()) is not None:
                allowed_V[: len(mask)] &= mask
        if avoided := self._avoided.get(count, ()):
            allowed_V[list(avoided) if len(avoided) <= _MOST_AVOIDED else slice(None)] = False
        return allowed_V

    def _first_objection(self) -> Redo | None:
        return next(filter(None, (rule.objection() for rule in self._rules)), None)

    def _hear_proposals(self, logits_V: np.ndarray) -> None:
        newest = self.draft.tokens[-1]

        def log_prob(token: int) -> float:
            return float(logits_V[token] - logits_V[newest.id]) + newest.log_prob

        for rule in self._rules:
            if (redo := rule.proposal(log_prob)) is not None:
                self._carry_out(redo, rule)
                return

    def _leave_dead_ends(self) -> None:
        """A grammar can lead to where every token is banned. Go back if that is possible, or else stop."""
        draft = self.draft
        while not draft.finish_reason and not self._allowed(np.ones(draft.tokenizer.vocab_size, bool)).any():
            if len(draft) > self._promised:
                self._carry_out(Redo(keep=len(draft) - 1, avoid=True), None)
            else:
                draft.finish_reason, draft.cut_short = "length", True

    def _carry_out(self, redo: Redo, proposer: Rule | None) -> None:
        draft, keep = self.draft, redo.keep
        if keep < self._promised:
            raise ValueError(_IMPOSSIBLE)
        if redo.avoid:
            self._avoided[keep] = (*self._avoided.get(keep, ()), draft.tokens[keep].id)
        draft.take_back(keep)
        draft.finish_reason, draft.cut_short = redo.finish_reason, redo.cut_short
        self._forget(keep, but=proposer if redo.dictate else None)
        self._dictated = dict(enumerate(redo.dictate, start=keep))

    def _forget(self, keep: int, but: Rule | None = None) -> None:
        self._avoided = {count: ids for count, ids in self._avoided.items() if count <= keep}
        self._dictated = {}
        for rule in self._rules:
            if rule is not but:
                rule.forget(keep)
