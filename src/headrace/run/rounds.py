"""Decides when each round of `--follow` starts, and which sinks it loads."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from headrace.classes import dataclass
from headrace.errors import Code, ProjectError
from headrace.run.options import RunOptions
from headrace.run.results import FailedSink, RunReport
from headrace.state.marks import Span

_SHORT_UNITS = {"ms": "milliseconds", "s": "seconds", "m": "minutes"}
_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 30
_PAUSE_PER_SECOND_LOST = 9
"""A sink that is slow to fail holds the others up. It then waits this many times as long, up to `_LONGEST_WAIT`."""
_LONGEST_WAIT = 600


def seconds_in(every: float | str | timedelta) -> float:
    """Return the seconds in a number, a timedelta or a text such as `500ms`, `5m` or `1 hour`."""
    if isinstance(every, timedelta):
        every = every.total_seconds()
    text = f"{every:f}" if isinstance(every, float) else str(every)
    with suppress(ValueError):
        span = Span.parse(re.sub(r"(?<=\d) ?(ms|s|m)\b", lambda unit: _SHORT_UNITS[unit[1]], text))
        if not span.months:
            return span.nanoseconds / 1e9 if span.number is None else float(span.number)
    hint = "Write it as 500ms, 5s, 10m or 1h, or as a number of seconds."
    raise ProjectError(Code.USAGE, f"'{every}' is not a time between rounds.", hint)


@dataclass(frozen=True)
class _Retry:
    """A sink that has failed, and when it is tried again."""

    failure: FailedSink
    pause: float
    due: float


class Schedule:
    """Spaces the rounds, and leaves a sink that has failed out of them for a growing pause. Times are monotonic."""

    def __init__(self, every: float, options: RunOptions) -> None:
        self._every = every
        self._options = replace(options, follows=True, full_refresh=False, complete_listings={})
        self.due = 0.0
        """When the next round starts."""
        self.waiting: tuple[FailedSink, ...] = ()
        """The last failure of each sink that the current round leaves out."""
        self._started = 0.0
        self._pause = 0.0
        """That after the last round, if nothing was loaded in it."""
        self._retries: dict[str, _Retry] = {}
        self._rebuilt: set[str] | None = set() if options.full_refresh else None
        """The sinks that a full refresh is done with. None if it is done with all."""
        self._rebuilds = False

    def start(self, now: float) -> RunOptions:
        """Return the options of a round that starts now."""
        self._started = now
        skipped = {name for name, retry in self._retries.items() if retry.due > now}
        options = replace(self._options, takes=lambda sink: sink not in skipped)
        if self._rebuilt is not None:
            # A run rebuilds all of its sinks or none, so those that are rebuilt and the others take turns.
            rebuilt = frozenset(self._rebuilt)
            self._rebuilds = rebuilds = not rebuilt or (not self._rebuilds and skipped <= rebuilt)
            skipped |= {name for name in self._retries if (name in rebuilt) == rebuilds}
            options = replace(
                options, full_refresh=rebuilds, takes=lambda sink: sink not in skipped and (sink in rebuilt) != rebuilds
            )
        self.waiting = tuple(retry.failure for name, retry in self._retries.items() if name in skipped)
        return options

    def end(self, report: RunReport, now: float) -> None:
        """Set the time of the next round, and of each failed sink's next attempt."""
        earlier = self._retries
        self._retries = {failure.sink: earlier[failure.sink] for failure in self.waiting}
        self.due = self._started + self._every
        is_rest_of_rebuild = self._rebuilds and bool(self._rebuilt)
        if report.sinks or report.ok or is_rest_of_rebuild:
            self._pause = 0.0
            for failure in report.failed_sinks:
                pause = self._longer(earlier[failure.sink].pause if failure.sink in earlier else 0.0)
                wait = min(failure.seconds * _PAUSE_PER_SECOND_LOST, _LONGEST_WAIT) if failure.sink in earlier else 0
                due = max(self._started + pause, now + wait)
                self._retries[failure.sink] = _Retry(replace(failure, rows_read=0, seconds=0.0), pause, due)
        else:
            self._pause = self._longer(self._pause)
            self.due = now + self._pause
        if self._rebuilds and self._rebuilt is not None:
            self._rebuilt.update(sink.sink for sink in report.sinks)
            if report.ok:
                self._rebuilt, self._rebuilds = None, False

    def _longer(self, pause: float) -> float:
        return max(self._every, _SHORTEST_PAUSE, min(2 * pause, _LONGEST_PAUSE))
