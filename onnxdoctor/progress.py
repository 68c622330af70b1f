"""What a long step is doing. Nothing is shown unless a caller listens, as the commands do."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


def report_progress(step: str) -> None:
    if listener := _listener.get():
        listener(step)


@contextlib.contextmanager
def listen_to_progress(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
