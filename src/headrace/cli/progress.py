"""Shows the rows read so far on standard error: live bars on a terminal, and now and then a plain line elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
        bars.TextColumn("{task.completed:,.0f} rows, {task.fields[rate]:,.0f}/s"),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        tasks: dict[str, bars.Task] = {}

        def update(source: str, rows: int, expected: int | None, is_over: bool) -> None:
            if source not in tasks:
                display.add_task(source, total=expected, rate=0)
                tasks[source] = display.tasks[-1]
            task = tasks[source]
            display.update(task.id, completed=rows, total=expected, rate=task.speed or 0, visible=not is_over)

        yield update


def _plain_lines() -> Progress:
    started: dict[str, float] = {}
    last_line = time.monotonic()

    def update(source: str, rows: int, expected: int | None, is_over: bool) -> None:
        nonlocal last_line
        now = time.monotonic()
        elapsed = now - started.setdefault(source, now)
        if now - last_line >= _SECONDS_BETWEEN_LINES and elapsed and rows and not is_over:
            last_line = now
            left = f", {(expected - rows) * elapsed / rows:.0f} s left" if expected and expected > rows else ""
            print(f"reading {source}: {rows:,} rows, {rows / elapsed:,.0f}/s{left}", file=sys.stderr, flush=True)

    return update
