"""Reads the databases' logs for the mirrors of a run, and lets the servers drop what every sink has committed."""

import hashlib
from collections.abc import Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import field
from functools import partial
from threading import Event

from headrace.classes import dataclass
from headrace.contract import ChangeLog, Changes, KeepsLog, LogPosition, Subscription, cancelled_by
from headrace.errors import Code, Diagnostic, RunError, located, warning
from headrace.run.checkpoints import stored_document
from headrace.run.compiling import CompiledProject
from headrace.run.job_graph import Job
from headrace.run.logged import Logged
from headrace.run.options import RunOptions
from headrace.run.session import Session
from headrace.run.workspace import Workspace
from headrace.spec.model import SourceJoint

_MANY_BYTES = 2**30


@dataclass
class LogGroup:
    """The mirrors of a project that read one database's log under one name."""

    source: SourceJoint
    name: str | None
    positions: dict[str, LogPosition | None] = field(default_factory=dict)
    """By sink, the stored one."""
    is_complete: bool = True
    """False if a sink that may be among them could not be read."""

    def open(self, session: Session) -> ChangeLog:
        connector = session.storage.connectors[self.source.catalog]
        assert isinstance(connector, KeepsLog)
        return connector.change_log(session.storage.sources[self.source.name], self.name)


def log_source(session: Session, sink: str, *, or_earlier: bool = False) -> SourceJoint | None:
    """Return the first source of a mirror that has `changes: log`; with `or_earlier`, else one that may have had it."""
    if not session.targets.sink_joints[sink].mirror:
        return None
    joints = map(session.pipeline.joints.__getitem__, session.graph.ancestry([sink]))
    sources = [joint for joint in joints if isinstance(joint, SourceJoint)]
    found = [joint for joint in sources if joint.reads_log]
    if or_earlier:
        found += (joint for joint in sources if isinstance(session.storage.connectors[joint.catalog], KeepsLog))
    return next(iter(found), None)


def log_groups(
    session: Session, sinks: Sequence[str], *, or_earlier: bool = False
) -> tuple[list[LogGroup], dict[str, RunError]]:
    """Return the groups that have any of `sinks`, each with all its mirrors; and the sinks that could not be read.

    A mirror with no position joins the first group of its database.
    """
    storage = session.storage
    sources = {name: joint for name in storage.sinks if (joint := log_source(session, name, or_earlier=or_earlier))}
    databases = {name: (storage.catalogs[s.name], storage.sources[s.name].database) for name, s in sources.items()}
    wanted = {databases[name] for name in sinks if name in databases}
    mirrors = [name for name in sources if databases[name] in wanted and storage.sinks[name].keeps_checkpoint]

    def read(name: str, _: object) -> LogPosition | RunError | None:
        session.control.check()
        joint = session.targets.sink_joints[name]
        try:
            with located(joint.place), storage.sink(joint) as sink:
                state = stored_document(sink)[1].mirror
        except RunError as error:
            return error
        return state.log if state else None

    stored = dict(zip(mirrors, session.run([session.task(partial(read, n), [n]) for n in mirrors]), strict=True))
    unread = {name: found for name, found in stored.items() if isinstance(found, RunError)}
    groups: dict[object, dict[str | None, LogGroup]] = {}
    for name, found in sorted(stored.items(), key=lambda item: item[1] is None):
        if not isinstance(found, RunError):
            own = groups.setdefault(databases[name], {})
            log = found.name if found else next(iter(own), None)
            is_complete = databases[name] not in map(databases.get, unread)
            own.setdefault(log, LogGroup(sources[name], log, is_complete=is_complete)).positions[name] = found
    return [g for own in groups.values() for g in own.values() if not g.positions.keys().isdisjoint(sinks)], unread


