"""Has DuckDB read large local files itself, with the figures, progress and errors that a stream of them gives."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import duckdb

from headrace.contract import ScanPlan
from headrace.contract.engine_files import HasLocalFiles, ReadsAsSql
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError, located
from headrace.run.planning import Plan
from headrace.run.scan import Scan
from headrace.run.session import Session
from headrace.run.stream import Batches
from headrace.sql.relations import OpaqueNode, Read, TableScan, Where

LEAST_BYTES = 16 << 20
"""With smaller files, starting a database that may open them takes longer than it saves."""

_NOT_OF_FILES = (duckdb.ConversionException, duckdb.OutOfRangeException, duckdb.OutOfMemoryException)
_SECONDS_BETWEEN_REPORTS = 0.2


def opens_files(session: Session, plan: Plan) -> bool:
    """Tell whether the engine is to read and write files itself in this plan.

    It does not without pushdown, which is the reference; nor under a memory limit, as only streams are bounded in
    bytes; nor for SQL that the binder has not seen, which could then open files of its own.
    """
    if plan.pushed is None or plan.stops_early or session.memory_limit is not None:
        return False
    joints = plan.compiled.ancestry(plan.targets)
    if any(joint.columns is None or any(isinstance(s, OpaqueNode) for s in joint.query.steps()) for joint in joints):
        return False
    sources = (session.storage.sources[name] for name in plan.planners)
    return any(isinstance(source, HasLocalFiles) and source.local_bytes() >= LEAST_BYTES for source in sources)


def only_streams(plan: Plan, name: str) -> bool:
    """Tell whether a joint is computed row by row, so that it needs no memory of its own."""
    steps = (step for joint in plan.compiled.ancestry([name]) for step in joint.query.steps())
    return all(isinstance(step, Read | TableScan | Where) or getattr(step, "union_all", False) for step in steps)


class EngineRead(ExitStack):
    """One read of a source that has local files. It is done once: by DuckDB if it has `sql`, or as `batches`."""

    def __init__(self, scan: Scan, plan: ScanPlan) -> None:
        super().__init__()
        self.scan, self._plan = scan, plan
        with ExitStack() as stack:
            self._snapshot = snapshot = stack.enter_context(scan.snapshot())
            self.sql = snapshot.as_sql(plan) if isinstance(snapshot, ReadsAsSql) else None
            self.push(stack.pop_all())

    def batches(self) -> Batches:
        """Stream the rows through Headrace's own reader."""
        with self:
            yield from self.scan.read(self._plan, self._snapshot)

    def note(self, rows: int) -> None:
        """End a read that DuckDB has done."""
        assert isinstance(self._snapshot, ReadsAsSql)
        with self, located(self.scan.joint.place):
            self.scan.splits(self._snapshot, self._plan, 1)
            self._snapshot.note_read(self._plan)
            self.scan.count(rows)


@contextmanager
def reading(session: Session, engine: DuckDBEngine, reads: Sequence[EngineRead]) -> Iterator[None]:
    """Run a statement that does these reads in the block, and account for them."""
    if not reads:
        yield
        return
    try:
        counts = {read: engine.execute(f"SELECT count(*) FROM ({read.sql})")[0][0] for read in reads}
        with _reporting_progress(session, engine, counts):
            yield
    except RunError as error:
        if error.diagnostics[0].code == Code.QUERY_FAILED and not isinstance(error.__cause__, _NOT_OF_FILES):
            # If a file is the cause, Headrace's own reader raises the error that names it.
            for read in reads:
                deque(read.batches(), 0)
        raise
    for read, rows in counts.items():
        read.note(rows)


@contextmanager
def _reporting_progress(session: Session, engine: DuckDBEngine, counts: dict[EngineRead, int]) -> Iterator[None]:
    """Report rows in step with the statement's progress, as DuckDB tells no more."""
    done = threading.Event()
    engine.track_progress()

    def report() -> None:
        while not done.wait(_SECONDS_BETWEEN_REPORTS):
            for read, rows in counts.items():
                session.control.report_rows(read.scan.joint.label, int(rows * engine.progress()), rows)

    thread = threading.Thread(target=report, name="headrace-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
