"""The text stops after so many `sentences`."""

from decoding.guarantees.rule import LogProb, Redo, Rule
from decoding.guarantees.sentences import CONTEXT, starts_a_sentence


class SentenceCount(Rule):
    _ends: tuple[int, ...] = ()  # The number of tokens up to the end of each sentence.

    def is_reached(self) -> bool:
        """Whether the newest token is the first one after the sentences that were asked for."""
        return self.is_in_the_last() and self._has_new_sentence()

    def is_in_the_last(self) -> bool:
        return len(self._ends) + 1 >= (self.draft.settings.sentences or 0)

    def proposal(self, log_prob: LogProb) -> Redo | None:
        before, settings = len(self.draft) - 1, self.draft.settings
        suffix_ends_it = settings.suffix and not settings.ends_with_a_sentence
        if self.is_reached() and before >= self.rules.fewest_tokens() and not suffix_ends_it:
            return Redo(keep=before, finish_reason="sentence")
        if self._has_new_sentence():
            self._ends += (before,)
        return None

    def forget(self, keep: int) -> None:
        self._ends = tuple(end for end in self._ends if end < keep)

    def _has_new_sentence(self) -> bool:
        draft = self.draft
        start, end = draft.size_after(max(self._ends, default=0)), draft.size_after(len(draft) - 1)
        if not starts_a_sentence(draft.before(end, CONTEXT), draft.text[end:]):
            return False
        # A blank line is no sentence, and neither is a mark that only closes the prompt's last one.
        return any(map(str.isalnum, draft.text[start:end]))
