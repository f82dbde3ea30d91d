"""The `state` commands."""

from click import Argument

from headrace.cli.calls import Call, command
from headrace.cli.flags import NAMES
from headrace.errors import Code, ProjectError
from headrace.run.results import Result


@command(NAMES)
def show(call: Call, names: tuple[str, ...]) -> Result:
    """Show each mark, and which filters were in force over which range."""
    return call.load().state(*names)


@command(Argument(["arguments"], metavar="[NAME] [COLUMN=]VALUE...", nargs=-1, required=True))
def set_(call: Call, arguments: tuple[str, ...]) -> Result:
    """Make the next run go on after a value."""
    project = call.load()
    known = (*project.pipeline.joints, *project.pipeline.groups)
    is_named = arguments[0] in known or (len(arguments) > 1 and "=" not in arguments[0])
    values = (argument.partition("=") for argument in arguments[is_named:])
    watermark = {column if equals else None: value if equals else column for column, equals, value in values}
    if len(watermark) < len(arguments[is_named:]):
        raise ProjectError(Code.USAGE, "A column is given several values.", "Give COLUMN=VALUE once for each column.")
    return project.set_state(arguments[0] if is_named else None, watermark)


@command(NAMES)
def reset(call: Call, names: tuple[str, ...]) -> Result:
    """Forget the marks. The rows stay."""
    return call.load().reset_state(*names)
