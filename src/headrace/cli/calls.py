"""Makes a command of a function that returns a result."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import click
from click import Option

import headrace
from headrace.classes import dataclass
from headrace.cli import process
from headrace.cli.other_tools import command_hint, flag_hint
from headrace.cli.output import outcome, show
from headrace.errors import Code, warning
from headrace.run.results import Explanation, Result, Runs
from headrace.synonyms import suggest_word

PATH = click.Path(path_type=Path, readable=False)


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    """Read the `--var` flags. No message shows a value, which may be a secret."""
    values: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in given):
        if not equals:
            raise click.UsageError("--var takes NAME=VALUE, and one has no '='.")
        if name in values:
            raise click.UsageError(f"--var gives '{name}' two values.")
        values[name] = value
    return values


_EVERYWHERE = (
    Option(["--project", "-p"], type=PATH, default=".", help="A project's folder, or a dataflow file."),
    Option(["--profile"], help="The entry of profiles.yaml to use. Default: $HEADRACE_PROFILE."),
    Option(["--var", "vars"], multiple=True, callback=_pairs, metavar="NAME=VALUE", help="Set a variable. Repeat it."),
    Option(["--json", "as_json"], is_flag=True, help="Print one JSON object, on failure too."),
    Option(["--debug"], is_flag=True, help="Show the traceback of a failure."),
)


@dataclass
class CommandCall:
    """One call of a command, with the flags that all commands have."""

    project: Path
    profile: str | None
    vars: dict[str, str]
    as_json: bool
    html: Path | None
    follows: bool
    engine: str | None
    prints_rows: bool = False
    """Whether rows go to standard output. The result then goes to standard error."""
    _loaded: headrace.Project | None = None

    def load(self, *, is_offline: bool = False) -> headrace.Project:
        process.start_engine()
        from headrace.cli.loading import load_offline, load_project

        given = self.project, self.profile, self.vars
        self._loaded = load_offline(*given) if is_offline else load_project(*given, self.engine)
        return self._loaded

    def copying(self, kind: Literal["copy", "mirror"], arguments: dict[str, Any]) -> headrace.Project:
        """Return the project of `headrace.copy` or `headrace.mirror`."""
        process.start_engine()
        from headrace.cli.loading import load_copy

        self._loaded = load_copy(kind, arguments | {"vars": self.vars, "root": self.project}, self.engine)
        return self._loaded

    def finish(self, result: Result) -> Result:
        """Write the page that --html asks for, whatever the result is."""
        if self.html is None:
            return result
        from headrace.report.page import page
        from headrace.spec.model import Pipeline

        folder = self.project.parent if os.path.isfile(self.project) else self.project  # noqa: PTH113
        try:
            text = page(self._loaded.pipeline if self._loaded else Pipeline(folder), result)
            self.html.parent.mkdir(parents=True, exist_ok=True)
            self.html.write_text(text, encoding="utf-8", errors="backslashreplace")
        except Exception as error:
            # A run has committed by now, and its report and exit status must say so.
            problem = warning(Code.WRITE_FAILED, f"The page was not written: {error}.", "Check the path of --html.")
            problem = problem.as_error() if isinstance(result, Explanation | Runs) else problem
            return replace(result, diagnostics=(*result.diagnostics, problem))
        return result


class Commands(click.Group):
    """Answers a command of another tool with Headrace's way."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = super().get_command(ctx, cmd_name)
        if found is None and not ctx.resilient_parsing and (hint := command_hint(cmd_name)):
            raise click.UsageError(f"No such command '{cmd_name}'. {hint}", ctx)
        return found


class _Command(click.Command):
    """Refuses a second value for a flag that takes one. Click would keep the last."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            _, _, given = self.make_parser(ctx).parse_args(list(args))
        except click.NoSuchOption as error:
            flags = [flag.opts[0] for flag in self.params if isinstance(flag, Option)]
            hint = flag_hint(self.name, error.option_name) or suggest_word(error.option_name, flags)
            raise click.UsageError(f"No such option '{error.option_name}'. {hint}", ctx) from None
        for flag, count in Counter(given).items():
            takes_one = isinstance(flag, Option) and not (flag.multiple or flag.is_flag)
            if count > 1 and takes_one and not ctx.resilient_parsing:
                raise click.UsageError(f"{flag.opts[0]} takes one value, and is given {count} times.")
        return super().parse_args(ctx, args)


def command(group: click.Group, *parameters: click.Parameter) -> Callable[[Callable[..., Result]], None]:
    """Add a function to `group` as a command. It gets a `CommandCall`, and then its own parameters by name."""

    def add(function: Callable[..., Result]) -> None:
        def callback(*, project: Path, profile: str | None, as_json: bool, debug: bool, **own: Any) -> int:
            html, follows = own.pop("html", None), own.pop("follow", False)
            call = CommandCall(project, profile, own.pop("vars"), as_json, html, follows, own.get("engine"))
            result, status = outcome(lambda: function(call, **own), debug)
            result = call.finish(result)
            with redirect_stdout(sys.stderr if call.prints_rows else sys.stdout):
                show(result, call.as_json, in_one_line=follows)
            return status or int(not result.ok)

        name = function.__name__.rstrip("_")
        group.add_command(_Command(name, callback=callback, params=[*parameters, *_EVERYWHERE], help=function.__doc__))

    return add
