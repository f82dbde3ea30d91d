"""The command line: a thin layer over `headrace.load()`. Nothing heavy is imported before a command runs."""

import io
import signal
import sys
from typing import cast

import click

from headrace.cli.commands import app
from headrace.cli.output import Terminated, interrupted, show
from headrace.errors import Code, Diagnostic
from headrace.run.results import Result
from headrace.secrets import remember_within


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Rows and joints that are printed are data, and do not depend on the machine's locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for argument in sys.argv[1:]:
        remember_within(argument.partition("=")[2] if argument.startswith("--") else argument)
    try:
        status = _run_hearing_sigterm()
    except (KeyboardInterrupt, click.Abort) as interrupt:
        _, status = interrupted(interrupt.__cause__ or interrupt)
    except click.ClickException as error:
        hint = "Run 'headrace --help', or 'headrace COMMAND --help'."
        result = Result(diagnostics=(Diagnostic(Code.USAGE, error.format_message(), hint),))
        show(result, "--json" in sys.argv, in_one_line="--follow" in sys.argv)
        status = 2
    sys.exit(status or 0)


def _run_hearing_sigterm() -> int | None:
    def terminate(*_: object) -> None:
        # A supervisor may signal both the process and its group, which must not cut the cleaning up short.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        return cast("int | None", app(prog_name="headrace", standalone_mode=False))
    finally:
        signal.signal(signal.SIGTERM, before)
