"""The arguments and flags that several commands have."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
from click import Argument, Choice, IntRange, Option

from headrace.cli.calls import PATH
from headrace.errors import HeadraceError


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


def take_arguments(flags: dict[str, Any], parameters: Iterable[click.Parameter]) -> dict[str, Any]:
    """Take the arguments of `headrace.copy` or `headrace.mirror` out of a command's flags."""
    from headrace.spec.end_options import read_options

    wanted = {name: flags.pop(name) for name in (str(parameter.name) for parameter in parameters)}
    options, to_options = read_options(wanted["options"], "--option"), read_options(wanted["to_options"], "--to-option")
    return wanted | {"options": options, "to_options": to_options}


NAMES = Argument(["names"], metavar="[NAME]...", nargs=-1, shell_complete=_known_names)
NAME = Argument(["name"], shell_complete=_known_names)
TAGS = Option(["--tag", "tags"], multiple=True, help="Take the joints or dataflows with this tag. Repeat it.")
TAG_ALL = Option(["--tag-all"], is_flag=True, help="Take only what has every one of the tags.")
NO_PUSHDOWN = Option(
    ["--no-pushdown", "pushdown"],
    is_flag=True,
    callback=lambda context, flag, is_given: not is_given,
    help="Read every row and column, and filter locally.",
)
FULL_REFRESH = Option(["--full-refresh"], is_flag=True, help="Rebuild each sink, and its mark.")
JOBS = Option(["--jobs"], type=IntRange(1), help="Load this many sinks at once. Default: the cores, up to 8.")
FOLLOWING = (
    Option(["--follow"], is_flag=True, help="Repeat the run until it is stopped."),
    Option(["--every"], metavar="TIME", help="With --follow, start a round so often, as in 500ms or 5m. Default: 5s."),
)
HTML = Option(["--html"], type=PATH, metavar="FILE", help="Also write a page that draws it all.")
MEMORY_LIMIT = Option(["--memory-limit"], help="Past this, such as 2GB, the engine spills to disk.")
RUNNING = (
    Option(["--engine"], help="An engine of the profile, or a type of engine."),
    NO_PUSHDOWN,
    Option(["--allow-duplicates"], is_flag=True, help="Append rows that the sink may have."),
    MEMORY_LIMIT,
    HTML,
)
OF_A_MIRROR = (
    Argument(["source"], metavar="FROM"),
    Argument(["target"], metavar="TO"),
    Option(["--table"], multiple=True, help="A table in FROM, or a pattern such as 'sales.*'. Repeat it."),
    Option(["--exclude"], multiple=True, help="A table or a pattern to leave out. Repeat it."),
    Option(["--to-table"], help="The table in TO; for a pattern, such as '{schema}_{table}'. Default: as in FROM."),
    Option(["--filter"], multiple=True, help="A condition, in DuckDB SQL. Several are joined by AND."),
    Option(["--changes"], help="How a mirror finds its changes: compare, the default, or log."),
    Option(["--on-delete"], type=Choice(["remove", "mark"]), help="What a mirror does with a row that is gone."),
    Option(["--max-deleted"], help="Fail if a mirror would delete more rows: a count, or a share such as 50%."),
    Option(["--chunk-rows"], type=IntRange(1), help="Commit a mirror's first load in steps of this many rows."),
    Option(["--on-schema-change"], type=Choice(["evolve", "fail"]), help="Whether TO's columns may change."),
    Option(["--rejects"], metavar="TABLE", help="Set the rows that cannot be read aside, in this table of TO."),
    Option(["--max-rejected"], help="Fail if more rows cannot be read: a count, or a share such as 1%."),
    _key_values("--option", "An option of FROM's catalog, such as 'delimiter=;'. Repeat it."),
    _key_values("--to-option", "An option of TO's catalog, such as schema=raw. Repeat it."),
)
OF_A_COPY = (
    *OF_A_MIRROR,
    Option(["--column", "columns"], multiple=True, help="A name, or 'name: expression'. Repeat it."),
    Option(["--limit"], type=int, help="At most this many rows."),
    Option(["--watermark", "watermarks"], multiple=True, help="Copy only what is new by this column."),
    Option(["--mode"], help="A write mode, such as mirror. Default: append, or merge with --key."),
    Option(["--key", "keys"], multiple=True, help="A column of the key. Repeat it."),
)
