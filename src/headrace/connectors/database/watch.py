"""Watches a connection that waits for a database server: says what it waits for, and ends a wait that has no end."""

import logging
import time
from collections.abc import Callable
from dataclasses import field
from threading import Event, Thread
from typing import Annotated

import msgspec

from headrace.classes import dataclass
from headrace.connectors.waiting import DEFAULT_TIMEOUT, LockTimeout, NetworkTimeout
from headrace.contract import Options, cancellation

_LOG = logging.getLogger("headrace")
_GRACE = 0.5
"""Seconds in which a statement may still end by itself after a cancellation."""
_FIRST_CHECK = 3
_BETWEEN_CHECKS = 10


class ServerOptions(Options, frozen=True, kw_only=True):
    """The limits of a database server's catalog. Times are in seconds."""

    max_connections: Annotated[int, msgspec.Meta(ge=1)] = 8
    lock_timeout: LockTimeout = DEFAULT_TIMEOUT
    network_timeout: NetworkTimeout = DEFAULT_TIMEOUT
    statement_timeout: Annotated[float, msgspec.Meta(gt=0, le=2_000_000)] | None = None


@dataclass(frozen=True)
class Activity:
    """What a second connection sees of the one that waits."""

    is_working: bool
    lock: str | None = None
    """The lock that it waits for, and who holds it."""


class WaitEndedError(Exception):
    """Raised when a connection should wait no longer, and be closed. The message says why."""


class _Silence:
    """One stretch of time in which nothing came from the server."""

    def __init__(self, first_check: float) -> None:
        self.began = self.last_alive = time.monotonic()
        self.next_check = self.began + first_check
        self.check: Thread | None = None
        self.lock: str | None = None
        self.said: set[str] = set()

    def say(self, awaited: str) -> None:
        if awaited not in self.said:
            self.said.add(awaited)
            _LOG.warning("waiting for %s", awaited)


@dataclass(eq=False, repr=False)
class Watch:
    """Tells a slow statement from a lost connection, by calling `ask` on another thread.

    That takes a second connection. Unless the pool `has_room`, it is put off until half of `network_timeout` is over.
    """

    server: str
    limits: ServerOptions
    ask: Callable[[], Activity]
    has_room: Callable[[], bool]
    _run_cancelled: Event = field(default_factory=cancellation)
    _interrupted: Event = field(default_factory=Event)
    _silence: _Silence | None = None
    _lock: str | None = None

    @property
    def is_cancelled(self) -> bool:
        return self._interrupted.is_set() or self._run_cancelled.is_set()

    def interrupt(self) -> None:
        """End this wait and every later one. Any thread may call it, and it returns at once."""
        self._interrupted.set()

    def reset(self) -> None:
        """End the silence. Call when a statement is sent, and when the server sends or accepts data."""
        if self._silence:
            self._lock, self._silence = self._silence.lock, None

    def tick(self) -> None:
        """Raise `WaitEndedError` if it is time to give up. Call several times a second while the server is silent."""
        limit = self.limits.network_timeout
        if self._silence is None:
            self._silence = _Silence(min(_FIRST_CHECK, limit / 4, max(self.limits.lock_timeout / 4, 0.1)))
        silence, now = self._silence, time.monotonic()
        if self.is_cancelled and now - silence.began > _GRACE:
            raise WaitEndedError("the statement was cancelled")
        quiet, has_room = now - silence.last_alive, self.has_room()
        if quiet > limit:
            raise WaitEndedError(
                f"the server sent nothing for {limit:g} seconds, and a second connection did not find it at work. "
                "Check the network and any pooler, or raise the catalog's 'network_timeout'"
            )
        if quiet > limit * 0.75 or (has_room and quiet > 2 * _BETWEEN_CHECKS):
            silence.say(f"an answer from {self.server}, for up to {limit:g} seconds (network_timeout)")
        if silence.lock:
            most = self.limits.lock_timeout
            silence.say(f"{silence.lock} at {self.server}, for up to {most:g} seconds (lock_timeout)")
        is_due = now >= silence.next_check and (has_room or quiet > limit / 2)
        if is_due and not (silence.check and silence.check.is_alive()):
            silence.next_check = now + min(_BETWEEN_CHECKS, limit / 4)
            silence.check = Thread(target=self._check, args=(silence,), name="headrace-watch", daemon=True)
            silence.check.start()

    def lock_failure(self) -> str:
        """Return the message for when the server reports that `lock_timeout` has passed."""
        self.reset()
        return (
            f"waited {self.limits.lock_timeout:g} seconds for {self._lock or 'a lock that another session holds'}. "
            "Run again when that session has ended, or raise the catalog's 'lock_timeout'"
        )

    def _check(self, silence: _Silence) -> None:
        activity = self.ask()
        silence.lock = activity.lock
        if activity.is_working:
            silence.last_alive = time.monotonic()
