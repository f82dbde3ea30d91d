"""What the argument of `discover` stands for: a catalog, a dataflow file's connection, a path or a URL."""

import os
from pathlib import Path

from headrace.classes import dataclass
from headrace.errors import NOWHERE, Code, Diagnostics, ProjectError, suggest
from headrace.spec.ends import end_at, names_one_table, stem_of, whole_end
from headrace.spec.model import Catalog, Pipeline
from headrace.tables import ListedTable


@dataclass(frozen=True)
class Discovered:
    """The storage whose tables are to be described."""

    catalog: Catalog
    is_declared: bool
    """Whether the project has it by this name."""
    table: ListedTable | None = None
    """The only table, if a path names one."""


def discovered(pipeline: Pipeline, text: str) -> Discovered:
    """Return what `text` names. A name of the project goes over a path."""
    known = pipeline.catalogs if pipeline.connections is None else pipeline.connections
    if text in known:
        found = known[text]
        return Discovered(found if isinstance(found, Catalog) else found(), is_declared=True)
    is_place = Path(text).name != text or Path(text).suffix or os.path.exists(pipeline.root / text)  # noqa: PTH110
    if not text or not is_place or text in pipeline.broken:
        if text in pipeline.broken or not known or pipeline.connections is not None:
            Diagnostics(pipeline.diagnostics).raise_errors()
        hint = suggest(text, known) if known else "Give a catalog of the project, a path or a URL."
        raise ProjectError(Code.UNKNOWN_NAME, f"There is no catalog, file or folder '{text}'.", hint)
    is_one = names_one_table(text, pipeline.root)
    end = end_at(text, None, pipeline.root) if is_one else whole_end(text, pipeline.root)
    table = ListedTable(stem_of(end), str(end.table)) if is_one else None
    return Discovered(Catalog(end.type, end.type, end.options, NOWHERE), is_declared=False, table=table)
