"""The list of commands."""

from collections.abc import Callable
from typing import Annotated

import typer

from headrace.cli import authoring, loading, looking, marks
from headrace.cli.calls import as_command
from headrace.run.results import Result


def _group(summary: str, *functions: Callable[..., Result]) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for function in functions:
        group.command(function.__name__.rstrip("_"))(as_command(function))
    return group


app = _group(
    "Move data between databases and files: least read, same answer, exactly once.",
    authoring.init,
    looking.compile_,
    looking.explain,
    loading.run,
    loading.copy,
    looking.preview,
    looking.verify,
    loading.replay,
    authoring.convert,
    authoring.schema,
)
app.add_typer(
    _group("Show, set or reset the marks of incremental sinks.", marks.show, marks.set_, marks.reset), name="state"
)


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
