"""Has the tables that a run reads from one database show one instant."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial

from headrace.contract import HoldsInstants
from headrace.errors import Code, Diagnostic, RunError, warning
from headrace.run.checkpoints import CheckpointStore, revisions, stored_document
from headrace.run.compiling import CompiledProject
from headrace.run.job_graph import Job
from headrace.run.session import Session
from headrace.spec.model import SourceJoint


@contextmanager
def one_instant(
    session: Session, project: CompiledProject, jobs: Sequence[Job], logged: set[str]
) -> Iterator[list[Diagnostic]]:
    """Fill `session.instants` for the block, where a database can hold one. Yields warnings for those that fail to.

    Each instant takes one of its catalog's connections, so make the jobs' tasks inside the block. A source that is
    `logged` gets one even if it is alone, as its log is read between the instant and its job.
    """
    storage, warnings = session.storage, []
    groups = {key: own for key, own in _by_database(session, project, jobs).items() if len(own) > 1 or {*own} & logged}
    incremental = _note_revisions(session, jobs, {name for names in groups.values() for name in names})
    with ExitStack() as stack:
        for (catalog, database), names in groups.items():
            connector = storage.connectors[catalog]
            assert isinstance(connector, HoldsInstants)
            if storage.connection_limits[catalog] == 1:
                if len(names) > 1 and any(session.pipeline.joints[name].is_replicated for name in names):
                    warnings.append(_no_instant(database, "That takes two connections.", "Raise 'max_connections'."))
                continue
            sources, tracks = [storage.sources[name] for name in names], not incremental.isdisjoint(names)
            try:
                instant = stack.enter_context(closing(connector.hold_instant(sources, track_commits=tracks)))
            except RunError as error:
                if len(names) > 1:
                    warnings.append(_no_instant(database, error.diagnostics[0].message, None))
                continue
            session.instants.update(dict.fromkeys(names, instant))
            storage.connection_limits[catalog] -= 1
            if connector.reads_in_turn:
                storage.read_in_turn.update(names)
        yield warnings


def leave_instant_if_loaded(session: Session, sink: str, store: CheckpointStore) -> None:
    """Give the sources of an incremental sink new snapshots, if another run has moved its marks since the instant."""
    if revisions(store.states, store.name) != session.revisions[sink]:
        for name in session.instants.keys() & set(session.graph.ancestry([sink])):
            session.instants[name] = f"another run has loaded '{store.name}' since"


def _by_database(session: Session, project: CompiledProject, jobs: Sequence[Job]) -> dict[tuple[str, str], list[str]]:
    """Return the sources that can share an instant, by catalog and database.

    One that may read what the run writes is left out, as it is to see the rows of the jobs before its own.
    """
    storage = session.storage
    sinks = [storage.sinks[name] for job in jobs for name in job.sinks]
    written, databases = {sink.location for sink in sinks}, {sink.database for sink in sinks}
    targets = [name for job in jobs if not job.is_chained for name in (*job.sinks, *job.checks)]
    groups: dict[tuple[str, str], list[str]] = {}
    for name in session.graph.ancestry([*targets, *session.targets.checks_on(targets)]):
        joint = session.pipeline.joints[name]
        if not isinstance(joint, SourceJoint) or name not in project.schemas:
            continue
        source, connector = storage.sources[name], storage.connectors[joint.catalog]
        if not isinstance(connector, HoldsInstants) or source.location in written:
            continue
        if connector.reads_in_turn and not (session.is_local and 1 in (session.scheduler.workers, len(jobs))):
            continue
        may_read_others = source.uses_whole_database or joint.native_filter
        # An instant that is read in turn locks all that its sources read, and the run's own sink would wait for it.
        stays = joint.is_replicated and not connector.reads_in_turn
        if stays or not (may_read_others and source.database in databases):
            groups.setdefault((storage.catalogs[name], source.database or ""), []).append(name)
    return groups


def _note_revisions(session: Session, jobs: Sequence[Job], sources: set[str]) -> set[str]:
    """Fill `session.revisions` for the incremental sinks that read `sources`, and return all that those read.

    A mark must not be newer than the rows that are read from it on, so it has to be known from before the instant.
    """
    joints, fed = session.targets.sink_joints, set(session.graph.descendants(sources))
    sinks = [name for job in jobs for name in job.sinks if name in fed and joints[name].write.incremental]

    def read(name: str, _: object) -> list[str] | None:
        try:
            with session.storage.sink(joints[name]) as sink:
                return revisions(stored_document(sink)[1].tracks, joints[name].label)
        except RunError:
            return None  # Its job reports the cause.

    tasks = [session.task(partial(read, name), [name]) for name in sinks]
    session.revisions.update(zip(sinks, session.scheduler.run(tasks), strict=True))
    return set(session.graph.ancestry(sinks))


def _no_instant(database: str, cause: str, hint: str | None) -> Diagnostic:
    return warning(
        Code.OTHER_INSTANT, f"The tables of {database} are each read at an instant of their own. {cause}", hint
    )
