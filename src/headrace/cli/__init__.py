"""The command line: a thin layer over `headrace.load()`. Nothing heavy is imported before a command runs."""

import io
import sys

import click

from headrace.cli.commands import app
from headrace.cli.output import Output
from headrace.cli.signals import hearing_sigterm, interrupted
from headrace.errors import Code, Diagnostic
from headrace.secrets import remember_within


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Rows and joints that are printed are data, and do not depend on the machine's locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    for argument in sys.argv[1:]:
        remember_within(argument.partition("=")[2] if argument.startswith("--") else argument)
    try:
        with hearing_sigterm():
            status = app(prog_name="headrace", standalone_mode=False)
    except (KeyboardInterrupt, click.Abort) as interrupt:
        _, status = interrupted(interrupt.__cause__ or interrupt)
    except click.ClickException as error:
        hint = "Run 'headrace --help', or 'headrace COMMAND --help'."
        Output("--json" in sys.argv, debug=False).fail([Diagnostic(Code.USAGE, error.format_message(), hint)])
        status = 2
    sys.exit(status or 0)
