"""The commands and their flags."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import headrace
from headrace.cli.output import Output
from headrace.cli.progress import showing_progress
from headrace.cli.starter import write_starter
from headrace.run.results import Result, Written

app = typer.Typer(
    help="Move data between databases and files: least read, same answer, exactly once.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ProjectPath = Annotated[Path, typer.Option("--project", "-p", help="A project's folder, or a dataflow file.")]
Profile = Annotated[str | None, typer.Option("--profile", help="The entry of profiles.yaml to use.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, on failure too.")]
Debug = Annotated[bool, typer.Option("--debug", help="Show the traceback of a failure.")]
Names = Annotated[
    list[str] | None, typer.Argument(metavar="[NAME]...", help="Joints, dataflows or stages. Default: all.")
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A joint or a dataflow.")]
NoPushdown = Annotated[bool, typer.Option("--no-pushdown", help="Read every row and column, and filter locally.")]
FullRefresh = Annotated[bool, typer.Option("--full-refresh", help="Rebuild each sink, and its mark.")]
AllowDuplicates = Annotated[bool, typer.Option("--allow-duplicates", help="Append rows that the sink may have.")]
EngineName = Annotated[str | None, typer.Option("--engine", help="An engine of the profile, or a type of engine.")]
MemoryLimit = Annotated[
    str | None, typer.Option("--memory-limit", help="Past this, such as 2GB, the engine spills to disk.")
]

HERE = Path()


class RowFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


class Form(StrEnum):
    SQL = "sql"
    YAML = "yaml"


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    if version:
        from importlib.metadata import version as installed

        print(f"headrace {installed('headrace')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def init(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: the project's folder.")] = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Write a small project that runs as it is."""
    Output(as_json, debug).do(lambda: write_starter(folder or project, profile or "default"))


@app.command("compile")
def compile_(
    project: ProjectPath = HERE, profile: Profile = None, as_json: AsJson = False, debug: Debug = False
) -> None:
    """Check the project, and show the columns of each joint."""
    Output(as_json, debug).do(lambda: headrace.load(project, profile).compile(), failure_status=2)


@app.command()
def explain(
    names: Names = None,
    no_pushdown: NoPushdown = False,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show what each source will be asked, and why each filter is or is not pushed."""
    Output(as_json, debug).do(lambda: headrace.load(project, profile).explain(*names or (), pushdown=not no_pushdown))


@app.command()
def run(
    names: Names = None,
    engine: EngineName = None,
    no_pushdown: NoPushdown = False,
    full_refresh: FullRefresh = False,
    allow_duplicates: AllowDuplicates = False,
    memory_limit: MemoryLimit = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Read the sources and write the sinks."""

    def command() -> Result:
        with showing_progress() as progress:
            return headrace.load(project, profile).run(
                *names or (),
                engine=engine,
                pushdown=not no_pushdown,
                full_refresh=full_refresh,
                allow_duplicates=allow_duplicates,
                memory_limit=memory_limit,
                progress=progress,
            )

    Output(as_json, debug).do(command)


@app.command()
def replay(
    names: Names = None,
    start: Annotated[str | None, typer.Option(help="The first value of the watermark to process.")] = None,
    end: Annotated[str | None, typer.Option(help="The first value not to process.")] = None,
    chunk: Annotated[str | None, typer.Option(help='Commit in steps of this length, such as "1 month".')] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Only the rows that old filters dropped.")] = False,
    engine: EngineName = None,
    no_pushdown: NoPushdown = False,
    allow_duplicates: AllowDuplicates = False,
    memory_limit: MemoryLimit = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Process a range of an incremental source again. The mark stays."""

    def command() -> Result:
        with showing_progress() as progress:
            return headrace.load(project, profile).replay(
                *names or (),
                start=start,
                end=end,
                chunk=chunk,
                missing=missing,
                engine=engine,
                pushdown=not no_pushdown,
                allow_duplicates=allow_duplicates,
                memory_limit=memory_limit,
                progress=progress,
            )

    Output(as_json, debug).do(command)


state = typer.Typer(help="Show, set or reset the marks of incremental sinks.", rich_markup_mode=None)
app.add_typer(state, name="state")


@state.command("show")
def show_state(
    names: Names = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Show each mark, and which filters were in force over which range."""
    Output(as_json, debug).do(lambda: headrace.load(project, profile).state(*names or ()))


@state.command("set")
def set_state(
    arguments: Annotated[list[str], typer.Argument(metavar="[NAME] [COLUMN=]VALUE...", help="Where to go on.")],
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Make the next run go on after a value."""

    def command() -> Result:
        loaded = headrace.load(project, profile)
        known = (*loaded.pipeline.joints, *loaded.pipeline.groups)
        is_named = arguments[0] in known or (len(arguments) > 1 and "=" not in arguments[0])
        values = (argument.partition("=") for argument in arguments[is_named:])
        watermark = {column if equals else None: value if equals else column for column, equals, value in values}
        return loaded.set_state(arguments[0] if is_named else None, watermark)

    Output(as_json, debug).do(command)


@state.command("reset")
def reset_state(
    names: Names = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Forget the marks. The rows stay."""
    Output(as_json, debug).do(lambda: headrace.load(project, profile).reset_state(*names or ()))


@app.command()
def preview(
    name: Name,
    rows: Annotated[int, typer.Option("--rows", "-n", min=0, max=2**60, help="How many.")] = 20,
    row_format: Annotated[RowFormat, typer.Option("--format")] = RowFormat.TABLE,
    no_pushdown: NoPushdown = False,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Print the first rows of a joint. Writes nothing."""

    def command() -> Result:
        from headrace.report.rows import csv_lines, json_rows

        found = headrace.load(project, profile).preview(name, rows, pushdown=not no_pushdown)
        if as_json or row_format == RowFormat.TABLE:
            return found
        lines = csv_lines(found.table) if row_format == RowFormat.CSV else json_rows(found.table)
        return Written(diagnostics=found.diagnostics, text="".join(f"{line}\n" for line in lines))

    Output(as_json, debug).do(command)


@app.command()
def verify(
    names: Names = None,
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Run with and without pushdown, compare the rows, and show what was saved. Writes nothing."""

    def command() -> Result:
        with showing_progress() as progress:
            return headrace.load(project, profile).verify(*names or (), progress=progress)

    Output(as_json, debug).do(command)


@app.command()
def convert(
    name: Name,
    to: Annotated[Form, typer.Option("--to", help="The form to print.")],
    project: ProjectPath = HERE,
    profile: Profile = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Print a source joint in the other form."""
    Output(as_json, debug).do(
        lambda: Written(text=headrace.load(project, profile).convert(name, "sql" if to == Form.SQL else "yaml"))
    )


@app.command()
def copy(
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
    engine: EngineName = None,
    no_pushdown: NoPushdown = False,
    full_refresh: FullRefresh = False,
    allow_duplicates: AllowDuplicates = False,
    memory_limit: MemoryLimit = None,
    project: Annotated[Path, typer.Option("--project", "-p", help="Where relative paths start.")] = HERE,
    profile: Annotated[str | None, typer.Option("--profile", hidden=True)] = None,
    as_json: AsJson = False,
    debug: Debug = False,
) -> None:
    """Copy one source to one sink, with no project."""

    def command() -> Result:
        flow = headrace.copy(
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
            root=project,
        )
        with showing_progress() as progress:
            return flow.run(
                engine=engine,
                pushdown=not no_pushdown,
                full_refresh=full_refresh,
                allow_duplicates=allow_duplicates,
                memory_limit=memory_limit,
                progress=progress,
            )

    Output(as_json, debug).do(command)
