"""Applies a draft's rules after each token, and remembers what they have ruled out or dictated."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from decoding.engine.draft import Draft, Token
from decoding.guarantees.bans import Bans
from decoding.guarantees.endings import MinLength, WholeSentences
from decoding.guarantees.healing import Healing
from decoding.guarantees.required import Required
from decoding.guarantees.rule import Redo, Rule

_MOST_AVOIDED = 2000  # Tokens that may be turned down at one place before the rules count as impossible.
_IMPOSSIBLE = "found no text that keeps to all the bans, required phrases and stop strings; allow more length"


class Rules:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._rules = _simple_rules(draft)
        required = Required(draft, self._fits)
        if draft.settings.required:
            self._rules.append(required)
        if draft.settings.whole_sentences:
            self._rules.append(WholeSentences(draft, self._fits, required.tokens_needed))
        # By the number of tokens before them.
        self._avoided: dict[int, set[int]] = defaultdict(set)
        self._dictated: dict[int, int] = {}
        self._promised = 0  # A stream may have shown this many tokens.

    def is_watching(self) -> bool:
        """Whether the next token has to be reviewed."""
        return not self._draft.finish_reason and any(rule.is_watching() for rule in self._rules)

    def alarms(self) -> np.ndarray | None:
        """A mask of the tokens that it has to see before another is drawn, or None if that is all of them."""
        count = len(self._draft)
        if self._avoided.get(count) or count in self._dictated:  # These hold for one step only.
            return None
        masks = [rule.alarms() for rule in self._rules if rule.is_watching()]
        return masks[0] if len(masks) == 1 else None

    def firm_tokens(self) -> int:
        """How many of the draft's tokens will never be taken back."""
        return min((rule.firm_tokens() for rule in self._rules), default=len(self._draft))

    def allowed(self, drawable_V: np.ndarray) -> np.ndarray:
        """Those of the `drawable` tokens that may come next."""
        count, allowed_V = len(self._draft), drawable_V.copy()
        if count in self._dictated:
            allowed_V &= np.arange(len(allowed_V)) == self._dictated[count]
        for rule in self._rules:
            if (mask := rule.allowed()) is not None:
                allowed_V[: len(mask)] &= mask
        avoided = self._avoided.get(count, set())
        allowed_V[list(avoided)] = False
        if not allowed_V.any() or len(avoided) > _MOST_AVOIDED:
            raise ValueError(_IMPOSSIBLE)
        return allowed_V

    def objects(self) -> bool:
        return _first_objection(self._rules) is not None

    def review(self, logits_V: np.ndarray | None) -> None:
        """Judge the draft's newest token, which was drawn after these logits. With `alarms` it needs none."""
        if (redo := _first_objection(self._rules)) is not None:
            self._carry_out(redo, None)
        elif logits_V is not None:
            self._hear_proposals(logits_V)
        if not self._draft.finish_reason:
            self._promised = max(self._promised, self.firm_tokens())

    def _hear_proposals(self, logits_V: np.ndarray) -> None:
        log_probs_V = logits_V - logits_V.max()
        log_probs_V -= np.log(np.exp(log_probs_V).sum())
        for rule in self._rules:
            if (redo := rule.proposal(log_probs_V)) is not None:
                self._carry_out(redo, rule)
                return

    def _carry_out(self, redo: Redo, proposer: Rule | None) -> None:
        draft = self._draft
        if redo.keep < self._promised:
            raise ValueError(_IMPOSSIBLE)
        for count in range(redo.keep + 1, len(draft) + 1):
            self._avoided.pop(count, None)
        if redo.avoid:
            self._avoided[redo.keep].add(draft.tokens[redo.keep].id)
        self._dictated = dict(enumerate(redo.dictate, start=redo.keep))
        draft.take_back(redo.keep)
        draft.finish_reason = redo.finish_reason
        for rule in self._rules:
            if not (rule is proposer and redo.dictate):
                rule.forget(redo.keep)

    def _fits(self, keep: int, tokens: Sequence[int]) -> bool:
        """Try the tokens on a copy of the draft. They must stand even if a word ends after them."""
        twin = self._draft.branch()
        twin.take_back(keep)
        rules = _simple_rules(twin)
        masks = [mask for rule in rules if (mask := rule.allowed()) is not None]
        if tokens[0] in self._avoided.get(keep, ()) or not all(mask[tokens[0]] for mask in masks):
            return False
        for token in tokens:
            twin.add(Token(token))
            if twin.finish_reason == "stop" or _first_objection(rules):
                return False
        return all(rule.firm_tokens() == len(twin) for rule in rules)


def _simple_rules(draft: Draft) -> list[Rule]:
    """The rules that judge the text alone, and keep no state."""
    wanted = {
        Healing: draft.opening.held_back,
        Bans: draft.settings.bans,
        MinLength: draft.settings.min_length,
    }
    return [kind(draft) for kind, is_wanted in wanted.items() if is_wanted]


def _first_objection(rules: Sequence[Rule]) -> Redo | None:
    return next(filter(None, (rule.objection() for rule in rules)), None)
