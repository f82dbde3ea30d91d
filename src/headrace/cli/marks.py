"""The `state` commands."""

from typing import Annotated

import typer

from headrace.cli.calls import Call
from headrace.cli.flags import Names
from headrace.run.results import Result


def show(call: Call, names: Names = None) -> Result:
    """Show each mark, and which filters were in force over which range."""
    return call.load().state(*names or ())


def set_(
    call: Call,
    arguments: Annotated[list[str], typer.Argument(metavar="[NAME] [COLUMN=]VALUE...", help="Where to go on.")],
) -> Result:
    """Make the next run go on after a value."""
    project = call.load()
    known = (*project.pipeline.joints, *project.pipeline.groups)
    is_named = arguments[0] in known or (len(arguments) > 1 and "=" not in arguments[0])
    values = (argument.partition("=") for argument in arguments[is_named:])
    watermark = {column if equals else None: value if equals else column for column, equals, value in values}
    return project.set_state(arguments[0] if is_named else None, watermark)


def reset(call: Call, names: Names = None) -> Result:
    """Forget the marks. The rows stay."""
    return call.load().reset_state(*names or ())
