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


@contextlib.contextmanager
def prefix_progress(task: str) -> Iterator[None]:
    """The steps inside are shown as parts of `task`."""
    outer = _listener.get() or (lambda _: None)
    with listen_to_progress(lambda step: outer(f"{task}: {step[:1].lower()}{step[1:]}")):
        yield
