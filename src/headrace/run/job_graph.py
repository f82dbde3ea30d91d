"""Divides the sinks of a run into jobs, and finds which jobs must wait for which."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from itertools import accumulate, pairwise
from typing import ClassVar

from headrace.classes import dataclass
from headrace.contract import TableRef
from headrace.errors import Code, Diagnostics, RunError
from headrace.run.session import Session
from headrace.spec.model import SinkJoint, SourceJoint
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
    """The sinks of earlier jobs whose tables it reads. They must have committed."""
    is_chained: bool = False
    """Whether it has `writers`, or a later turn in its group. It is compiled, and sees its sources, only then."""
    adding: frozenset[str] = frozenset()
    """Those of `sinks` whose table an earlier sink writes too."""
    peers: int = 1
    """How many jobs may run at once, this one included."""


def plan_jobs(
    session: Session, sinks: Sequence[str], checks: Sequence[str], chains: Mapping[str, set[str]], rebuilds: bool
) -> list[Job]:
    """Return the jobs in project order, with the chained dataflows last. `chains` comes from `find_chains`."""
    storage, checks_on = session.storage, session.targets.checks_on
    turns = _earlier_turns(session, sinks)
    chained = {sink: found for sink, found in _waits(session, sinks, chains, turns).items() if found}
    free = [sink for sink in sinks if sink not in chained]
    unguarded = set(checks).difference(checks_on(sinks))
    groups = independent_groups(session, [*free, *filter(unguarded.__contains__, checks), *checks_on(free)], rebuilds)
    groups += ([sink] for sink in TopologicalSorter(chained).static_order() if sink in chained)
    links, order, jobs = _linked_tables(session, groups), _Order(), []
    first_writers: dict[str, str] = {}
    numbers: dict[str, int] = {}
    for number, group in enumerate(groups):
        own = tuple(filter(storage.sinks.__contains__, group))
        adding = {name for name in own if first_writers.setdefault(storage.sinks[name].location, name) != name}
        writers = _writers(chains, session.graph.ancestry(group))
        written = {storage.sinks[name].location for name in own}
        read = {storage.sinks[name].location for name in writers}
        read.update(*(links.get(key, ()) for key in (*written, *(storage.sinks[name].database or "" for name in own))))
        # Jobs add to a table of rejects in turn, so each takes only a part of it.
        written.update(f"{location}/{number}" for location in _rejects_locations(session, group))
        for name in filter(storage.sources.__contains__, session.graph.ancestry([*group, *checks_on(group)])):
            # A job may retype its sources, so it has them to itself.
            written.add(f"source {name}")
            read.add(_extent(session, name))
        own_checks = tuple(filter(unguarded.__contains__, group))
        numbers |= dict.fromkeys(own, number)
        after = sorted({*order.add(number, read, written), *map(numbers.__getitem__, turns.get(group[0], ()))})
        job = Job(own, own_checks, number, tuple(after), frozenset(writers), group[0] in chained, frozenset(adding))
        jobs.append(job)
    return [replace(job, peers=min(session.scheduler.workers, len(jobs))) for job in jobs]


def independent_groups(session: Session, targets: Sequence[str], rebuilds: bool = False) -> list[list[str]]:
    """Group the targets that share a joint. A sink also joins whatever reads its table, which is read first.

    If the run `rebuilds` tables, the sinks of one table join too, so that none commits unless all have their rows.
    """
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
        overwriters = writers.get(storage.location(name) or "", []) if rebuilds or name in storage.sources else []
        for other in (*session.graph.upstream[name], *overwriters):
            leaders[leader(other)] = leader(name)
    groups: dict[str, list[str]] = {}
    for name in targets:
        groups.setdefault(leader(name), []).append(name)
    return list(groups.values())


def find_chains(session: Session, sinks: Sequence[str], problems: Diagnostics) -> dict[str, set[str]]:
    """Return the sources that wait for other dataflows among `sinks`, each with those that write it.

    A source of a later turn waits even if none does. A cycle is a problem.
    """
    if not session.pipeline.chains:
        return {}
    storage = session.storage
    at: dict[str, set[str]] = {}
    inside: dict[str, set[str]] = {}
    for sink in filter(storage.sinks.__contains__, sinks):
        for location in (storage.sinks[sink].location, *_rejects_locations(session, [sink])):
            at.setdefault(location, set()).add(sink)
            for parent in _parents(location):
                inside.setdefault(parent, set()).add(sink)
    chains: dict[str, set[str]] = {}
    turns, joints = _earlier_turns(session, sinks), session.targets.sink_joints
    for sink in sinks:
        for name in filter(storage.sources.__contains__, session.graph.ancestry([sink])):
            read = _locations_read(session, name)
            around = [*read, *(parent for location in read for parent in _parents(location))]
            writers = (_writers(inside, read) | _writers(at, around)) - {sink}
            writers = {writer for writer in writers if not _is_before(joints[sink], joints[writer])}
            if writers or sink in turns:
                chains[name] = writers
    try:
        TopologicalSorter(_waits(session, sinks, chains, turns)).prepare()
    except CycleError as error:
        cycle = error.args[1]
        message = f"These dataflows wait for each other in a cycle: {' -> '.join(cycle)}."
        hint = (
            "Each reads the last one's destination, or has a later 'execution_order'. Run them one at a time, by name."
        )
        problems.error(Code.CYCLE, message, hint, joints[cycle[0]].place)
    return chains


def _is_before(first: SinkJoint, second: SinkJoint) -> bool:
    """Whether two dataflows are of one group, and the first has the lower order."""
    return bool(first.turn and second.turn and first.turn[0] == second.turn[0] and first.turn < second.turn)


def _earlier_turns(session: Session, sinks: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each of `sinks` that is not first in its group, those of the order before its own."""
    by_turn: dict[tuple[int, int], list[str]] = {}
    for sink in sinks:
        if turn := session.targets.sink_joints[sink].turn:
            by_turn.setdefault(turn, []).append(sink)
    neighbours = (pair for pair in pairwise(sorted(by_turn)) if pair[0][0] == pair[1][0])
    return {sink: by_turn[earlier] for earlier, later in neighbours for sink in by_turn[later]}


