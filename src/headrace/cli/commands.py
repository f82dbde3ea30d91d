"""The commands, with their arguments and flags. The flags of those that load are the keywords of the Python API."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import click
from click import Argument, Choice, IntRange, Option
from click.shell_completion import get_completion_class

import headrace
from headrace.cli.calls import PATH, CommandCall, command, start_collecting
from headrace.cli.progress import showing_progress
from headrace.cli.starter import write_starter
from headrace.errors import Code, HeadraceError, ProjectError
from headrace.run.results import Result, Written


def _known_names(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
    """Complete the name of a joint, a dataflow or a stage. It reads the project's files and touches no storage."""
    from headrace.spec import load_pipeline

    try:
        pipeline = load_pipeline(Path(context.params.get("project") or "."), context.params.get("profile"))
    except HeadraceError:
        return []
    replications = (replication.name or "" for replication in pipeline.replications)
    return sorted(name for name in {*pipeline.names, *pipeline.groups, *replications} if name.startswith(begun))


def _key_values(flag: str, text: str) -> Option:
    return Option([flag, f"{flag[2:].replace('-', '_')}s"], multiple=True, metavar="KEY=VALUE", help=text)


def _arguments(flags: dict[str, Any], parameters: Iterable[click.Parameter]) -> dict[str, Any]:
    """Take the arguments of `headrace.copy` or `headrace.mirror` out of a command's flags."""
    from headrace.spec.end_options import read_options

    wanted = {name: flags.pop(name) for name in (str(parameter.name) for parameter in parameters)}
    options, to_options = read_options(wanted["options"], "--option"), read_options(wanted["to_options"], "--to-option")
    return wanted | {"options": options, "to_options": to_options}


_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
NAMES = Argument(["names"], metavar="[NAME]...", nargs=-1, shell_complete=_known_names)
NAME = Argument(["name"], shell_complete=_known_names)
TAGS = Option(["--tag", "tags"], multiple=True, help="Take the joints or dataflows with this tag. Repeat it.")
NO_PUSHDOWN = Option(
    ["--no-pushdown", "pushdown"],
    is_flag=True,
    callback=lambda context, flag, is_given: not is_given,
    help="Read every row and column, and filter locally.",
)
FULL_REFRESH = Option(["--full-refresh"], is_flag=True, help="Rebuild each sink, and its mark.")
JOBS = Option(["--jobs"], type=IntRange(1), help="Load this many sinks at once. Default: the cores, up to 8.")
HTML = Option(["--html"], type=PATH, metavar="FILE", help="Also write a page that draws it all.")
MEMORY_LIMIT = Option(["--memory-limit"], help="Past this, such as 2GB, the engine spills to disk.")
RUNNING = (
    Option(["--engine"], help="An engine of the profile, or a type of engine."),
    NO_PUSHDOWN,
    Option(["--allow-duplicates"], is_flag=True, help="Append rows that the sink may have."),
    MEMORY_LIMIT,
    HTML,
)
_OF_TABLES = (
    Argument(["source"], metavar="FROM"),
    Argument(["target"], metavar="TO"),
    Option(["--table"], multiple=True, help="A table in FROM, or a pattern such as 'sales.*'. Repeat it."),
    Option(["--exclude"], multiple=True, help="A table or a pattern to leave out. Repeat it."),
    Option(["--to-table"], help="The table in TO; for a pattern, such as '{schema}_{table}'. Default: as in FROM."),
    Option(["--filter"], multiple=True, help="A condition, in DuckDB SQL. Several are joined by AND."),
    Option(["--on-delete"], type=Choice(["remove", "mark"]), help="What a mirror does with a row that is gone."),
    Option(["--max-deleted"], help="Fail if a mirror would delete more rows: a count, or a share such as 50%."),
    Option(["--chunk-rows"], type=IntRange(1), help="Commit a mirror's first load in steps of this many rows."),
    Option(["--on-schema-change"], type=Choice(["evolve", "fail"]), help="Whether TO's columns may change."),
    _key_values("--option", "An option of FROM's catalog, such as 'delimiter=;'. Repeat it."),
    _key_values("--to-option", "An option of TO's catalog, such as schema=raw. Repeat it."),
)
_OF_A_MIRROR = (*_OF_TABLES, Option(["--changes"], help="How changes are found. Default: compare."))
_OF_A_COPY = (
    *_OF_TABLES,
    Option(["--column", "columns"], multiple=True, help="A name, or 'name: expression'. Repeat it."),
    Option(["--limit"], type=int, help="At most this many rows."),
    Option(["--watermark", "watermarks"], multiple=True, help="Copy only what is new by this column."),
    Option(["--mode"], help="A write mode, such as mirror. Default: append, or merge with --key."),
    Option(["--key", "keys"], multiple=True, help="A column of the key. Repeat it."),
)


