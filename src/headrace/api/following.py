"""Repeats a run for `Project.follow`, and tells what is new in each round."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

from headrace.errors import Code, Diagnostic, HeadraceError, ProjectError
from headrace.report.history import keep
from headrace.run.control import Control, Progress
from headrace.run.options import RunOptions
from headrace.run.results import FailedSink, Round, RunReport
from headrace.run.rounds import Schedule
from headrace.sql.database import renew

_LASTING = {Code.MISSING_EXTRA, Code.UNKNOWN_COLUMN, Code.FILLED_SINK, Code.OTHER_SOURCE, Code.SPARK_REFUSED}
"""The errors of a sink that only the user can mend."""
_EVENTS = (Code.LOG_GAP, Code.SCHEMA_CHANGED)
"""The warnings that tell of something new each time."""
_ROUNDS_A_DATABASE = 50
_SECONDS_A_SLEEP = 0.2
"""A signal that another thread receives does not end a sleep."""


def rounds(
    load: Callable[[RunOptions, Control], RunReport],
    schedule: Schedule,
    history: Path | None,
    progress: Progress | None,
) -> Iterator[Round]:
    """Call `load` for ever, and yield each report. What `load` raises has the report as its `result`.

    A mistake that no retry can mend is raised, unless an earlier round has loaded a sink.
    """
    warnings, has_loaded, was_ok = _Warnings(), False, True
    for number in count(1):
        if number % _ROUNDS_A_DATABASE == 0:
            renew()
        while (left := schedule.due - time.monotonic()) > 0:
            time.sleep(min(left, _SECONDS_A_SLEEP))
        control, options = Control(progress), schedule.start(time.monotonic())
        try:
            report = load(options, control)
        except (HeadraceError, KeyboardInterrupt) as error:
            report = getattr(error, "result", None) or control.cut_short(error)
            if isinstance(error, KeyboardInterrupt) or (not has_loaded and _is_mistake(error, report)):
                keep(history, report, "run")
                raise
        has_loaded |= bool(report.sinks)
        schedule.end(report, now := time.monotonic())
        has_changes = not all(sink.is_unchanged for sink in report.sinks)
        news = warnings.news(report.diagnostics, has_changes)
        whole = _with(report, schedule.waiting)
        is_idle, was_ok = number > 1 and whole.ok == was_ok and not (has_changes or news), whole.ok
        if not is_idle:
            keep(history, report, "run")
        pause = round(max(schedule.due - now, 0), 3)
        yield Round(**vars(whole), round=number, pause=pause, is_idle=is_idle, news=news)


def _is_mistake(error: HeadraceError, report: RunReport) -> bool:
    """Whether the project or the log's set-up is wrong, or no sink can be loaded until the user acts."""
    codes = {found.code for found in report.diagnostics if found.severity == "error"}
    return isinstance(error, ProjectError) or Code.LOG_SETUP in codes or (codes <= _LASTING and not report.sinks)


def _with(report: RunReport, waiting: Sequence[FailedSink]) -> RunReport:
    """Add the sinks that wait for their next attempt, so that a round is `ok` only if every sink is."""
    diagnostics = dict.fromkeys([*report.diagnostics, *(found for sink in waiting for found in sink.diagnostics)])
    return replace(report, diagnostics=tuple(diagnostics), failed_sinks=(*report.failed_sinks, *waiting))


class _Warnings:
    """Remembers the warnings of the last round, and of the last that changed rows, as some come only with rows."""

    def __init__(self) -> None:
        self._last: set[object] = set()
        self._last_with_changes: set[object] = set()

    def news(self, diagnostics: Iterable[Diagnostic], has_changes: bool) -> tuple[Diagnostic, ...]:
        """Return the errors, and the warnings that differ from the known ones in more than their figures."""
        shapes = {found: (found.code, found.place, re.sub(r"\b\d+", "", found.message)) for found in diagnostics}
        known = self._last | self._last_with_changes
        self._last = set(shapes.values())
        if has_changes:
            self._last_with_changes = self._last
        return tuple(
            found
            for found in shapes
            if found.severity == "error" or found.code in _EVENTS or shapes[found] not in known
        )
