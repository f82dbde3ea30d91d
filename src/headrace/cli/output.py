"""Turns every failure of a command into diagnostics and an exit status, and prints its result."""

import os
import signal
import sys
import traceback
from collections.abc import Callable

from headrace.errors import INTERRUPTED, HeadraceError, diagnosed
from headrace.run.results import Compilation, Result, RunReport, Written
from headrace.secrets import redact

_UNBOUNDED = 100_000


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It ends a command as Ctrl-C does."""


def outcome(command: Callable[[], Result], debug: bool) -> tuple[Result, int]:
    """Run `command`. Returns what to print, and the exit status unless the result's `ok` decides it."""
    output = sys.stdout
    try:
        with diagnosed():
            result = command()
        return result, 2 if isinstance(result, Compilation) and not result.ok else 0
    except KeyboardInterrupt as interrupt:
        # The user's code prints to standard error, and may still be running.
        sys.stdout = output
        return interrupted(interrupt)
    except HeadraceError as error:
        if debug:
            print(redact(traceback.format_exc()), file=sys.stderr)
        return getattr(error, "result", Result(diagnostics=error.diagnostics)), error.exit_status


def interrupted(interrupt: BaseException | None) -> tuple[Result, int]:
    """What to print, and the exit status."""
    diagnostics, sinks = (INTERRUPTED,), tuple(getattr(interrupt, "sinks", ()))
    result = RunReport(diagnostics=diagnostics, sinks=sinks) if sinks else Result(diagnostics=diagnostics)
    result = getattr(interrupt, "result", result)
    return result, 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)


def show(result: Result, as_json: bool, *, in_one_line: bool = False) -> bool:
    """Print a result. Returns whether standard output still has a reader."""
    try:
        if as_json:
            from headrace.report.data import to_json

            sys.stdout.write(to_json(result, in_one_line=in_one_line) + "\n")
        else:
            _show_text(result)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def _show_text(result: Result) -> None:
    from rich.console import Console
    from rich.text import Text

    from headrace.report.causes import causes, is_large
    from headrace.report.lines import cause_text
    from headrace.report.run_text import summary
    from headrace.report.text import render

    errors, problems = Console(stderr=True, soft_wrap=True), causes(result)
    for cause in problems:
        if cause.diagnostics[0].severity != "error":
            errors.print(cause_text(cause))
    if isinstance(result, Written):
        sys.stdout.write(result.text)
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
    for part in render(result):
        console.print(part, soft_wrap=isinstance(part, Text))
    for cause in problems:
        if cause.diagnostics[0].severity == "error":
            errors.print(cause_text(cause))
    if isinstance(result, RunReport) and is_large(result):
        console.print(summary(result), soft_wrap=True)
