"""The commands that write to no sink."""

from click import Choice, IntRange, Option

from headrace.cli.calls import Call, command
from headrace.cli.flags import HTML, NAME, NAMES, NO_PUSHDOWN
from headrace.cli.progress import showing_progress
from headrace.run.results import Result, Written


@command()
def compile_(call: Call) -> Result:
    """Check the project, and show the columns of each joint."""
    return call.load().compile()


@command(NAMES, NO_PUSHDOWN, HTML)
def explain(call: Call, names: tuple[str, ...], pushdown: bool) -> Result:
    """Show what each source will be asked. Each filter gets a verdict and its reason."""
    return call.load().explain(*names, pushdown=pushdown)


@command(
    NAME,
    Option(["--rows", "-n"], type=IntRange(0, 2**60), default=20, help="How many. Default: 20."),
    Option(["--format", "row_format"], type=Choice(["table", "csv", "jsonl"]), default="table"),
    NO_PUSHDOWN,
)
def preview(call: Call, name: str, rows: int, row_format: str, pushdown: bool) -> Result:
    """Print the first rows of a joint. Writes nothing."""
    from headrace.report.rows import csv_lines, json_rows

    found = call.load().preview(name, rows, pushdown=pushdown)
    if call.as_json or row_format == "table":
        return found
    lines = csv_lines(found.table) if row_format == "csv" else json_rows(found.table)
    return Written(diagnostics=found.diagnostics, text="".join(f"{line}\n" for line in lines))


@command(NAMES)
def verify(call: Call, names: tuple[str, ...]) -> Result:
    """Compare the rows with and without pushdown. Shows what was saved, and writes nothing."""
    with showing_progress() as progress:
        return call.load().verify(*names, progress=progress)
