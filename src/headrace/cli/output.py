"""Prints the result of a command, and turns every failure into diagnostics and an exit status."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from headrace.cli.signals import interrupted
from headrace.errors import Diagnostic, HeadraceError, diagnosed
from headrace.run.results import Compilation, Result, Written
from headrace.secrets import redact

_UNBOUNDED = 100_000


@dataclass(frozen=True)
class Output:
    as_json: bool
    debug: bool

    def do(self, command: Callable[[], Result], finish: Callable[[Result], Result]) -> int:
        """Returns the exit status."""
        output = sys.stdout
        try:
            with diagnosed():
                result = command()
            status = 0 if result.ok else 2 if isinstance(result, Compilation) else 1
        except KeyboardInterrupt as interrupt:
            # The user's code prints to standard error, and may still be running.
            sys.stdout = output
            result, status = interrupted(interrupt)
        except HeadraceError as error:
            self._traceback()
            result, status = getattr(error, "result", Result(diagnostics=error.diagnostics)), error.exit_status
        result = finish(result)
        try:
            self._show(result)
            sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return status or int(not result.ok)

    def fail(self, diagnostics: Iterable[Diagnostic]) -> None:
        self._show(Result(diagnostics=tuple(diagnostics)))

    def _traceback(self) -> None:
        if self.debug:
            print(redact(traceback.format_exc()), file=sys.stderr)

    def _show(self, result: Result) -> None:
        if self.as_json:
            from headrace.report.data import to_json

            print(to_json(result))
            return
        from rich.console import Console
        from rich.text import Text

        from headrace.report.text import diagnostic_text, render

        errors = Console(stderr=True, soft_wrap=True)
        for found in (found for found in result.diagnostics if found.severity == "warning"):
            errors.print(diagnostic_text(found))
        if isinstance(result, Written):
            sys.stdout.write(result.text)
        console = Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
        for part in render(result):
            console.print(part, soft_wrap=isinstance(part, Text))
        for found in (found for found in result.diagnostics if found.severity == "error"):
            errors.print(diagnostic_text(found))
