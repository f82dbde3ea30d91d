"""Waits for files, object stores and lakehouse catalogs: says what a run waits for, and limits how long."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from threading import Thread, Timer
from typing import Annotated, TypeAlias, TypeVar

from msgspec import Meta

from headrace.contract import cancellation

T = TypeVar("T")

LockTimeout: TypeAlias = Annotated[float, Meta(ge=0, le=86_400)]
NetworkTimeout: TypeAlias = Annotated[float, Meta(ge=1, le=86_400)]
DEFAULT_TIMEOUT = 60.0

_LOG = logging.getLogger("headrace")
_QUIET_SECONDS = 10
_POLL_SECONDS = 0.05


class Patience:
    """How long to wait for something, and the catalog's option that says so."""

    def __init__(self, awaited: str, seconds: float, option: str) -> None:
        self._awaited, self._seconds, self._option = awaited, seconds, option

    @contextmanager
    def announced(self) -> Iterator[None]:
        """Log what the block waits for, if it takes long. The block has to limit its own wait."""
        words = ("waiting for %s, for up to %g seconds (%s)", self._awaited, self._seconds, self._option)
        timer = Timer(min(_QUIET_SECONDS, self._seconds / 2), _LOG.warning, words)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def until(self, is_over: Callable[[float], bool]) -> None:
        """Ask `is_over`, which may block for the given seconds, until it is true. Raises TimeoutError in the end."""
        deadline, cancelled = time.monotonic() + self._seconds, cancellation()
        if is_over(_POLL_SECONDS):
            return
        with self.announced():
            while not is_over(_POLL_SECONDS):
                if cancelled.is_set():
                    raise InterruptedError(f"the run was cancelled while it waited for {self._awaited}")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"waited {self._seconds:g} seconds ({self._option}) for {self._awaited}")

    def call(self, request: Callable[[], T]) -> T:
        """Make a request of a library that has no time limit. If it is given up, its thread is left behind."""
        answer: Future[T] = Future()

        def ask() -> None:
            try:
                answer.set_result(request())
            except BaseException as error:
                answer.set_exception(error)

        Thread(target=ask, name="headrace-request", daemon=True).start()
        self.until(lambda seconds: bool(wait([answer], seconds).done))
        return answer.result()


def timeout_hint(error: BaseException) -> str | None:
    """What to do if `error` ended a wait. Most libraries tell that only in their message."""
    text = str(error).lower()
    if "(lock_timeout)" in text or "database is locked" in text:
        return "Run again when the process that holds the lock has ended, or raise the catalog's `lock_timeout`."
    if any(words in text for words in ("(network_timeout)", "timed out", "timeout was reached", "timeout on endpoint")):
        return "The server did not answer in time. Check the network, or raise the catalog's `network_timeout`."
    return None
