"""The text fits a `json_schema` or a `regex`.

llguidance gives the mask of the tokens that may come next. A mask does not make a text end, so this rule
also keeps a way to close it, and writes that when the length runs out or the model rambles.
"""

import json
import math
from typing import TYPE_CHECKING, Self

import numpy as np

from decoding.guarantees.grammar import grammar_of, without_values
from decoding.guarantees.json_position import COMMA, Position
from decoding.guarantees.matching import matcher_of, vocabulary_of
from decoding.guarantees.rule import LogProb, Redo, Rule
from decoding.guarantees.sentences import CONTEXT, starts_a_sentence

if TYPE_CHECKING:
    from decoding.guarantees.rules import Rules

# Where no length is given: how many tokens each of these may take before it is closed. For a number it is
# characters, so that it fits in 64 bits.
_PATIENCE: dict[str | bytes, int] = {"number": 16, "string": 64, b"]": 128, b"}": 256, "text": 512}
_CHAT_PATIENCE = 8  # Times as many. A chat model knows when to stop, and may have been asked for much.
_LONGEST_WORD = 48  # Tokens of a string that is no prose, such as an address. A chat gets no more.
_SEPARATORS = [b"@", b":", b"-", b".", b"/", b"_"]  # What such a string may lack,
_SOON = 8  # if it could then end within so many bytes.
_FIELD_TOKENS = 5  # A long string or array leaves so many for each later field, or a price of 26 would be 2.
_TO_SENTENCE, _TO_WORD = 10, 3  # It ends up to so many tokens sooner, at the end of a sentence or of a word.
_NUMBER_ENDINGS = [b",", b"}", b"]"]
_NEAR = 128  # A way to close is kept ready from about this many tokens before the limit,
_TIGHT = 4  # and checked against the other rules once it leaves fewer than this many to spare.


