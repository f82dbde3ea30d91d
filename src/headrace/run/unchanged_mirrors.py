"""Finds the small mirrors that are still true, many at a time, so that they need no job.

A job asks the same questions, but takes a dozen statements for one table. Whatever is in doubt here is left to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import ceil

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Checksum, Meter, Sink, Stored, SumsTogether, SurveysTogether, Write
from headrace.errors import HeadraceError, RunError
from headrace.plan.mirrors import MirrorPlan
from headrace.run.compiling import CompiledProject
from headrace.run.job_graph import Job
from headrace.run.mirrors.key_ranges import stored_ranges
from headrace.run.mirrors.method import Comparing, Method, choose_method
from headrace.run.mirrors.stored_rows import open_stored
from headrace.run.mirrors.table import table_schema
from headrace.run.options import RunOptions
from headrace.run.scan import Scan
from headrace.run.session import Session
from headrace.run.sink_reports import report_of
from headrace.run.strategies.protocol import NextState
from headrace.run.workspace import Workspace
from headrace.state.checkpoint import decode

FEWEST_TABLES = 8
"""Fewer than this are left to their jobs."""
_TABLES_AT_ONCE = 64


@dataclass(frozen=True)
class _Trusted:
    """A mirror whose table holds what its state says, under today's declaration."""

    work: Workspace
    method: Method
    comparing: Comparing
    total: Checksum | None
    """That of the source's rows when they were loaded. None if the log says that they are unchanged."""


def unchanged_jobs(
    session: Session, project: CompiledProject, options: RunOptions, jobs: Sequence[Job]
) -> dict[int, Workspace]:
    """Return the outcome of each job that has nothing to do, by its number. Call it once the instants are taken."""
    if options.full_refresh or options.repair or not session.is_local:
        return {}
    groups: dict[tuple[SumsTogether, str], list[Workspace]] = {}
    for job in jobs:
        if instant := _instant_of(session, project, job):
            key = instant, session.storage.kin(session.targets.sink_joints[job.sinks[0]])
            groups.setdefault(key, []).append(Workspace(session, project, options, job))
    tasks = []
    for (instant, _), group in groups.items():
        if len(group) >= FEWEST_TABLES:
            size = min(ceil(len(group) / session.scheduler.workers), _TABLES_AT_ONCE)
            for batch in (group[start : start + size] for start in range(0, len(group), size)):
                tasks.append(session.task(partial(_unchanged, instant, batch), batch[0].job.sinks))
    outcomes: dict[int, Workspace] = {}
    found = [mirror for batch in session.run(tasks) for mirror in batch]
    for mirror in sorted(found, key=lambda mirror: mirror.work.job.number):
        # An earlier job that writes may change what was seen here.
        if outcomes.keys() >= set(mirror.work.job.after):
            outcomes[mirror.work.job.number] = _recorded(mirror)
    return outcomes


def _instant_of(session: Session, project: CompiledProject, job: Job) -> SumsTogether | None:
    """Return what can sum up the source of a job, if that loads one mirror from one source."""
    if len(job.sinks) != 1 or job.checks or job.is_chained or project.obstacles_to(job.sinks):
        return None
    [name] = job.sinks
    sources = [other for other in session.graph.ancestry([name]) if other in session.storage.sources]
    if len(sources) != 1 or not (project.sinks[name].mirror and session.storage.sinks[name].keeps_checkpoint):
        return None
    if project.obstacles_to(session.targets.checks_on([name])):
        return None
    instant = session.instants.get(sources[0])
    return instant if isinstance(instant, SumsTogether) else None


def _unchanged(instant: SumsTogether, batch: Sequence[Workspace], _: object) -> list[_Trusted]:
    """Return those whose sources have the rows that were loaded. After an error it returns none: the jobs report it."""
    session = batch[0].session
    session.control.check()
    try:
        surveyed = zip(batch, list(_survey(batch)), strict=True)
        trusted = [mirror for work, stored in surveyed if stored and (mirror := _trusted(work, stored))]
        compared = [mirror for mirror in trusted if mirror.total]
        reads = [(session.storage.sources[mirror.comparing.source], mirror.comparing.request) for mirror in compared]
        totals = instant.totals(reads) if reads else ()
    except HeadraceError:
        session.control.check()
        return []
    same = [mirror for mirror, total in zip(compared, totals, strict=True) if total == mirror.total]
    return [*same, *(mirror for mirror in trusted if not mirror.total)]


def _survey(batch: Sequence[Workspace]) -> Iterator[Stored | None]:
    """Yield what each sink has stored, if its table has the right columns."""
    session, project = batch[0].session, batch[0].project
    names = [work.job.sinks[0] for work in batch]
    tables = [(session.storage.sinks[name], table_schema(project, name)) for name in names]
    for name, (_, rows) in zip(names, tables, strict=True):
        joint = session.targets.sink_joints[name]
        with session.storage.sink(joint, _write(project, name)) as sink, session.control.stopping(sink.cancel):
            if isinstance(sink, SurveysTogether):
                yield from sink.survey(tables)
                return
            yield _stored_alone(session, name, sink, rows)


def _stored_alone(session: Session, name: str, sink: Sink, rows: pa.Schema) -> Stored | None:
    sink.recover()
    stored = sink.checkpoint()
    if not (stored.exists and stored.document):
        return None
    table = open_stored(session, session.targets.sink_joints[name], sink, rows)
    return stored if table and table.has_columns else None


def _write(project: CompiledProject, name: str) -> Write:
    """Return the write that would fill a mirror's table anew."""
    key = _plan(project, name).primary_key
    return replace(project.sinks[name].write, incremental=True, keys=(), primary_key=key, former_key=key)


def _plan(project: CompiledProject, name: str) -> MirrorPlan:
    plan = project.sinks[name].mirror
    assert plan is not None
    return plan


def _trusted(work: Workspace, stored: Stored) -> _Trusted | None:
    [name] = work.job.sinks
    label = work.session.targets.sink_joints[name].label
    state = decode(stored.document, label).mirror
    if state is None or (state.rows and not stored.has_rows) or state.rows_expected is not None:
        return None
    if state.primary_key not in ((), _plan(work.project, name).primary_key):
        return None
    method = choose_method(work, work.project, name)
    if method.digest != state.digest or not method.comparing:
        return None
    if (logged := work.session.logged.get(name)) is None:
        ranges = None if state.log else stored_ranges(state, label)
        return _Trusted(work, method, method.comparing, ranges.total) if ranges else None
    if isinstance(logged, RunError) or logged.is_news(state, follows=work.options.follows):
        return None
    keys = logged.keys_for(state, method.comparing.key)
    return None if keys is None or len(keys) else _Trusted(work, method, method.comparing, None)


def _recorded(mirror: _Trusted) -> Workspace:
    """Give a workspace the outcome of a job that has read no row, and written none."""
    work, session, [name] = mirror.work, mirror.work.session, mirror.work.job.sinks
    scan = Scan(session, mirror.comparing.source)
    scan.explained = mirror.comparing.explained
    scan.add(
        Meter(
            bytes_read=0,
            rows_total=total.rows if (total := mirror.total) and mirror.comparing.request.is_whole else None,
        )
    )
    session.control.report_rows(scan.joint.label, 0, 0, is_over=True)
    work.scans.append(scan)
    work.mirrors[name] = mirror.method.explained
    work.record_commit(name, report_of(session.targets.sink_joints[name], 0, None, NextState()))
    return work
