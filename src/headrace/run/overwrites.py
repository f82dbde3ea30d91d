"""Finds the tables that a replication would overwrite: those that it reads, and those that another one writes."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from headrace.contract import LocatesTables
from headrace.errors import Code, Diagnostic, RunError
from headrace.plan.quarantine import unchecked
from headrace.plan.sinks import REPLACING
from headrace.run.storage import Catalogs
from headrace.spec.model import Pipeline, Replication, SinkJoint, SourceJoint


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