class Structure(Rule):
    def __init__(self, rules: "Rules") -> None:
        super().__init__(rules)
        draft, settings = self.draft, self.draft.settings
        self._vocabulary = vocabulary_of(draft.tokenizer)
        self._is_json = settings.json_schema is not None
        self._fields = {json.dumps(name, ensure_ascii=False)[1:-1].encode() for name in settings.steer_fields}
        schema = settings.json_schema
        if schema is not None and settings.ban:
            schema = without_values(schema, rules.is_banned)
        grammar = grammar_of(schema, settings.regex, draft.opening.held_back)
        self._start = matcher_of(draft.tokenizer, grammar)
        self._matcher = self._start.deep_copy()
        self._positions = [
            Position()
        ]  # After no tokens, one token, and so on, as far as the matcher has read.
        self._mask: np.ndarray | None = None

        shortest = self._find_closing(settings.length)
        self._closings = {0: shortest}  # Tokens that would make the text whole, by the number before them.
        self._patience: dict[str | bytes, float] = dict.fromkeys(_PATIENCE, math.inf)
        self._limit = settings.length
        if draft.is_open_ended:
            times = _CHAT_PATIENCE if draft.opening.is_chat else 1
            self._patience = {kind: times * tokens for kind, tokens in _PATIENCE.items()}
            self._limit = min(self._limit, times * _PATIENCE["text"] + 4 * len(shortest or ()))

    def fork(self, rules: "Rules") -> Self:
        twin = super().fork(rules)
        twin._matcher = self._matcher.deep_copy()
        twin._positions, twin._closings = list(self._positions), dict(self._closings)
        return twin

    def allowed(self) -> np.ndarray:
        self._catch_up()
        if self._mask is None:
            bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
            mask = np.unpackbits(bits, count=self.draft.tokenizer.vocab_size, bitorder="little").view(bool)
            mask[list(self.draft.tokenizer.end_ids)] = self._matcher.is_accepting()
            self._mask = np.zeros_like(mask) if self._matcher.is_error() else mask
        return self._mask

    def objection(self) -> Redo | None:
        """Only for tokens that were not drawn under the mask."""
        fits = self._catch_up() and (self.draft.finish_reason != "end" or self._matcher.is_accepting())
        return None if fits else Redo(keep=len(self.draft) - 1, avoid=True)

    def proposal(self, log_prob: LogProb) -> Redo | None:
        draft = self.draft
        if draft.finish_reason == "end":
            return None
        if self.is_whole():
            return Redo(keep=len(draft), finish_reason="stop")
        if redo := self._keep_room() or self._end_value(log_prob):
            self.forget(redo.keep)  # A rule is not told when it takes tokens back to dictate others.
        return redo

    def forget(self, keep: int) -> None:
        self._closings = {count: tokens for count, tokens in self._closings.items() if count <= keep}
        if (surplus := len(self._positions) - 1 - keep) > 0:
            del self._positions[keep + 1 :]
            self._mask = None
            if not self._matcher.rollback(surplus):  # It has failed, and stays so.
                self._matcher, self._positions = self._start.deep_copy(), [Position()]

    def is_whole(self) -> bool:
        """Whether the text fits, and nothing can follow it."""
        self._catch_up()
        is_over = self._matcher.is_stopped() or len(self.draft) >= self._limit
        return is_over and self._matcher.is_accepting()

    def in_field(self, count: int) -> bool:
        """Whether the first `count` tokens end inside a string value, of `steer_fields` if they are given."""
        self._catch_up()
        position = self._positions[count]
        is_named = not self._fields or any(outer.key in self._fields for outer in position.containers)
        return position.in_string and not position.in_key and is_named

    def is_free(self) -> bool:
        """Whether the next token is free text. In an enum or a date it is not, though these are strings."""
        return (not self._is_json or self.in_field(len(self.draft))) and self._takes_any_word()

    def _takes_any_word(self) -> bool:
        self._catch_up()
        return self._matcher.validate_tokens(self._vocabulary.free_text) == len(self._vocabulary.free_text)

    def tokens_to_close(self) -> int:
        """As far as is known: far from the limit, it is what the shortest text takes."""
        return len(self._closings[max(self._closings)] or ())

    def _catch_up(self) -> bool:
        """Read the draft's new tokens. False if the grammar does not take one."""
        draft = self.draft
        for count in range(len(self._positions) - 1, len(draft) - (draft.finish_reason == "end")):
            if not self._matcher.try_consume_tokens([draft.tokens[count].id]):
                return False
            self._positions.append(self._moved(self._positions[-1], self._spelled(count), count))
            self._mask = None
        return True

    def _spelled(self, count: int) -> bytes:
        """What the token after the first `count` adds to the text."""
        return self._vocabulary.tokens[self.draft.tokens[count].id]

    def _moved(self, position: Position, spelled: bytes, count: int) -> Position:
        if not count:
            spelled = spelled.removeprefix(self.draft.opening.held_back.encode())
        for byte in spelled if self._is_json else b"":
            position = position.after(byte, count)
        return position

    def _keep_room(self) -> Redo | None:
        """If the newest token leaves too few to close the text, write the next closing token instead."""
        count = len(self.draft)
        room, earlier = self._limit - count, self._closings.get(count - 1) or []
        # Each open array or object may take about as much to close as the shortest text does.
        levels = 1 + len(self._positions[-1].containers)
        if not 0 <= room <= _NEAR + levels * (1 + len(self._closings[0] or ())):
            return None
        # Mostly, the last way still serves.
        known = (way for way in (earlier[1:], earlier) if len(way) <= room and self._is_closed_by(way))
        closing = next(known, None)
        if closing is None:
            closing = self._find_closing(room)
        if closing is not None and room - len(closing) < _TIGHT and not self.rules.fits(count, closing):
            closing = None  # As when the text ends in a banned word, which has no room left to grow.
        self._closings[count] = closing
        if closing is not None or self.rules.is_dictated():
            return None
        if self._closings.get(count - 1) is None or not self.rules.fits(count - 1, earlier):
            return None
        return Redo(keep=count - 1, dictate=earlier[:1], finish_reason="" if earlier else "stop")

    def _is_closed_by(self, tokens: list[int]) -> bool:
        return self._matcher.validate_tokens([*tokens, self.draft.tokenizer.end_ids[0]]) > len(tokens)

    def _find_closing(self, room: int) -> list[int] | None:
        """At most `room` tokens that make the text whole, or None if none are found."""
        matcher = self._matcher.deep_copy()
        # Before the first token, the grammar wants what was held back of the prompt, which is not JSON.
        held_back = self.draft.opening.held_back.encode() if len(self._positions) == 1 else b""
        matcher.try_consume_tokens(self._vocabulary.encode(held_back))
        closing = self._vocabulary.closing(matcher, self._positions[-1] if self._is_json else None)
        tokens = None if closing is None else self._vocabulary.encode(held_back + closing)
        return tokens if tokens is not None and len(tokens) <= room else None

    def _end_value(self, log_prob: LogProb) -> Redo | None:
        """In place of the newest token, close a value that is over or has run on, if the schema allows."""
        count = len(self.draft) - 1
        if not count or self.rules.is_dictated():
            return None
        for ending in _NUMBER_ENDINGS if self._pads_a_number(count, log_prob) else self._endings(count):
            tokens = self._vocabulary.encode(ending)
            if self.rules.fits(count, tokens) and self._leaves_room(count, ending):
                return Redo(keep=count, dictate=tokens)
        return None

    def _leaves_room(self, count: int, ending: bytes) -> bool:
        """Whether the text can still be closed in time, with this in place of its newest token."""
        closing, encode = self._closing_after(count, ending), self._vocabulary.encode
        return closing is not None and count + len(encode(ending)) + len(encode(closing)) <= self._limit

    def _pads_a_number(self, count: int, log_prob: LogProb) -> bool:
        """Whether the newest token adds a digit where the model, more likely than not, would add none.

        Kept from "26.00" in an integer, or from a comma after the last field, a model would write 26000000.
        """
        before, after = self._positions[count], self._positions[-1]
        is_prolonged = before.value_start is not None and before.value_start == after.value_start
        if not is_prolonged or before.in_string or not self._spelled(count).isdigit():
            return False
        return sum(math.exp(log_prob(token)) for token in self._vocabulary.digit_ids) < 0.5

    def _endings(self, count: int) -> list[bytes]:
        """What might stand for the token after the first `count`, if that token prolongs a long value."""
        position, spelled = self._positions[count], self._spelled(count)
        if position.value_start is not None and position.value_start == self._positions[-1].value_start:
            if not position.in_string:
                number = self.draft.text[self.draft.size_after(position.value_start) :].lstrip()
                return _NUMBER_ENDINGS if len(number) > self._patience["number"] else []
            if self._is_an_endless_word(position.value_start, count):
                return self._word_endings(count)
            is_over = not position.is_escaped and self._has_run_on(position.value_start, count)
            return [b'"'] if is_over else []
        for place, byte in enumerate(spelled if self._is_json else b""):
            if byte == COMMA and not position.in_string:
                inner = position.containers[-1]
                is_crowding = inner.closer == b"]" and self._spare(inner.start, count) <= _TO_SENTENCE
                if is_crowding or count - inner.start >= self._patience[inner.closer]:
                    return [spelled[:place] + inner.closer]
            position = position.after(byte, count)
        return []

    def _has_run_on(self, start: int, count: int) -> bool:
        """A string ends with a sentence if it can, else with a word, else anywhere."""
        share, spare = (count - start) / self._patience["string"], self._spare(start, count)
        if spare <= _TO_SENTENCE and not self._takes_any_word():  # Half an address is worth nothing.
            spare = math.inf
        if share >= 1.5 or spare <= 0:
            return True
        if (share >= 1 or spare <= _TO_WORD) and self._spelled(count).startswith(b" "):
            return True
        if share < 0.5 and spare > _TO_SENTENCE:
            return False
        size = self.draft.size_after(count)
        return starts_a_sentence(self.draft.before(size, CONTEXT), self.draft.text[size:])

    def _spare(self, start: int, count: int) -> float:
        """How many more tokens the value at `start` can take before the later fields go short."""
        closing = self._closings.get(count) or []
        fields = b"".join(self._vocabulary.tokens[token] for token in closing).count(b'": ')
        if not fields or count - start <= 2 * _FIELD_TOKENS:
            return math.inf
        return self._limit - count - len(closing) - _FIELD_TOKENS * fields

    def _is_an_endless_word(self, start: int, count: int) -> bool:
        """As an e-mail address that never comes to its "@". No quote can close that."""
        if not self.draft.is_open_ended or count - start < _LONGEST_WORD or self._takes_any_word():
            return False
        return not any(b" " in self._spelled(number) for number in range(start + 1, count))

    def _closing_after(self, count: int, ending: bytes) -> bytes | None:
        """A way to a whole text, with `ending` in place of the newest token. None if that does not fit."""
        matcher, tokens = self._matcher.deep_copy(), self._vocabulary.encode(ending)
        matcher.rollback(1)
        if matcher.try_consume_tokens(tokens) < len(tokens):
            return None
        return self._vocabulary.closing(matcher, self._moved(self._positions[count], ending, count))

    def _word_endings(self, count: int) -> list[bytes]:
        """A quote, or else the separators after which the string can soon be closed."""
        closings = {mark: self._closing_after(count, mark) or b"" for mark in _SEPARATORS}
        return [b'"', *(mark for mark, closing in closings.items() if b'"' in closing[:_SOON])]