class Logs:
    """The logs of one run. What they say of each mirror, or their error, goes to `session.logged`."""

    def __init__(self, session: Session, project: CompiledProject, options: RunOptions, jobs: Sequence[Job]) -> None:
        """Set the logs up. That comes before the run's instants are taken."""
        self._session = session
        self._sinks = {name: job for job in jobs for name in job.sinks}
        self._open: list[tuple[LogGroup, ChangeLog, dict[str, Subscription]]] = []
        self.warnings: list[Diagnostic] = []
        groups, unread = log_groups(session, list(self._sinks))
        self._unread = list(unread)
        session.logged.update(unread)
        for group in groups:
            from headrace.run.mirrors.method import choose_method

            subscriptions = {}
            for name in filter(self._sinks.__contains__, group.positions):
                stored, job = group.positions[name], self._sinks[name]
                session.logged[name] = Logged(
                    stored, Changes(None if group.name is None else LogPosition(name=group.name))
                )
                with (work := Workspace(session, project, options, job)).attempt(name), work:
                    if not (job.is_chained or project.obstacles_to(work.inputs(name))):
                        method = choose_method(work, project, name)
                        if method.comparing and method.explained.changes == "log":
                            source = session.storage.sources[method.comparing.source]
                            subscriptions[name] = Subscription(source, method.comparing.key, stored)
            if subscriptions or group.name:
                log = group.open(session)
                locations = sorted(session.storage.sinks[name].location for name in group.positions)
                with self._failing(group, log), self._undoing(group, log):
                    log.begin(list(subscriptions.values()), hashlib.sha256(repr(locations).encode()).hexdigest()[:16])
                    self._open.append((group, log, subscriptions))

    @property
    def sources(self) -> set[str]:
        """The sources whose snapshots are best taken before `read`, so that the log has all that they see."""
        sinks = [name for _, _, subscriptions in self._open for name in subscriptions]
        return set(self._session.graph.ancestry(sinks))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """If the block is cut short, as by Ctrl-C, remove what a first run has made and no sink has stored."""
        with ExitStack() as stack:
            for group, log, _ in self._open:
                stack.enter_context(self._undoing(group, log))
            yield

    def read(self) -> None:
        for group, log, subscriptions in self._open:
            with self._failing(group, log):
                for name, changes in zip(subscriptions, log.read(), strict=True):
                    self._session.logged[name] = Logged(group.positions[name], changes)

    def release(self, succeeded: Container[str]) -> None:
        """Tell each server what all its mirrors have committed by now. A failure costs no row, so it is a warning."""
        for group, log, _ in self._open:
            stored = self._stored(group)
            behind = [name for name, own in stored.items() if own and own.position and name not in succeeded]
            found: list[Diagnostic] = []
            try:
                with self._session.control.stopping(log.cancel):
                    if group.is_complete or group.name is None:
                        log.release(list(filter(None, stored.values())))
                    found += self._held_back(group, log, behind if group.is_complete else self._unread)
            except RunError as error:
                found += (problem.as_warning() for problem in error.diagnostics)
            place = self._session.pipeline.catalogs[group.source.catalog].place
            self.warnings += (problem.at(place) for problem in (*log.warnings, *found))

    def _stored(self, group: LogGroup) -> dict[str, LogPosition | None]:
        now = {name: self._session.logged.get(name) for name in group.positions}
        return group.positions | {name: own.stored for name, own in now.items() if isinstance(own, Logged)}

    @contextmanager
    def _undoing(self, group: LogGroup, log: ChangeLog) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if group.name is None and not any(self._stored(group).values()):
                # If this fails too, the next run takes the slot up, as after a kill.
                with cancelled_by(Event()), suppress(RunError):
                    log.release([])
            raise

    def _held_back(self, group: LogGroup, log: ChangeLog, sinks: Sequence[str]) -> Iterator[Diagnostic]:
        """Warn if the server keeps much log for sinks that this run has not moved on."""
        if sinks and (held := log.bytes_held() or 0) > _MANY_BYTES:
            label = self._session.targets.sink_joints[sinks[0]].label
            others = f" and {len(sinks) - 1} more" if len(sinks) > 1 else ""
            message = f"The slot {group.name} keeps {held / 2**30:.1f} GiB of log on the server, for '{label}'{others}."
            hint = "Run those sinks, or take them out of the project. They then catch up by comparing."
            yield warning(Code.LOG_HELD, message, hint).outlined()

    @contextmanager
    def _failing(self, group: LogGroup, log: ChangeLog) -> Iterator[None]:
        """Make an error in the block that of each of the group's mirrors. Other sinks go on."""
        session = self._session
        try:
            with located(session.pipeline.catalogs[group.source.catalog].place), session.control.stopping(log.cancel):
                yield
        except RunError as error:
            session.control.check()
            session.logged.update(dict.fromkeys(group.positions, error))
