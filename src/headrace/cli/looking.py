"""The commands that write to no sink."""

from enum import StrEnum
from typing import Annotated

import typer

from headrace.cli.calls import Call, DrawnCall
from headrace.cli.flags import Name, Names, NoPushdown
from headrace.cli.progress import showing_progress
from headrace.run.results import Result, Written


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


def compile_(call: Call) -> Result:
    """Check the project, and show the columns of each joint."""
    return call.load().compile()


def explain(call: DrawnCall, names: Names = None, no_pushdown: NoPushdown = False) -> Result:
    """Show what each source will be asked, and why each filter is or is not pushed."""
    return call.load().explain(*names or (), pushdown=not no_pushdown)


def preview(
    call: Call,
    name: Name,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, max=2**60, help="How many.")] = 20,
    row_format: Annotated[RowFormat, typer.Option("--format")] = RowFormat.TABLE,
    no_pushdown: NoPushdown = False,
) -> Result:
    """Print the first rows of a joint. Writes nothing."""
    from headrace.report.rows import csv_lines, json_rows

    found = call.load().preview(name, rows, pushdown=not no_pushdown)
    if call.as_json or row_format == RowFormat.TABLE:
        return found
    lines = csv_lines(found.table) if row_format == RowFormat.CSV else json_rows(found.table)
    return Written(diagnostics=found.diagnostics, text="".join(f"{line}\n" for line in lines))


def verify(call: Call, names: Names = None) -> Result:
    """Run with and without pushdown, compare the rows, and show what was saved. Writes nothing."""
    with showing_progress() as progress:
        return call.load().verify(*names or (), progress=progress)
