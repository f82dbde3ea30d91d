"""Makes a command of a function that returns a result."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import typer

import headrace
from headrace.cli.flags import HERE, Html
from headrace.cli.output import Output
from headrace.cli.startup import spare_pandas
from headrace.errors import Code, warning
from headrace.run.results import Explanation, Result

if TYPE_CHECKING:
    from headrace.spec.model import Pipeline


@dataclass
class Call:
    """The flags of every command."""

    project: Annotated[Path, typer.Option("--project", "-p", help="A project's folder, or a dataflow file.")] = HERE
    profile: Annotated[str | None, typer.Option(help="The entry of profiles.yaml to use.")] = None
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, on failure too.")] = False
    debug: Annotated[bool, typer.Option("--debug", help="Show the traceback of a failure.")] = False

    def load(self) -> headrace.Project:
        project = headrace.load(self.project, self.profile)
        spare_pandas(project.pipeline)
        return project

    def finish(self, result: Result) -> Result:
        return result


@dataclass
class DrawnCall(Call):
    """Of a command that can write a page of its result, whatever that is."""

    html: Html = None

    def __post_init__(self) -> None:
        self._pipeline: Pipeline | None = None

    def load(self) -> headrace.Project:
        return self.drawing(super().load())

    def drawing(self, project: headrace.Project) -> headrace.Project:
        self._pipeline = project.pipeline
        return project

    def finish(self, result: Result) -> Result:
        if self.html is None:
            return result
        from headrace.report.page import page
        from headrace.spec.model import Pipeline

        try:
            text = page(self._pipeline or Pipeline(self.project), result)
            self.html.parent.mkdir(parents=True, exist_ok=True)
            self.html.write_text(text, encoding="utf-8", errors="backslashreplace")
        except Exception as error:
            # A run has committed by now, and its report and exit status must say so.
            problem = warning(Code.WRITE_FAILED, f"The page was not written: {error}.", "Check the path of --html.")
            problem = problem.as_error() if isinstance(result, Explanation) else problem
            return replace(result, diagnostics=(*result.diagnostics, problem))
        return result


def as_command(function: Callable[..., Result]) -> Callable[..., None]:
    """Typer has no groups of flags, so each parameter that is a dataclass is spread into its fields. One is `call`."""
    own = _parameters(function)
    groups: dict[str, Any] = {name: found.annotation for name, found in own.items() if is_dataclass(found.annotation)}
    members = {name: _parameters(group) for name, group in groups.items()}

    def command(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{member: given.pop(member) for member in members[name]})
        call: Call = given["call"]
        Output(call.as_json, call.debug).do(lambda: function(**given), call.finish)

    spread = [found for name, found in own.items() if name not in groups]
    spread += (found for group in members.values() for found in group.values())
    command.__doc__ = function.__doc__
    vars(command)["__signature__"] = inspect.Signature(spread)
    return command


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    types = get_type_hints(function, include_extras=True)
    return {
        name: found.replace(annotation=types[name], kind=found.KEYWORD_ONLY)
        for name, found in inspect.signature(function).parameters.items()
    }