@click.group(invoke_without_command=True, context_settings=_HELP)
@click.version_option(package_name="headrace", message="headrace %(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Move data between databases and files: least read, same answer, exactly once.

    NAME is a joint, a replication, a dataflow or a stage. With none, a command takes all.
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


@command(app)
def compile_(call: CommandCall) -> Result:
    """Check the project, and show the columns of each joint."""
    return call.load().compile()


@command(app, NAMES, TAGS, NO_PUSHDOWN, HTML)
def explain(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Show what each source will be asked. Each filter gets a verdict and its reason."""
    return call.load().explain(*names, **flags)


@command(
    app,
    NAME,
    Option(["--rows", "-n"], type=IntRange(0, 2**60), default=20, help="How many. Default: 20."),
    Option(["--format", "row_format"], type=Choice(["table", "csv", "jsonl"]), default="table"),
    NO_PUSHDOWN,
)
def preview(call: CommandCall, name: str, rows: int, row_format: str, pushdown: bool) -> Result:
    """Print the first rows of a joint. Writes nothing."""
    from headrace.report.rows import csv_lines, json_rows

    found = call.load().preview(name, rows, pushdown=pushdown)
    if call.as_json or row_format == "table":
        return found
    lines = csv_lines(found.table) if row_format == "csv" else json_rows(found.table)
    return Written(diagnostics=found.diagnostics, text="".join(f"{line}\n" for line in lines))


@command(app, NAMES, TAGS)
def verify(call: CommandCall, names: tuple[str, ...], tags: tuple[str, ...]) -> Result:
    """Compare the rows with and without pushdown. Shows what was saved, and writes nothing."""
    with showing_progress() as progress:
        return call.load().verify(*names, tags=tags, progress=progress)


@command(
    app, NAMES, TAGS, Option(["--repair"], is_flag=True, help="Mend each mirror or merge that differs."), MEMORY_LIMIT
)
def diff(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Compare each sink with what its pipeline gives now. Writes nothing, unless it repairs."""
    with showing_progress() as progress:
        return call.load().diff(*names, progress=progress, **flags)


@command(app, NAMES, TAGS, FULL_REFRESH, JOBS, *RUNNING)
def run(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Read the sources and write the sinks."""
    with showing_progress() as progress:
        return call.load().run(*names, progress=progress, **flags)


@command(
    app,
    NAMES,
    TAGS,
    Option(["--start"], help="The first value of the watermark to process."),
    Option(["--end"], help="The first value not to process."),
    Option(["--chunk"], help='Commit in steps of this length, such as "1 month".'),
    Option(["--missing"], is_flag=True, help="Only the rows that old filters dropped."),
    *RUNNING,
)
def replay(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Process a range of an incremental source again. The mark stays."""
    with showing_progress() as progress:
        return call.load().replay(*names, progress=progress, **flags)


@command(app, *_OF_A_COPY, FULL_REFRESH, JOBS, *RUNNING)
def copy(call: CommandCall, **flags: Any) -> Result:
    """Copy tables from one place to another, with no project.

    FROM and TO are paths or URLs, or - for standard input or output. Relative paths start at --project.
    """
    call.prints_rows = flags["target"] == "-"
    wanted = _arguments(flags, _OF_A_COPY)
    with showing_progress() as progress:
        return call.using(headrace.copy(**wanted, vars=call.vars, root=call.project)).run(progress=progress, **flags)


@command(
    app,
    *_OF_A_MIRROR,
    Option(["--diff", "compares"], is_flag=True, help="Only compare TO with FROM, row by row, as 'diff' does."),
    Option(["--repair"], is_flag=True, help="With --diff, mend each table that differs."),
    FULL_REFRESH,
    JOBS,
    *(flag for flag in RUNNING if flag.name != "allow_duplicates"),
)
def mirror(call: CommandCall, compares: bool, repair: bool, **flags: Any) -> Result:
    """Keep every table of a database, lakehouse or folder true in another, with no project.

    FROM and TO are paths or URLs. Relative paths start at --project.
    """
    wanted = _arguments(flags, _OF_A_MIRROR)
    project = call.using(headrace.mirror(**wanted, vars=call.vars, root=call.project))
    if repair and not compares:
        raise ProjectError(Code.USAGE, "--repair needs --diff.", "Give both.")
    if compares and (flags["full_refresh"] or flags["engine"] or flags["jobs"] or not flags["pushdown"]):
        hint = "Leave out --full-refresh, --engine, --jobs and --no-pushdown."
        raise ProjectError(Code.USAGE, "--diff loads nothing, and is given a flag of a load.", hint)
    with showing_progress() as progress:
        if compares:
            return project.diff(repair=repair, memory_limit=flags["memory_limit"], progress=progress)
        return project.run(progress=progress, **flags)


@command(
    app,
    Argument(["source"], metavar="CATALOG|URL"),
    Argument(["pattern"], required=False),
    Option(["--write"], is_flag=True, help="Add a source joint for each table."),
)
def discover(call: CommandCall, source: str, pattern: str | None, write: bool) -> Result:
    """List the tables of a catalog, a path or a URL, with columns, keys, rows and likely watermarks."""
    start_collecting()
    return headrace.discover(source, pattern, write=write, root=call.project, profile=call.profile, vars=call.vars)


@command(app, Argument(["run_id"], metavar="[ID]", required=False), HTML)
def runs(call: CommandCall, run_id: str | None) -> Result:
    """List the project's last runs, or show one. The start of an ID is enough."""
    from headrace.report.history import runs_at

    return runs_at(call.project, run_id)


@command(app, Argument(["folder"], metavar="[DIR]", type=PATH, required=False))
def init(call: CommandCall, folder: Path | None) -> Result:
    """Write a small project that runs as it is."""
    from headrace.spec.joints.profiles import chosen_profile

    return write_starter(folder or call.project, chosen_profile(call.profile) or "default")


@command(app, NAME, Option(["--to"], type=Choice(["sql", "yaml"]), required=True, help="The form."))
def convert(call: CommandCall, name: str, to: Literal["sql", "yaml"]) -> Result:
    """Print a source joint in the other form."""
    return Written(text=call.load().convert(name, to))


@command(app, Argument(["kind"], type=Choice(["joint", "replication", "profiles", "project", "dataflows"])))
def schema(call: CommandCall, kind: Literal["joint", "replication", "profiles", "project", "dataflows"]) -> Result:
    """Print a JSON Schema of a project file, for editors."""
    from headrace.report.editors import json_schema

    return Written(text=json.dumps(json_schema(kind), indent=2) + "\n")


@command(app, Argument(["shell"], type=Choice(["bash", "zsh", "fish"])))
def completion(call: CommandCall, shell: str) -> Result:
    """Print a shell's completion script."""
    completer = get_completion_class(shell)
    assert completer is not None
    return Written(text=completer(app, {}, "headrace", "_HEADRACE_COMPLETE").source())


@app.group(no_args_is_help=False)
def state() -> None:
    """Show, set or reset the marks of incremental sinks."""


@command(state, NAMES, TAGS)
def show(call: CommandCall, names: tuple[str, ...], tags: tuple[str, ...]) -> Result:
    """Show each mark, which filters were in force over which range, and the rows of each mirror."""
    return call.load().state(*names, tags=tags)


@command(state, Argument(["arguments"], metavar="[NAME] [COLUMN=]VALUE...", nargs=-1, required=True), TAGS)
def set_(call: CommandCall, arguments: tuple[str, ...], tags: tuple[str, ...]) -> Result:
    """Make the next run go on after a value."""
    project = call.load()
    known = (*project.pipeline.joints, *project.pipeline.groups)
    is_named = arguments[0] in known or (len(arguments) > 1 and "=" not in arguments[0])
    name, given = (arguments[0], arguments[1:]) if is_named else (None, arguments)
    values = (argument.partition("=") for argument in given)
    watermark = {column if equals else None: value if equals else column for column, equals, value in values}
    if len(watermark) < len(given):
        raise ProjectError(Code.USAGE, "A column is given several values.", "Give COLUMN=VALUE once for each column.")
    return project.set_state(name, watermark, tags=tags)


@command(state, NAMES, TAGS)
def reset(call: CommandCall, names: tuple[str, ...], tags: tuple[str, ...]) -> Result:
    """Forget the marks. The rows stay."""
    return call.load().reset_state(*names, tags=tags)
