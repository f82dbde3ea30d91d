"""Divides the sinks of a run into jobs, and finds which jobs must wait for which."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate

from headrace.contract import TableRef
from headrace.errors import Code, Diagnostics, RunError
from headrace.run.session import Session
from headrace.spec.model import SourceJoint
from headrace.sql.native import tables_in


@dataclass(frozen=True)
class Job:
    """Sinks that share a source, and therefore load together."""

    sinks: tuple[str, ...]
    checks: tuple[str, ...] = ()
    """The checks that stand before no sink."""
    number: int = 0
    """Its place in the run's report."""
    after: tuple[int, ...] = ()
    """The numbers of the jobs that must end first, well or not."""
    writers: frozenset[str] = frozenset()
    """The sinks of earlier jobs whose tables it reads. They must have committed, and only then is it compiled."""
    adding: frozenset[str] = frozenset()
    """Those of `sinks` whose table an earlier sink writes too."""


def plan_jobs(
    session: Session, sinks: Sequence[str], checks: Sequence[str], chains: Mapping[str, set[str]]
) -> list[Job]:
    """Return the jobs in project order, with the chained dataflows last. `chains` comes from `find_chains`."""
    graph, storage = session.graph, session.storage
    writers = {sink: _writers(chains, graph.ancestry([sink])) for sink in sinks}
    chained = {sink: found for sink, found in writers.items() if found}
    guards = session.targets.checks_on(sinks)
    free = [sink for sink in sinks if sink not in chained]
    unguarded = [name for name in checks if name not in guards]
    groups = independent_groups(session, [*free, *unguarded, *session.targets.checks_on(free)])
    groups += ([sink] for sink in TopologicalSorter(chained).static_order() if sink in chained)

    references = _foreign_keys(session, groups)
    jobs: list[Job] = []
    footprints: list[_Footprint] = []
    written: set[str] = set()
    for number, group in enumerate(groups):
        own = tuple(name for name in group if name in storage.sinks)
        adding = set()
        for name in own:
            if storage.sinks[name].location in written:
                adding.add(name)
            written.add(storage.sinks[name].location)
        reads = frozenset(chained.get(group[0], ()))
        footprint = _Footprint.of(session, group, references)
        after = (job.number for job in jobs if footprint.meets(footprints[job.number]) or reads & {*job.sinks})
        own_checks = tuple(name for name in group if name in unguarded)
        jobs.append(Job(own, own_checks, number, tuple(after), reads, frozenset(adding)))
        footprints.append(footprint)
    return jobs


def independent_groups(session: Session, targets: Sequence[str]) -> list[list[str]]:
    """Group the targets that share a joint. A sink also joins whatever reads its table, which is read first."""
    storage = session.storage
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders.setdefault(name, name) != name:
            leaders[name] = name = leaders[leaders[name]]
        return name

    writers: dict[str, list[str]] = {}
    for name in filter(storage.sinks.__contains__, targets):
        writers.setdefault(storage.sinks[name].location, []).append(name)
    for name in session.graph.ancestry(targets):
        overwriters = writers.get(storage.sources[name].location, []) if name in storage.sources else []
        for other in (*session.graph.upstream[name], *overwriters):
            leaders[leader(other)] = leader(name)
    groups: dict[str, list[str]] = {}
    for name in targets:
        groups.setdefault(leader(name), []).append(name)
    return list(groups.values())


def find_chains(session: Session, sinks: Sequence[str], problems: Diagnostics) -> dict[str, set[str]]:
    """Return, for each source of a dataflow, the other dataflows among `sinks` that write it. A cycle is a problem."""
    if not session.pipeline.chains:
        return {}
    storage = session.storage
    written = {name: storage.sinks[name].location for name in sinks if name in storage.sinks}
    chains: dict[str, set[str]] = {}
    for sink in sinks:
        for name in filter(storage.sources.__contains__, session.graph.ancestry([sink])):
            read = _locations_read(session, name)
            if writers := {other for other in written if other != sink and _overlap([written[other]], read)}:
                chains[name] = writers
    try:
        TopologicalSorter({sink: _writers(chains, session.graph.ancestry([sink])) for sink in sinks}).prepare()
    except CycleError as error:
        cycle = error.args[1]
        message = f"These dataflows read each other's destinations in a cycle: {' -> '.join(cycle)}."
        problems.error(Code.CYCLE, message, "Run them one at a time, by name.", session.pipeline.joints[cycle[0]].place)
    return chains


def _writers(chains: Mapping[str, set[str]], sources: Iterable[str]) -> set[str]:
    return {writer for source in sources for writer in chains.get(source, ())}


def _locations_read(session: Session, name: str) -> list[str]:
    joint, source = session.pipeline.joints[name], session.storage.sources[name]
    assert isinstance(joint, SourceJoint)
    if joint.table.query is None or source.dialect is None:
        return [source.location]
    tables = (".".join(table.split(".")[-2:]) for table in tables_in(joint.table.query, source.dialect))
    return [session.storage.connectors[joint.catalog].source(TableRef(table)).location for table in tables]


def _overlap(some: Collection[str], others: Collection[str]) -> bool:
    """Whether one of `some` is, holds or lies in one of `others`."""
    return not (_with_parents(some).isdisjoint(others) and _with_parents(others).isdisjoint(some))


def _with_parents(locations: Iterable[str]) -> set[str]:
    """Add each folder or database that holds one of the locations."""
    return {parent for found in locations for parent in accumulate(found.split("/"), lambda a, b: f"{a}/{b}")}


@dataclass(frozen=True)
class _Footprint:
    """The locations that a job writes, and those that it reads or writes: each alone, and with their parents."""

    written: set[str]
    around_written: set[str]
    used: set[str]
    around_used: set[str]

    @classmethod
    def of(cls, session: Session, group: Sequence[str], references: Mapping[str, set[str]]) -> "_Footprint":
        sinks = [session.storage.sinks[name] for name in group if name in session.storage.sinks]
        names = session.graph.ancestry([*group, *session.targets.checks_on(group)])
        sources = {name: session.storage.sources[name] for name in names if name in session.storage.sources}
        # A job may retype its sources, so it has them to itself.
        written = {*(sink.location for sink in sinks), *(f"source {name}" for name in sources)}
        used = written | {source.whole_database or source.location for source in sources.values()}
        used.update(*(references.get(key or "", ()) for sink in sinks for key in (sink.location, sink.database)))
        return cls(written, _with_parents(written), used, _with_parents(used))

    def meets(self, other: "_Footprint") -> bool:
        """Whether one job writes what the other uses, so that their order matters."""
        return any(a.written & b.around_used or a.around_written & b.used for a, b in ((self, other), (other, self)))


def _foreign_keys(session: Session, groups: Sequence[Sequence[str]]) -> dict[str, set[str]]:
    """Return, by location, the tables that a foreign key links to it. If a database cannot say, all are linked."""
    writers: dict[str, dict[int, str]] = {}
    for number, group in enumerate(groups):
        for name in group:
            if (sink := session.storage.sinks.get(name)) and sink.database:
                writers.setdefault(sink.database, {})[number] = name
    linked: dict[str, set[str]] = {}
    for database, names in writers.items():
        if len(names) > 1 and session.scheduler.workers > 1:
            try:
                with session.storage.sink(session.targets.sink_joints[names.popitem()[1]]) as sink:
                    pairs = sink.foreign_keys()
            except RunError:
                pairs = [(database, database)]
            for first, second in pairs:
                linked.setdefault(first, set()).add(second)
    return linked
