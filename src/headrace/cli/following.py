"""Runs a project for `run`, `copy` and `mirror`: once, or with `--follow` round after round."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from headrace.cli.calls import CommandCall
from headrace.cli.output import interrupted, show
from headrace.cli.progress import Relay, showing_progress
from headrace.errors import Code, Diagnostic, ProjectError
from headrace.run.results import Result, Round

if TYPE_CHECKING:
    from headrace import Project

_NO_READER = 141
"""The status that a shell gives a process that SIGPIPE has ended."""


def run_or_follow(call: CommandCall, project: Project, *names: str, every: str | None, **flags: Any) -> Result:
    """Return the report of one run. With `--follow`, print each round, and end only by an exception."""
    if not call.follows:
        if every is not None:
            raise ProjectError(Code.USAGE, "--every needs --follow.", "Give both.")
        with showing_progress() as progress:
            return project.run(*names, progress=progress, **flags)
    if every is not None:
        flags["every"] = every
    relay = Relay()
    rounds = project.follow(*names, progress=relay, **flags)
    with _noted_interrupts() as interrupts:
        try:
            while not interrupts:
                with showing_progress() as relay.target:
                    report = next(rounds)
                if not _show_round(call, report):
                    sys.exit(_NO_READER)
        except (Exception, KeyboardInterrupt) as error:
            if not interrupts or (error in interrupts and hasattr(error, "result")):
                raise
    # No round was cut short, so there is no report to print.
    sys.exit(interrupted(interrupts[0])[1])


@contextmanager
def _noted_interrupts() -> Iterator[list[KeyboardInterrupt]]:
    """List what Ctrl-C and SIGTERM raise in the block. Python drops that in a finalizer, and a lock may replace it."""
    interrupts: list[KeyboardInterrupt] = []

    def note(handler: Callable[..., object], *arguments: object) -> None:
        try:
            handler(*arguments)
        except KeyboardInterrupt as interrupt:
            interrupts.append(interrupt)
            raise

    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                stack.callback(_restore, number, noting := partial(note, handler), handler)
                signal.signal(number, noting)
        yield interrupts


def _restore(number: int, own: object, earlier: Callable[..., object]) -> None:
    """Put a signal's handler back, unless that has set another."""
    if signal.getsignal(number) is own:
        signal.signal(number, earlier)


def _show_round(call: CommandCall, report: Round) -> bool:
    """Print a round: all of it as JSON, or its news as text. Returns whether standard output still has a reader."""
    if report.is_idle:
        return not call.as_json or show(report, as_json=True, in_one_line=True)
    finished = call.finish(report)
    if call.as_json:
        return show(finished, as_json=True, in_one_line=True)
    has_reader = show(_news(report, finished.diagnostics[len(report.diagnostics) :]), as_json=False)
    if not (report.ok or report.sinks):
        print(f"trying again in {report.pause:.3g} s", file=sys.stderr, flush=True)
    elif report.round > 1 and not report.news and all(sink.is_unchanged for sink in report.sinks):
        print("every sink is up to date again", file=sys.stderr, flush=True)
    return has_reader


def _news(report: Round, further: tuple[Diagnostic, ...]) -> Round:
    """Return a round without the warnings that were told before, and the reads and sinks that had no row."""
    from headrace.report.causes import is_large

    report = replace(report, diagnostics=(*report.news, *further))
    if report.round == 1 or is_large(report):
        return report
    sinks = tuple(sink for sink in report.sinks if not sink.is_unchanged)
    return replace(report, scans=tuple(scan for scan in report.scans if scan.rows_read), sinks=sinks)
