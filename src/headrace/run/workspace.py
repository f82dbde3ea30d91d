"""The part of a job that changes: what it holds open, and what has happened so far."""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from headrace.contract import Sink, Write
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, Diagnostic, HeadraceError, RunError, located
from headrace.run.compiling import CompiledProject
from headrace.run.job_graph import Job
from headrace.run.left_out import LeftOut
from headrace.run.options import RunOptions
from headrace.run.results import ExplainedMirror, FailedSink, SinkReport
from headrace.run.scan import Scan
from headrace.run.session import Session

_SCRATCH_MEGABYTES = 100


class Workspace(ExitStack):
    """Closes a job's sinks, reads and engines at its end, and records which sinks fail and which commit."""

    def __init__(self, session: Session, project: CompiledProject, options: RunOptions, job: Job) -> None:
        super().__init__()
        self.session = session
        self.project = project
        self.options = options
        self.job = job
        self.diagnostics: list[Diagnostic] = []
        self.scans: list[Scan] = []
        self.quarantined: list[LeftOut] = []
        self.mirrors: dict[str, ExplainedMirror] = {}
        self.failed: set[str] = set()
        self.committed: set[str] = set()
        self.assumed: list[str] = []
        """The sources that have yet to settle their types."""
        if project.assumed:
            inputs = {name for target in (*job.sinks, *job.checks) for name in self.inputs(target)}
            self.assumed = sorted(project.assumed & inputs)
        self.lacking_files: set[str] = set()
        """The sources that have left files unopened which the job turns out to need."""
        self.is_outdated = False
        """Whether the job must start again, as it lacks files, or has relied on assumed types that did not hold."""
        self.memory_limit = session.memory_limit and session.memory_limit // job.peers
        """This job's share of the run's limit, in bytes."""
        self._errors: dict[str, list[Diagnostic]] = {}
        self._started = time.monotonic()
        self._title = ", ".join(dict.fromkeys(session.pipeline.joints[name].label for name in job.sinks or job.checks))
        self.callback(session.control.report_step, self._title, None)

    def begin(self, step: str) -> Session:
        """Show that the job has reached a step. Raises if the run was cancelled."""
        self.session.control.check()
        self.session.control.report_step(self._title, step)
        return self.session

    @contextmanager
    def attempt(self, *targets: str) -> Iterator[None]:
        """Record a failure in the block as that of `targets`. It fails the run, and other targets still finish."""
        try:
            with located(self.session.pipeline.joints[targets[0]].place):
                yield
        except HeadraceError as error:
            self.session.control.check()
            self.fail(targets, error.diagnostics)

    def fail(self, targets: Iterable[str], errors: Sequence[Diagnostic]) -> None:
        for name in targets:
            self.failed.add(name)
            self._errors.setdefault(name, []).extend(found for found in errors if found.severity == "error")
        self.diagnostics += errors

    def skip(self, targets: Iterable[str], reasons: Sequence[Diagnostic]) -> None:
        """Do no more for these targets, as for failed ones, but only with warnings."""
        self.failed.update(targets)
        self.diagnostics += (found.as_warning() for found in reasons)

    def alive(self, targets: Iterable[str]) -> list[str]:
        """Return the targets that have not failed."""
        return [name for name in targets if name not in self.failed]

    def inputs(self, target: str) -> list[str]:
        """Return a sink or check, and all that it needs: the joints that it reads, and for a sink their checks."""
        checks = self.session.targets.checks_on([target]) if target in self.job.sinks else []
        return self.session.graph.ancestry([target, *checks])

    def has_rejects(self, target: str) -> bool:
        """Whether a source or a check may set rows aside on their way to a target."""
        rejecting = self.session.storage.rejects_of
        return bool(rejecting) and not rejecting.keys().isdisjoint(self.inputs(target))

    def open_sink(self, name: str, write: Write) -> Sink:
        """Open a sink for one commit. Ctrl-C cancels it, and the end of the job closes it."""
        sink = self.enter_context(self.session.storage.sink(self.session.targets.sink_joints[name], write))
        if write.uncompared and not sink.can_audit:
            message = f"The connector of '{name}' cannot keep audit columns in the mode {write.mode}."
            raise RunError(Code.UNSUPPORTED, message, "Remove 'audit_columns', or use the mode mirror.").outlined()
        self.enter_context(self.session.control.stopping(sink.cancel))
        return sink

    def check_rebuild(self, name: str) -> None:
        """Raise if the table of a sink is to be rebuilt, is still as it was, and another of its sinks has failed."""
        writers = self.session.storage.writers_beside(name) if self.options.full_refresh else []
        culprit = next((other for other in writers if other in self.failed), None)
        if culprit and self.committed.isdisjoint(writers):
            message = f"'{name}' was not rebuilt, as '{culprit}' failed and writes the same table, which is as it was."
            raise RunError(Code.SHARED_TABLE, message, f"Mend '{culprit}', and run again.")

    def check_intermediates(self, name: str) -> None:
        """Raise if a sink reads an intermediate sink that has failed."""
        if culprit := next(filter(self._errors.__contains__, self.session.targets.intermediates([name])), None):
            joints = self.session.pipeline.joints
            message = f"'{joints[name].label}' was not written: it reads '{joints[culprit].label}', which failed."
            raise RunError(Code.READ_FAILED, message, "Mend that, and run again.").outlined()

    def record_commit(self, sink: str, report: SinkReport) -> None:
        self.committed.add(sink)
        report = replace(report, rows_read=self._rows_read(sink), seconds=self._seconds())
        self.session.control.committed[self.job.number].append(report)

    def finish(self) -> None:
        """Record the sinks that failed before their commit. Call it once, when the job has ended."""
        self.diagnostics = list(map(self._with_table, self.diagnostics))
        for name in self.job.sinks:
            if name in self._errors and name not in self.committed:
                errors = tuple(dict.fromkeys(map(self._with_table, self._errors[name])))
                failure = FailedSink(
                    self.session.pipeline.joints[name].label, errors, self._rows_read(name), self._seconds()
                )
                self.session.control.failed[self.job.number].append(failure)

    def _with_table(self, found: Diagnostic) -> Diagnostic:
        """Have a diagnostic name the job's table if that is replicated, as all such tables have one place."""
        joints = [self.session.pipeline.joints[name] for name in self.job.sinks]
        is_of_server = found.code in (Code.UNREACHABLE, Code.LOG_SETUP, Code.LOG_HELD)
        if len(joints) != 1 or not joints[0].is_replicated or is_of_server:
            return found
        label = joints[0].label
        if re.search(rf"['.]{re.escape(label.rpartition('.')[2])}(?!\w)", found.message):
            return found
        return replace(
            found, message=f"{label}: {found.message}", outline=found.outline and f"{label}: {found.outline}"
        )

    def _rows_read(self, sink: str) -> int:
        inputs = self.inputs(sink)
        return sum(scan.report.rows_read for scan in self.scans if scan.name in inputs)

    def _seconds(self) -> float:
        return round(time.monotonic() - self._started, 3)

    @cached_property
    def scratch(self) -> DuckDBEngine:
        """An engine for bookkeeping. It spills early, so that a million ties take no more memory than ten."""
        database = Database(self.session.now, f"{_SCRATCH_MEGABYTES * self.job.peers}MB", threads=1)
        engine = self.enter_context(DuckDBEngine(database))
        self.enter_context(self.session.control.stopping(engine.interrupt))
        return engine
