"""Which backend the layers use at this moment, in this thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from gpt_keras.backends.xla import EXACT, Backend

_backend = ContextVar("backend", default=EXACT)


def current() -> Backend:
    return _backend.get()


@contextmanager
def using(backend: Backend) -> Iterator[None]:
    token = _backend.set(backend)
    try:
        yield
    finally:
        _backend.reset(token)
