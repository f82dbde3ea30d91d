"""SIGTERM ends a command as Ctrl-C does."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from headrace.errors import Code, Diagnostic
from headrace.run.results import Result, RunReport


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived."""


@contextmanager
def hearing_sigterm() -> Iterator[None]:
    def terminate(*_: object) -> None:
        # A supervisor may signal both the process and its group, which must not cut the cleaning up short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def interrupted(interrupt: BaseException | None) -> tuple[Result, int]:
    """What to print, and the exit status."""
    hint = "Sinks that had not committed are as they were. Run it again to go on."
    diagnostics, sinks = (Diagnostic(Code.INTERRUPTED, "Interrupted.", hint),), tuple(getattr(interrupt, "sinks", ()))
    result = RunReport(diagnostics=diagnostics, sinks=sinks) if sinks else Result(diagnostics=diagnostics)
    return result, 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
