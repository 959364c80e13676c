"""Neither the end token nor a stop string may end the text before it has `min_length` tokens."""

from decoding.guarantees.rule import Redo, Rule


class MinLength(Rule):
    def objection(self) -> Redo | None:
        draft = self.draft
        if draft.finish_reason in ("end", "stop") and len(draft.text_tokens) < draft.settings.min_length:
            return Redo(keep=len(draft) - 1, avoid=True)
        return None
