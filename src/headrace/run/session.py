"""What the jobs of one command share: the linked project, its connections, the engine and one clock."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from headrace.contract import Instant, KeepsOpen, PoolsConnections
from headrace.engines.duckdb.binder import DuckDBBinder
from headrace.engines.duckdb.database import Database, bytes_in
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, Diagnostics, ProjectError, RunError
from headrace.plan.graph import Graph, link
from headrace.plan.quarantine import with_quarantines
from headrace.run.control import Control
from headrace.run.engines import LOCAL, choose_engine, threads_of
from headrace.run.logged import Logged
from headrace.run.overwrites import misplaced_rejects, overwrites
from headrace.run.scheduler import Scheduler, Task
from headrace.run.storage import connect_catalogs, misplaced_logs, misplaced_request_ends
from headrace.run.targets import Targets
from headrace.spec.model import Pipeline, PythonJoint, SinkJoint, SourceJoint
from headrace.spec.native_values import with_native_values

T = TypeVar("T")

_MOST_DEFAULT_JOBS = 8
_BYTES_A_JOB = 250_000_000
"""Under a memory limit, only as many jobs run at once as have this much each."""


class Session(ExitStack):
    """One command's view of a project. Creating it touches no storage, and any thread may use it."""

    def __init__(
        self,
        pipeline: Pipeline,
        control: Control,
        engine: str | None = None,
        memory_limit: str | None = None,
        jobs: int | None = None,
    ) -> None:
        if jobs is not None and jobs < 1:
            raise ProjectError(Code.USAGE, f"'jobs' cannot be {jobs}.", "Give a number from 1 up.")
        super().__init__()
        self.control = control
        self.run_id = control.run_id
        self.now = datetime.now(UTC)
        self.declared = pipeline
        """The pipeline as it was loaded."""
        pipeline = with_quarantines(with_native_values(pipeline))
        self.graph = link(pipeline)
        self.diagnostics = Diagnostics([*pipeline.diagnostics, *self.graph.diagnostics])
        """The problems of the project's files. Those of compiling and running are in the values that these return."""
        self.pipeline = pipeline = _with_incremental_writes(pipeline, self.graph)
        self.targets = Targets(pipeline, self.graph, self.diagnostics)
        joints, others = pipeline.joints.values(), {*pipeline.broken, *pipeline.groups}
        self.labels = {joint.label for joint in joints} | others
        self.source_labels = {joint.label for joint in joints if isinstance(joint, SourceJoint)} | others
        self.chosen_engine = choose_engine(pipeline, engine, self.diagnostics)
        self.is_local = self.chosen_engine.type == LOCAL
        self.storage = connect_catalogs(pipeline, self.chosen_engine, self.diagnostics)
        self.diagnostics.extend(overwrites(pipeline, self.storage))
        self.diagnostics.extend(misplaced_rejects(pipeline, self.graph, self.storage))
        self.diagnostics.extend(misplaced_logs(pipeline, self.graph, self.storage))
        self.diagnostics.extend(misplaced_request_ends(pipeline, self.graph))
        # No row has been read, so none is quoted.
        self.diagnostics[:] = [found.outlined() for found in self.diagnostics]
        limit = memory_limit or self.chosen_engine.options.get("memory_limit")
        self.memory_limit = None if limit is None else bytes_in(limit)
        self._threads = threads_of(self.chosen_engine)
        self._database = Database(self.now, limit, self._threads)
        self.scheduler = Scheduler(self._workers(jobs), self.storage.connection_limits)
        self.instants: dict[str, Instant | str] = {}
        """By source, the instant that it shares with others; or why it no longer can."""
        self.revisions: dict[str, list[str] | None] = {}
        """By incremental sink, those of its marks from before the instants were taken."""
        self.logged: dict[str, Logged | RunError] = {}
        """By mirror, what its source's log says; or why that could not be read."""
        self.rejects_lock = threading.Lock()
        self._binders: dict[int, DuckDBBinder] = {}
        for connector in map(self.storage.connectors.get, self.storage.connection_limits):
            if isinstance(connector, PoolsConnections):
                self.enter_context(connector.pooled())

    def engine(self, *, opens_files: bool = False) -> DuckDBEngine:
        """Open a connection to the engine. All share the memory limit; one that `opens_files` is for runs with none."""
        return DuckDBEngine(
            Database(self.now, None, self._threads, opens_files=True) if opens_files else self._database
        )

    @property
    def binder(self) -> DuckDBBinder:
        """The calling thread's binder."""
        if (thread := threading.get_ident()) not in self._binders:
            # Another engine must be able to drop each column that the binder calls unused, without DuckDB's optimizer.
            database = self._database if self.is_local else Database(self.now, only_prunes=True)
            self._binders[thread] = self.enter_context(closing(DuckDBBinder(database)))
        return self._binders[thread]

    def task(self, work: Callable[[list[T]], T], targets: Collection[str], after: Collection[int] = ()) -> Task[T]:
        """Make a task that reads these joints, and writes the sinks among them."""
        names = self.graph.ancestry(targets)
        connections = self.storage.connections_for(names)
        has_python = any(isinstance(self.pipeline.joints[name], PythonJoint) for name in names)
        return Task(work, connections, after, has_python or not self.storage.foreign_code.isdisjoint(connections))

    def run(self, tasks: Sequence[Task[T]]) -> list[T]:
        """Have the scheduler run tasks. Where they allow it, their storages stay open from one to the next."""
        with ExitStack() as stack:
            if len(tasks) > 1 and self.is_local and not any(task.is_pinned for task in tasks):
                for connector in self.storage.connectors.values():
                    if isinstance(connector, KeepsOpen):
                        stack.enter_context(connector.kept_open())
            return self.scheduler.run(tasks)

    def connections_for(self, targets: Collection[str]) -> AbstractContextManager[bool]:
        """Count the connections for these joints as used, in a command that runs no task meanwhile."""
        return self.scheduler.borrowing(self.storage.connections_for(self.graph.ancestry(targets)))

    def _workers(self, jobs: int | None) -> int:
        if not self.is_local:
            return 1
        jobs = jobs or min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)
        return jobs if self.memory_limit is None else min(jobs, max(self.memory_limit // _BYTES_A_JOB, 1))


def _with_incremental_writes(pipeline: Pipeline, graph: Graph) -> Pipeline:
    """Tell each sink whether it is loaded by watermark. A mirror uses none."""
    joints = dict(pipeline.joints)
    marked = (name for name, joint in joints.items() if isinstance(joint, SourceJoint) and joint.watermark)
    fed = set(graph.descendants(marked))
    for name, joint in joints.items():
        if isinstance(joint, SinkJoint) and not joint.mirror and (name in fed or joint.watermark):
            joints[name] = replace(joint, write=replace(joint.write, incremental=True))
    return replace(pipeline, joints=joints)
