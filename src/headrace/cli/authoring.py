"""The commands that help to write a project's files."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from headrace.cli.calls import Call
from headrace.cli.flags import Name
from headrace.cli.starter import write_starter
from headrace.run.results import Result, Written


def init(
    call: Call,
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: the project's folder.")] = None,
) -> Result:
    """Write a small project that runs as it is."""
    return write_starter(folder or call.project, call.profile or "default")


def convert(call: Call, name: Name, to: Annotated[Literal["sql", "yaml"], typer.Option(help="The form.")]) -> Result:
    """Print a source joint in the other form."""
    return Written(text=call.load().convert(name, to))


def schema(
    call: Call, kind: Annotated[Literal["joint", "profiles", "dataflows"], typer.Argument(help="The kind of file.")]
) -> Result:
    """Print a JSON Schema, with which an editor completes and checks a file."""
    from headrace.report.editors import json_schema

    return Written(text=json.dumps(json_schema(kind), indent=2) + "\n")
