"""Tells a connector that its run was cancelled while it has no snapshot or sink yet whose `cancel` could be called."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event

_CURRENT: ContextVar[Event] = ContextVar("cancellation")


def cancellation() -> Event:
    """The event that is set when the run that the calling thread works for is cancelled."""
    return _CURRENT.get(Event())


@contextmanager
def cancelled_by(event: Event) -> Iterator[None]:
    """Make `event` the `cancellation` of this thread, for the length of the block."""
    token = _CURRENT.set(event)
    try:
        yield
    finally:
        _CURRENT.reset(token)
