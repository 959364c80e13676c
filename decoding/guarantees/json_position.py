"""Where in its JSON a text has got to. The grammar says what may come next, but not which field it is in."""

from typing import NamedTuple

QUOTE, BACKSLASH, COMMA, COLON, SPACE = b'"\\,: '
_CLOSERS = {ord("{"): b"}", ord("["): b"]"}


class Container(NamedTuple):
    closer: bytes
    start: int  # The number of tokens before it.
    key: bytes = b""  # Of an object's present value, as it is written.
    is_at_key: bool = False


class Position(NamedTuple):
    containers: tuple[Container, ...] = ()  # The open arrays and objects, the outermost first.
    value_start: int | None = None  # The number of tokens before the string or number that is open, if any.
    in_string: bool = False
    is_escaped: bool = False

    @property
    def in_key(self) -> bool:
        return bool(self.containers) and self.containers[-1].is_at_key

    def after(self, byte: int, count: int) -> "Position":
        """The position one byte on. That byte belongs to the token that follows the first `count`."""
        if self.in_string:
            if byte == QUOTE and not self.is_escaped:
                return Position(self.containers)
            is_escaped = byte == BACKSLASH and not self.is_escaped
            containers = self.containers
            if self.in_key:
                containers = self._with(key=containers[-1].key + bytes([byte]))
            return Position(containers, self.value_start, True, is_escaped)
        if byte in _CLOSERS:
            return Position((*self.containers, Container(_CLOSERS[byte], count, is_at_key=byte == ord("{"))))
        if byte in b"]}":
            return Position(self.containers[:-1])
        if byte == COMMA:
            return Position(self._with(key=b"", is_at_key=self.containers[-1].closer == b"}"))
        if byte == COLON:
            return Position(self._with(is_at_key=False))
        if byte == SPACE or self.value_start is not None:
            return self
        return Position(self.containers, count, in_string=byte == QUOTE)

    def _with(self, key: bytes | None = None, is_at_key: bool = True) -> tuple[Container, ...]:
        *outer, inner = self.containers
        return (*outer, inner._replace(key=inner.key if key is None else key, is_at_key=is_at_key))
