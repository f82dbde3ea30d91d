"""Carries progress out of a run, and Ctrl-C into it."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from headrace.contract import cancelled_by
from headrace.errors import INTERRUPTED, HeadraceError
from headrace.run.results import FailedSink, RunReport, SinkReport, added_up

T = TypeVar("T")

Progress = Callable[[str, int, int | None, bool], None]
"""Called with a source, the rows read so far, the rows expected if known, and whether the read is over."""

TIME_DIGITS = 10
"""The end of a run's id, by which runs sort in the order of their starts."""
_TICK = 4_000_000
"""In nanoseconds. The digits then last until the year 2109."""
_SECONDS_TO_CLEAN_UP = 5


class Cancelled(BaseException):
    """Unwinds the worker after Ctrl-C. Not an Exception, so that nothing takes it for a failure and goes on."""


class Control:
    """Connects the threads of a command to the caller's thread, which gets their progress and may cancel them."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.run_id = f"{os.urandom(3).hex()}{time.time_ns() // _TICK:0{TIME_DIGITS}x}"
        """It starts at random, so that a few characters tell one run from the others, and ends in the time."""
        self._started_at = datetime.now(UTC).isoformat(timespec="microseconds")
        self._started = time.monotonic()
        self._progress = progress
        self._progress_lock = threading.Lock()
        self.committed: defaultdict[int, list[SinkReport]] = defaultdict(list)
        """The sinks that have committed so far, by job. A KeyboardInterrupt carries them as its `sinks`."""
        self.failed: defaultdict[int, list[FailedSink]] = defaultdict(list)
        """The sinks that have failed, by job, of the jobs that have ended."""
        self._cancelled = threading.Event()
        self._stoppers: list[Callable[[], None]] = []

    def report_rows(self, source: str, rows: int, expected: int | None, *, is_over: bool = False) -> None:
        """Pass the progress of a read on, one call at a time."""
        if self._progress:
            with self._progress_lock:
                self._progress(source, rows, expected, is_over)

    def report_step(self, job: str, step: str | None) -> None:
        """Pass a job's next step on, or None at its end, if the callback has a method `step`."""
        if show := getattr(self._progress, "step", None):
            with self._progress_lock:
                show(job, step)

    def sinks(self) -> tuple[SinkReport, ...]:
        """Return the sinks that have committed so far, in the order of their jobs."""
        return tuple(sink for job in sorted(self.committed) for sink in self.committed[job])

    def completed(self, report: RunReport) -> RunReport:
        """Return the report of a run that ends now, with its id, its times and the sinks that failed."""
        failed = tuple(sink for job in sorted(self.failed) for sink in self.failed[job])
        errors = (found for sink in failed for found in sink.diagnostics)
        return replace(
            report,
            diagnostics=tuple(dict.fromkeys([*report.diagnostics, *errors])),
            run_id=self.run_id,
            started_at=self._started_at,
            seconds=round(time.monotonic() - self._started, 3),
            failed_sinks=failed,
        )

    def cut_short(self, error: HeadraceError | KeyboardInterrupt) -> RunReport:
        """Return the report of a run that `error` has ended."""
        diagnostics = error.diagnostics if isinstance(error, HeadraceError) else (INTERRUPTED,)
        return self.completed(added_up(RunReport(diagnostics=diagnostics, sinks=self.sinks())))

    def check(self) -> None:
        """Raise Cancelled if the run has been cancelled."""
        if self._cancelled.is_set():
            raise Cancelled

    def connecting(self) -> AbstractContextManager[None]:
        """Make the connections that this thread opens in the block stop waiting when the run is cancelled."""
        return cancelled_by(self._cancelled)

    @contextmanager
    def stopping(self, stop: Callable[[], None]) -> Iterator[None]:
        """Have Ctrl-C call `stop`, from another thread, for the length of the block."""
        self._stoppers.append(stop)
        try:
            self.check()
            yield
        finally:
            self._stoppers.remove(stop)

    def run(self, work: Callable[[], T]) -> T:
        """Do `work` on a thread of its own: Python sees Ctrl-C only while its main thread is not inside a library."""
        outcome: Future[T] = Future()

        def attempt() -> None:
            try:
                with self.connecting():
                    outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=attempt, name="headrace-run", daemon=True).start()
        try:
            while not wait([outcome], 0.1).done:
                pass
        except KeyboardInterrupt as interrupt:
            try:
                self._cancel(outcome)
            finally:
                vars(interrupt)["sinks"] = list(self.sinks())
            raise
        return outcome.result()

    def _cancel(self, outcome: Future[T]) -> None:
        """Stop the work, and wait some seconds for it to clean up. The next run treats the rest as after a kill."""
        self._cancelled.set()
        deadline = time.monotonic() + _SECONDS_TO_CLEAN_UP
        calls: dict[Callable[[], None], threading.Thread] = {}
        while time.monotonic() < deadline and not outcome.done():
            # Each on its own thread, as one that talks to a silent server does not return.
            for stop in self._stoppers.copy():
                if stop not in calls or not calls[stop].is_alive():
                    calls[stop] = threading.Thread(target=_try, args=(stop,), name="headrace-stop", daemon=True)
                    calls[stop].start()
            wait([outcome], 0.2)


def _try(stop: Callable[[], None]) -> None:
    """Call `stop`. What it stops may have ended and closed meanwhile."""
    with suppress(Exception):
        stop()
