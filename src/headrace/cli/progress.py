"""Shows the progress of each job on standard error: live lines on a terminal, and elsewhere a plain one at times."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich import progress as bars

    from headrace.run.control import Progress

_SECONDS_BETWEEN_LINES = 10


@contextmanager
def showing_progress() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield _plain_lines()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TextColumn("{task.fields[status]}"),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        yield _LiveLines(display)


class _LiveLines:
    """A line for each job that is running, with its step, and one for each source that is being read."""

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._tasks: dict[str, bars.Task] = {}

    def __call__(self, source: str, rows: int, expected: int | None, is_over: bool) -> None:
        task = self._task(f"read {source}", f"{rows:,} rows")
        status = f"{rows:,} rows, {task.speed or 0:,.0f}/s"
        self._display.update(task.id, completed=rows, total=expected, status=status, visible=not is_over)

    def step(self, job: str, step: str | None) -> None:
        self._display.update(self._task(f"load {job}", step).id, status=step, visible=step is not None)

    def _task(self, title: str, status: str | None) -> bars.Task:
        if title not in self._tasks:
            self._display.add_task(title, total=None, status=status)
            self._tasks[title] = self._display.tasks[-1]
        return self._tasks[title]


class Relay:
    """Passes progress on to a display that changes, as each round of `--follow` has its own."""

    target: Progress

    def __call__(self, source: str, rows: int, expected: int | None, is_over: bool) -> None:
        self.target(source, rows, expected, is_over)

    def step(self, job: str, step: str | None) -> None:
        if isinstance(self.target, _LiveLines):
            self.target.step(job, step)


def _plain_lines() -> Progress:
    started: dict[str, float] = {}
    last_lines: dict[str, float] = {}

    def update(source: str, rows: int, expected: int | None, is_over: bool) -> None:
        now = time.monotonic()
        elapsed = now - started.setdefault(source, now)
        if now - last_lines.get(source, started[source]) >= _SECONDS_BETWEEN_LINES and rows and not is_over:
            last_lines[source] = now
            left = f", {(expected - rows) * elapsed / rows:.0f} s left" if expected and expected > rows else ""
            print(f"reading {source}: {rows:,} rows, {rows / elapsed:,.0f}/s{left}", file=sys.stderr, flush=True)

    return update
