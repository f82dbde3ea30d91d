"""Turns every failure of a command into diagnostics and an exit status, and prints its result."""

import os
import signal
import sys
import traceback
from collections.abc import Callable

from headrace.errors import Code, Diagnostic, HeadraceError, diagnosed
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
    hint = "Sinks that had not committed are as they were. Run it again to go on."
    diagnostics, sinks = (Diagnostic(Code.INTERRUPTED, "Interrupted.", hint),), tuple(getattr(interrupt, "sinks", ()))
    result = RunReport(diagnostics=diagnostics, sinks=sinks) if sinks else Result(diagnostics=diagnostics)
    return result, 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)


def show(result: Result, as_json: bool) -> None:
    try:
        if as_json:
            from headrace.report.data import to_json

            print(to_json(result))
        else:
            _show_text(result)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _show_text(result: Result) -> None:
    from rich.console import Console
    from rich.text import Text

    from headrace.report.text import diagnostic_text, render

    errors = Console(stderr=True, soft_wrap=True)
    for found in result.diagnostics:
        if found.severity == "warning":
            errors.print(diagnostic_text(found))
    if isinstance(result, Written):
        sys.stdout.write(result.text)
    console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
    for part in render(result):
        console.print(part, soft_wrap=isinstance(part, Text))
    for found in result.diagnostics:
        if found.severity == "error":
            errors.print(diagnostic_text(found))
