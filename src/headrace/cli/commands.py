"""The list of commands."""

import click

from headrace.cli import authoring, inspecting, loading, state

_COMMANDS = (
    authoring.init,
    inspecting.compile_,
    inspecting.explain,
    loading.run,
    loading.copy,
    inspecting.preview,
    inspecting.verify,
    loading.replay,
    click.Group(
        "state",
        [state.show, state.set_, state.reset],
        help="Show, set or reset the marks of incremental sinks.",
        no_args_is_help=False,
    ),
    authoring.convert,
    authoring.schema,
    authoring.completion,
)


@click.group(
    commands=_COMMANDS,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(package_name="headrace", message="headrace %(version)s", help="Print the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Move data between databases and files: least read, same answer, exactly once.

    NAME is a joint, a dataflow or a stage. With none, a command takes all.
    """
    if context.invoked_subcommand is None:
        print(context.get_help())
