"""The commands. The flags of those that load are the keywords of the Python API."""

import json
from pathlib import Path
from typing import Any, Literal

import click
from click import Argument, Choice, IntRange, Option
from click.shell_completion import get_completion_class

import headrace
from headrace.cli.calls import PATH, CommandCall, Commands, command
from headrace.cli.flags import (
    FOLLOWING,
    FULL_REFRESH,
    HTML,
    JOBS,
    MEMORY_LIMIT,
    NAME,
    NAMES,
    NO_PUSHDOWN,
    OF_A_COPY,
    OF_A_MIRROR,
    RUNNING,
    TAG_ALL,
    TAGS,
    take_arguments,
)
from headrace.cli.following import run_or_follow
from headrace.cli.process import start_collecting
from headrace.cli.progress import showing_progress
from headrace.cli.starter import write_starter
from headrace.errors import Code, ProjectError
from headrace.run.results import Result, Written

_HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 120}


@click.group(cls=Commands, invoke_without_command=True, context_settings=_HELP)
@click.version_option(package_name="headrace", message="headrace %(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Move data between databases and files: least read, same answer, exactly once.

    NAME is a joint, a replication, a dataflow or a stage. With none, a command takes all.
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


@command(app, NAMES, TAGS, TAG_ALL, Option(["--strict"], is_flag=True, help="Fail on a warning too."))
def compile_(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Check the project, and show the columns of each joint."""
    return call.load().compile(*names, **flags)


@command(
    app,
    Argument(["names"], metavar="[NAME]...", nargs=-1),
    Option(["--target"], multiple=True, help="Take the tests of this joint or dataflow. Repeat it."),
    Option(["--tag", "-t", "tags"], multiple=True, help="Take the tests with this tag. Repeat it."),
    TAG_ALL,
    Option(["--update-snapshots"], is_flag=True, help="Write the actual rows to each file of expected rows."),
    Option(["--fail-fast/--no-fail-fast"], help="Stop at the first test that fails."),
    Option(["--format", "-f", "form"], type=Choice(["text", "json"]), help="json is the same as --json."),
)
def test(call: CommandCall, names: tuple[str, ...], form: str | None, **flags: Any) -> Result:
    """Run tests/*.test.yaml on their given rows, with no storage.

    NAME is a test, a file or folder of tests, or a joint or dataflow that they test.
    """
    call.as_json |= form == "json"
    return call.load(is_offline=True).test(*names, **flags)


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


@command(app, NAMES, TAGS, TAG_ALL, *FOLLOWING, FULL_REFRESH, JOBS, *RUNNING)
def run(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Read the sources and write the sinks."""
    return run_or_follow(call, call.load(), *names, **flags)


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


@command(app, *OF_A_COPY, *FOLLOWING, FULL_REFRESH, JOBS, *RUNNING)
def copy(call: CommandCall, **flags: Any) -> Result:
    """Copy tables from one place to another, with no project.

    FROM and TO are paths or URLs, or - for standard input or output. Relative paths start at --project.
    """
    if call.follows and "-" in (flags["source"], flags["target"]):
        message = "Standard input and output carry a table once, so they cannot be used with --follow."
        raise ProjectError(Code.USAGE, message, "Give FROM and TO as paths or URLs.")
    call.prints_rows = flags["target"] == "-"
    wanted = take_arguments(flags, OF_A_COPY)
    return run_or_follow(call, call.copying("copy", wanted), **flags)


@command(
    app,
    *OF_A_MIRROR,
    Option(["--diff", "compares"], is_flag=True, help="Only compare TO with FROM, row by row, as 'diff' does."),
    Option(["--repair"], is_flag=True, help="With --diff, mend each table that differs."),
    *FOLLOWING,
    FULL_REFRESH,
    JOBS,
    *(flag for flag in RUNNING if flag.name != "allow_duplicates"),
)
def mirror(call: CommandCall, compares: bool, repair: bool, **flags: Any) -> Result:
    """Keep every table of a database, lakehouse or folder true in another, with no project.

    FROM and TO are paths or URLs. Relative paths start at --project.
    """
    flags["table"] = flags["table"] or None
    wanted = take_arguments(flags, OF_A_MIRROR)
    project = call.copying("mirror", wanted)
    if repair and not compares:
        raise ProjectError(Code.USAGE, "--repair needs --diff.", "Give both.")
    if not compares:
        return run_or_follow(call, project, **flags)
    if (
        call.follows
        or not flags["pushdown"]
        or any(flags[name] for name in ("every", "full_refresh", "engine", "jobs"))
    ):
        hint = "Leave out --follow, --every, --full-refresh, --engine, --jobs and --no-pushdown."
        raise ProjectError(Code.USAGE, "--diff loads nothing, and is given a flag of a load.", hint)
    with showing_progress() as progress:
        return project.diff(repair=repair, memory_limit=flags["memory_limit"], progress=progress)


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


@app.group(cls=Commands, no_args_is_help=False)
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


@command(state, NAMES, TAGS, Option(["--drop-slot"], is_flag=True, help="Also drop the slot that Headrace has made."))
def reset(call: CommandCall, names: tuple[str, ...], **flags: Any) -> Result:
    """Forget the marks. The rows stay."""
    return call.load().reset_state(*names, **flags)
