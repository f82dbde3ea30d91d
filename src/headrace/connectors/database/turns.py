"""The turns that the sinks of one process take at a database file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Lock

from headrace.contract import cancellation
from headrace.errors import Code, RunError

_TURNS: dict[Path, Lock] = {}


@contextmanager
def taking_turns(path: Path, cancelled: Event) -> Iterator[None]:
    """Keep this process's other sinks out of the file. The wait for them has no limit, but can be cancelled."""
    turn = _TURNS.setdefault(path, Lock())
    while not turn.acquire(timeout=0.05):
        if cancelled.is_set() or cancellation().is_set():
            raise RunError(Code.INTERRUPTED, f"The wait for another sink of {path} was cancelled.")
    try:
        yield
    finally:
        turn.release()
