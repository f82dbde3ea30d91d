"""Settings of the host process that Headrace changes while it works, and then puts back."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_RECURSION_LIMIT = 10_000
"""Decoding a syntax tree takes three frames for each operator of a chain, and sqlglot up to 50 for each nesting."""


class Overrides:
    """Changes that concurrent users share. They are undone when the last user leaves."""

    def __init__(self) -> None:
        # Reentrant, as the garbage collector may end a dropped stream at any moment.
        self._lock = threading.RLock()
        self._users = 0
        self._undo = ExitStack()

    @contextmanager
    def applied(self, change: Callable[[ExitStack], None]) -> Iterator[None]:
        """Call `change`, which sets what is not yet set and pushes the way to undo it on the stack."""
        try:
            with self._lock:
                self._users += 1
                change(self._undo)
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


_COMMANDS = Overrides()


def command_settings() -> AbstractContextManager[None]:
    """Allow deep recursion, and silence sqlglot's warning about each statement that it does not know."""
    return _COMMANDS.applied(_prepare)


def _prepare(undo: ExitStack) -> None:
    if (limit := sys.getrecursionlimit()) < _RECURSION_LIMIT:
        undo.callback(sys.setrecursionlimit, limit)
        sys.setrecursionlimit(_RECURSION_LIMIT)
    if (logger := logging.getLogger("sqlglot")).level < logging.ERROR:
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
