"""The commands that help to write a project's files."""

import json
from pathlib import Path
from typing import Literal

import click
from click import Argument, Choice, Option

from headrace.cli.calls import Call, command
from headrace.cli.flags import NAME, PATH
from headrace.cli.starter import write_starter
from headrace.run.results import Result, Written


@command(Argument(["folder"], metavar="[DIR]", type=PATH, required=False))
def init(call: Call, folder: Path | None) -> Result:
    """Write a small project that runs as it is."""
    return write_starter(folder or call.project, call.profile or "default")


@command(NAME, Option(["--to"], type=Choice(["sql", "yaml"]), required=True, help="The form."))
def convert(call: Call, name: str, to: Literal["sql", "yaml"]) -> Result:
    """Print a source joint in the other form."""
    return Written(text=call.load().convert(name, to))


@command(Argument(["kind"], type=Choice(["joint", "profiles", "dataflows"])))
def schema(call: Call, kind: Literal["joint", "profiles", "dataflows"]) -> Result:
    """Print a JSON Schema of a project file, for editors."""
    from headrace.report.editors import json_schema

    return Written(text=json.dumps(json_schema(kind), indent=2) + "\n")


@command(Argument(["shell"], type=Choice(["bash", "zsh", "fish"])))
def completion(call: Call, shell: str) -> Result:
    """Print a shell's completion script."""
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    return Written(text=completer(root, {}, "headrace", "_HEADRACE_COMPLETE").source())
