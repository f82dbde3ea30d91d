"""The arguments and flags that several commands share."""

from pathlib import Path

import click
from click import Argument, Option

PATH = click.Path(path_type=Path, readable=False)


def _known_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """For completion. It reads the project's files and touches no storage."""
    from headrace.errors import HeadraceError
    from headrace.spec import load_pipeline

    try:
        pipeline = load_pipeline(Path(context.params.get("project") or "."), context.params.get("profile"))
    except HeadraceError:
        return []
    return sorted(name for name in {*pipeline.names, *pipeline.groups} if name.startswith(begun))


EVERYWHERE = (
    Option(["--project", "-p"], type=PATH, default=".", help="A project's folder, or a dataflow file."),
    Option(["--profile"], help="The entry of profiles.yaml to use."),
    Option(["--json", "as_json"], is_flag=True, help="Print one JSON object, on failure too."),
    Option(["--debug"], is_flag=True, help="Show the traceback of a failure."),
)
NAMES = Argument(["names"], metavar="[NAME]...", nargs=-1, shell_complete=_known_names)
NAME = Argument(["name"], shell_complete=_known_names)
NO_PUSHDOWN = Option(
    ["--no-pushdown", "pushdown"],
    is_flag=True,
    callback=lambda context, flag, is_given: not is_given,
    help="Read every row and column, and filter locally.",
)
FULL_REFRESH = Option(["--full-refresh"], is_flag=True, help="Rebuild each sink, and its mark.")
JOBS = Option(["--jobs"], type=click.IntRange(1), help="Load this many sinks at once. Default: the cores, up to 8.")
HTML = Option(["--html"], type=PATH, metavar="FILE", help="Also write a page that draws it all.")
RUNNING = (
    Option(["--engine"], help="An engine of the profile, or a type of engine."),
    NO_PUSHDOWN,
    Option(["--allow-duplicates"], is_flag=True, help="Append rows that the sink may have."),
    Option(["--memory-limit"], help="Past this, such as 2GB, the engine spills to disk."),
    HTML,
)