def _waits(
    session: Session, sinks: Sequence[str], chains: Mapping[str, set[str]], turns: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Return the dataflows that each of `sinks` waits for. `turns` comes from `_earlier_turns`."""
    ancestry = session.graph.ancestry
    return {sink: sorted({*_writers(chains, ancestry([sink])), *turns.get(sink, ())}) for sink in sinks}


def _rejects_locations(session: Session, targets: Sequence[str]) -> list[str]:
    """Return the tables in which rows are set aside on their way to `targets`."""
    storage = session.storage
    above = session.graph.ancestry([*targets, *session.targets.checks_on(targets)]) if storage.rejects_of else []
    return [storage.rejects[storage.rejects_of[name]].location for name in above if name in storage.rejects_of]


def _writers(by_key: Mapping[str, set[str]], keys: Iterable[str]) -> set[str]:
    return {writer for key in keys for writer in by_key.get(key, ())}


def _locations_read(session: Session, name: str) -> list[str]:
    joint, source = session.pipeline.joints[name], session.storage.sources[name]
    assert isinstance(joint, SourceJoint)
    if joint.table.query is None or source.dialect is None:
        return [source.location]
    tables = (".".join(table.split(".")[-2:]) for table in tables_in(joint.table.query, source.dialect))
    return [session.storage.connectors[joint.catalog].source(TableRef(table)).location for table in tables]


def _extent(session: Session, name: str) -> str:
    """Return the table, folder or database that holds all that a source may read."""
    joint, source = session.pipeline.joints[name], session.storage.sources[name]
    if source.database and (source.uses_whole_database or (isinstance(joint, SourceJoint) and joint.native_filter)):
        return source.database
    return re.sub(r"/[^/]*[*?[{].*", "", source.location)


def _parents(location: str) -> list[str]:
    """Return the folders or the database that hold a location."""
    return list(accumulate(location.split("/")[:-1], lambda parent, name: f"{parent}/{name}"))


class _Order:
    """Finds the earlier jobs that write what a job uses, or use what it writes, as a lock manager would."""

    _CONFLICTS: ClassVar = {
        "writes": ("writes", "reads", "writes inside", "reads inside"),
        "reads": ("writes", "writes inside"),
        "writes inside": ("writes", "reads"),
        "reads inside": ("writes",),
    }

    def __init__(self) -> None:
        self._users: defaultdict[tuple[str, str], set[int]] = defaultdict(set)

    def add(self, job: int, read: Collection[str], written: Collection[str]) -> tuple[int, ...]:
        """Record a job's locations. Returns the jobs to wait for, less some that those wait for themselves."""
        uses = {*((location, "reads") for location in read), *((location, "writes") for location in written)}
        uses |= {(parent, f"{use} inside") for location, use in uses for parent in _parents(location)}
        after = set[int]().union(*(self._users[at, other] for at, use in uses for other in self._CONFLICTS[use]))
        for use in uses:
            self._users[use] -= after
            self._users[use].add(job)
        return tuple(sorted(after))


def _linked_tables(session: Session, groups: Sequence[Sequence[str]]) -> dict[str, set[str]]:
    """Return, by location, the tables that are linked to it. If a database cannot say, all of its tables are."""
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
                    pairs = sink.linked_tables()
            except RunError:
                pairs = [(database, database)]
            for first, second in pairs:
                linked.setdefault(first, set()).add(second)
    return linked
