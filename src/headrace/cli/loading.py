"""The commands that write to sinks. Their flags are the keywords of the Python API."""

from typing import Any

from click import Argument, Option

import headrace
from headrace.cli.calls import Call, command
from headrace.cli.flags import FULL_REFRESH, JOBS, NAMES, RUNNING
from headrace.cli.progress import showing_progress
from headrace.run.results import Result

_OF_A_COPY = (
    Argument(["source"], metavar="FROM"),
    Argument(["target"], metavar="TO"),
    Option(["--table"], multiple=True, help="A table in FROM. Repeat it."),
    Option(["--column", "columns"], multiple=True, help="A name, or 'name: expression'. Repeat it."),
    Option(["--filter"], multiple=True, help="A condition, in DuckDB SQL. Several are joined by AND."),
    Option(["--limit"], type=int, help="At most this many rows."),
    Option(["--watermark", "watermarks"], multiple=True, help="Copy only what is new by this column."),
    Option(["--to-table"], help="The table in TO. Default: as in FROM."),
    Option(["--mode"], help="A write mode. Default: append, or merge with --key."),
    Option(["--key", "keys"], multiple=True, help="A column of the key. Repeat it."),
)


@command(NAMES, FULL_REFRESH, JOBS, *RUNNING)
def run(call: Call, names: tuple[str, ...], **flags: Any) -> Result:
    """Read the sources and write the sinks."""
    with showing_progress() as progress:
        return call.load().run(*names, progress=progress, **flags)


@command(
    NAMES,
    Option(["--start"], help="The first value of the watermark to process."),
    Option(["--end"], help="The first value not to process."),
    Option(["--chunk"], help='Commit in steps of this length, such as "1 month".'),
    Option(["--missing"], is_flag=True, help="Only the rows that old filters dropped."),
    *RUNNING,
)
def replay(call: Call, names: tuple[str, ...], **flags: Any) -> Result:
    """Process a range of an incremental source again. The mark stays."""
    with showing_progress() as progress:
        return call.load().replay(*names, progress=progress, **flags)


@command(*_OF_A_COPY, FULL_REFRESH, JOBS, *RUNNING)
def copy(call: Call, **flags: Any) -> Result:
    """Copy tables from one place to another, with no project.

    FROM and TO are paths or URLs. Relative paths start at --project.
    """
    wanted = {name: flags.pop(name) for name in (str(parameter.name) for parameter in _OF_A_COPY)}
    with showing_progress() as progress:
        return call.using(headrace.copy(**wanted, root=call.project)).run(progress=progress, **flags)
