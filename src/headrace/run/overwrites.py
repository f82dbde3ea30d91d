"""Finds the tables that a replication or rejects would overwrite: their own sources, and those of other sinks."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import cast

from headrace.contract import LocatesTables, Source
from headrace.contract.folders import ReadsFolder
from headrace.errors import Code, Diagnostic, RunError
from headrace.plan.graph import Graph
from headrace.plan.quarantine import unchecked
from headrace.run.storage import Catalogs
from headrace.spec.model import CheckJoint, Pipeline, Replication, SinkJoint, SourceJoint
from headrace.tables import REPLACING

_HIDDEN = (".", "_")


def overwrites(pipeline: Pipeline, storage: Catalogs) -> Iterator[Diagnostic]:
    """Yield an error for each that the tables' names show, with no question to a storage."""
    writers: dict[str, SinkJoint] = {}
    for replication in pipeline.replications:
        sinks = [sink for sink in _sinks(pipeline, replication) if sink.name in storage.sinks]
        yield from _onto_sources(pipeline, sinks, storage.location)
        for sink in sinks:
            other = writers.setdefault(storage.sinks[sink.name].location, sink)
            if other is not sink and (sink.write.mode in REPLACING or other.write.mode in REPLACING):
                message = f"'{other.label}' and '{sink.label}' would both be written to '{sink.table.table}'."
                hint = "Exclude one of them, or give it another 'to_table'."
                yield Diagnostic(Code.DUPLICATE_NAME, message, hint, sink.place)


def hidden_overwrites(pipeline: Pipeline, storage: Catalogs, written: Sequence[str]) -> Iterator[Diagnostic]:
    """Yield an error for each that only the server knows of, in the replications that have `written` sinks."""
    names = set(written)
    for replication in pipeline.replications:
        if names.isdisjoint(replication.sinks):
            continue
        if pipeline.catalogs[replication.catalog].type == pipeline.catalogs[replication.to].type:
            sinks = _sinks(pipeline, replication)
            sources = [cast("SourceJoint", unchecked(pipeline, sink.upstream[0])) for sink in sinks]
            yield from _onto_sources(pipeline, sinks, _located(storage, [*sources, *sinks]).get)


def misplaced_rejects(pipeline: Pipeline, graph: Graph, storage: Catalogs) -> Iterator[Diagnostic]:
    """Yield an error for each table of rejects that a sink writes too, or that its own rows are read from."""
    written = {sink.location for sink in storage.sinks.values()} if storage.rejects_of else set()
    for name, rejects in storage.rejects_of.items():
        joint, location = cast("SourceJoint | CheckJoint", pipeline.joints[name]), storage.rejects[rejects].location
        sources = [storage.sources[above] for above in graph.ancestry([name]) if above in storage.sources]
        if not written.isdisjoint(_holders(location)) or any(own.location == location for own in sources):
            problem, hint = "holds other rows of the project, or lies among them", "Give them a table of their own."
        elif any(_lists(source, location) for source in sources):
            problem = "is among the files that they come from"
            hint = "Put them elsewhere, or start the table's name with '_', which sources leave out."
        else:
            continue
        assert joint.rejects
        message = f"The rejects of '{joint.label}' would go to '{joint.rejects.table.label}', which {problem}."
        yield Diagnostic(Code.SHARED_TABLE, message, hint, joint.rejects.table.where("table"))


def _holders(location: str) -> Iterator[str]:
    """Yield a location, and the folders that take it for theirs: those above it, up to a hidden name."""
    while location:
        yield location
        location, _, name = location.rpartition("/")
        if name.startswith(_HIDDEN):
            return


def _lists(source: Source, location: str) -> bool:
    """Whether a source's folder or glob takes in a location."""
    path = PurePosixPath(location)
    return isinstance(source, ReadsFolder) and (
        source.location in _holders(location) or (path.match(source.location) and not path.name.startswith(_HIDDEN))
    )


def _sinks(pipeline: Pipeline, replication: Replication) -> list[SinkJoint]:
    return [cast("SinkJoint", pipeline.joints[name]) for name in replication.sinks]


def _located(storage: Catalogs, joints: Sequence[SourceJoint | SinkJoint]) -> dict[str, str]:
    """Return the places of the joints' tables, where their connectors can ask for them."""
    groups: dict[tuple[str, str], list[str]] = {}
    for joint in joints:
        groups.setdefault((joint.catalog, storage.kin(joint)), []).append(joint.name)
    found: dict[str, str] = {}
    for (catalog, _), names in groups.items():
        if isinstance(connector := storage.connectors[catalog], LocatesTables):
            try:
                places = connector.locate([storage.sources.get(name) or storage.sinks[name] for name in names])
            except RunError:
                continue  # Their jobs report the cause.
            found.update(zip(names, places, strict=True))
    return found


def _onto_sources(
    pipeline: Pipeline, sinks: Sequence[SinkJoint], location: Callable[[str], str | None]
) -> Iterator[Diagnostic]:
    read = {location(unchecked(pipeline, sink.upstream[0]).name) for sink in sinks} - {None}
    for sink in (sink for sink in sinks if location(sink.name) in read):
        message = f"'{sink.label}' would be written to '{sink.table.table}', which is one of the tables to read."
        hint = "Write to another storage; or to other names, and leave those out of the tables to read."
        yield Diagnostic(Code.SHARED_TABLE, message, hint, sink.place)
