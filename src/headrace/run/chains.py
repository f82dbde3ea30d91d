"""A dataflow that reads another's destination runs after it."""

from __future__ import annotations

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from headrace.contract import TableRef
from headrace.errors import Code
from headrace.run.session import Session
from headrace.spec.model import SourceJoint
from headrace.sql.native import tables_in


def waits_for(session: Session, sinks: Sequence[str]) -> dict[str, set[str]]:
    """For each source that another of `sinks` writes, those sinks. A cycle goes to the session's diagnostics."""
    waiting: dict[str, set[str]] = {}
    flows: dict[str, set[str]] = {}
    locations = session.storage.locations
    for sink in sinks if session.pipeline.chains else ():
        for name in (name for name in session.graph.ancestry([sink]) if name in session.storage.sources):
            read = _locations_read(session, name)
            writers = {
                other
                for other in sinks
                if other != sink and other in locations and any(_is_in(locations[other], place) for place in read)
            }
            if writers:
                waiting[name] = writers
                flows.setdefault(sink, set()).update(writers)
    try:
        TopologicalSorter(flows).prepare()
    except CycleError as error:
        cycle = error.args[1]
        message = f"These dataflows read each other's destinations in a cycle: {' -> '.join(cycle)}."
        session.diagnostics.error(
            Code.CYCLE, message, "Run them one at a time, by name.", session.pipeline.joints[cycle[0]].place
        )
    return waiting


def _locations_read(session: Session, name: str) -> list[str]:
    joint, source = session.pipeline.joints[name], session.storage.sources[name]
    assert isinstance(joint, SourceJoint)
    if joint.table.query is None or source.dialect is None:
        return [source.location]
    tables = (".".join(table.split(".")[-2:]) for table in tables_in(joint.table.query, source.dialect))
    return [session.storage.connectors[joint.catalog].source(TableRef(table)).location for table in tables]


def _is_in(written: str, read: str) -> bool:
    """A folder of files holds the tables in its subfolders too."""
    return f"{written}/".startswith(f"{read}/") or read.startswith(f"{written}/")
