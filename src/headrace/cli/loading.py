"""The commands that write to sinks."""

from typing import Annotated

import typer

import headrace
from headrace.cli.calls import DrawnCall
from headrace.cli.flags import FullRefresh, Names, RunFlags
from headrace.cli.progress import showing_progress
from headrace.cli.startup import spare_pandas
from headrace.run.results import Result


def run(flags: RunFlags, call: DrawnCall, names: Names = None, full_refresh: FullRefresh = False) -> Result:
    """Read the sources and write the sinks."""
    with showing_progress() as progress:
        return call.load().run(*names or (), full_refresh=full_refresh, **flags.keywords(progress))


def replay(
    flags: RunFlags,
    call: DrawnCall,
    names: Names = None,
    start: Annotated[str | None, typer.Option(help="The first value of the watermark to process.")] = None,
    end: Annotated[str | None, typer.Option(help="The first value not to process.")] = None,
    chunk: Annotated[str | None, typer.Option(help='Commit in steps of this length, such as "1 month".')] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Only the rows that old filters dropped.")] = False,
) -> Result:
    """Process a range of an incremental source again. The mark stays."""
    with showing_progress() as progress:
        return call.load().replay(
            *names or (), start=start, end=end, chunk=chunk, missing=missing, **flags.keywords(progress)
        )


def copy(
    flags: RunFlags,
    call: DrawnCall,
    source: Annotated[str, typer.Argument(metavar="FROM", help="A path or a URL.")],
    target: Annotated[str, typer.Argument(metavar="TO", help="A path or a URL.")],
    table: Annotated[str | None, typer.Option(help="The table in FROM.")] = None,
    column: Annotated[list[str] | None, typer.Option(help="A name, or 'name: expression'. Repeat it.")] = None,
    condition: Annotated[str | None, typer.Option("--filter", help="One condition, in DuckDB SQL.")] = None,
    limit: Annotated[int | None, typer.Option(help="At most this many rows.")] = None,
    watermark: Annotated[list[str] | None, typer.Option(help="Copy only what is new by this column.")] = None,
    to_table: Annotated[str | None, typer.Option(help="The table in TO. Default: as in FROM.")] = None,
    mode: Annotated[str | None, typer.Option(help="A write mode. Default: append, or merge with --key.")] = None,
    key: Annotated[list[str] | None, typer.Option(help="A column of the key. Repeat it.")] = None,
    full_refresh: FullRefresh = False,
) -> Result:
    """Copy one source to one sink, with no project. Relative paths start at --project."""
    project = headrace.copy(
        source,
        target,
        table=table,
        columns=column or (),
        filter=condition,
        limit=limit,
        watermarks=watermark or (),
        to_table=to_table,
        mode=mode,
        keys=key or (),
        root=call.project,
    )
    spare_pandas(project.pipeline)
    with showing_progress() as progress:
        return call.drawing(project).run(full_refresh=full_refresh, **flags.keywords(progress))
