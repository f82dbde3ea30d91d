"""The arguments and flags that several commands share. A dataclass here stands for all of its fields."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.run.control import Progress

HERE = Path()


def _known_names(context: typer.Context) -> list[str]:
    """For completion. It reads the project's files and touches no storage."""
    from headrace.errors import HeadraceError
    from headrace.spec import load_pipeline

    try:
        pipeline = load_pipeline(Path(context.params.get("project") or HERE), context.params.get("profile"))
    except HeadraceError:
        return []
    return sorted({*pipeline.names, *pipeline.groups})


Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="NAME", help="Joints, dataflows or stages. Default: all.", autocompletion=_known_names),
]
Name = Annotated[str, typer.Argument(metavar="NAME", help="A joint or a dataflow.", autocompletion=_known_names)]
NoPushdown = Annotated[bool, typer.Option("--no-pushdown", help="Read every row and column, and filter locally.")]
FullRefresh = Annotated[bool, typer.Option("--full-refresh", help="Rebuild each sink, and its mark.")]
Html = Annotated[Path | None, typer.Option("--html", metavar="FILE", help="Also write a page that draws it all.")]


@dataclass(frozen=True)
class RunFlags:
    engine: Annotated[str | None, typer.Option(help="An engine of the profile, or a type of engine.")] = None
    no_pushdown: NoPushdown = False
    allow_duplicates: Annotated[
        bool, typer.Option("--allow-duplicates", help="Append rows that the sink may have.")
    ] = False
    memory_limit: Annotated[str | None, typer.Option(help="Past this, such as 2GB, the engine spills to disk.")] = None

    def keywords(self, progress: Progress) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "pushdown": not self.no_pushdown,
            "allow_duplicates": self.allow_duplicates,
            "memory_limit": self.memory_limit,
            "progress": progress,
        }
