"""The one way to read a source: open a snapshot, ask it for splits, and count their batches."""

import os
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import pyarrow as pa

from headrace.contract import BadRows, Confirmed, EncodesRows, Meter, Pushdown, ScanPlan, Snapshot, StagesEncoded
from headrace.errors import Code, Diagnostic, located, warning
from headrace.run.results import ExplainedScan, ScanReport
from headrace.run.session import Session
from headrace.run.stream import Batches, closed_after

_PLACEHOLDER = "__hr_count"
"""The engine needs a column to count rows by, when none was asked for."""


class Scan:
    """The reads of one source in one job, with their figures and warnings."""

    def __init__(self, session: Session, name: str) -> None:
        self.name = name
        self.joint = session.pipeline.joints[name]
        self.source = session.storage.sources[name]
        self.explained: ExplainedScan | None = None
        self.warnings: list[Diagnostic] = []
        self.bad_rows: list[BadRows] = []
        """What each read has left out, if the source sets rows aside."""
        self.rejected: dict[str, int] = {}
        """The rows that count against this run, by the source or the check that has set them aside."""
        self._session = session
        self._rows = 0
        self._seconds = 0.0
        self._meter = Meter()
        self._lock = threading.Lock()
        self._plan: ScanPlan | None = None
        self._snapshot: Snapshot | None = None

    @contextmanager
    def snapshot(self, *, track_commits: bool = False) -> Iterator[Snapshot]:
        """Open the source. Ctrl-C cancels it, and its errors get the place of the source's file."""
        started, control = time.monotonic(), self._session.control
        with located(self.joint.place), ExitStack() as stack:
            with control.connecting():
                self._snapshot = snapshot = stack.enter_context(self._open(track_commits))
            stack.enter_context(control.stopping(snapshot.cancel))
            try:
                yield snapshot
            finally:
                self._seconds += time.monotonic() - started
                self._meter += snapshot.meter
                self.bad_rows += snapshot.bad_rows
                self.warnings += (found.at(self.joint.place) for found in snapshot.warnings)
                control.report_rows(self.joint.label, self._rows, self._rows, is_over=True)

    def _open(self, track_commits: bool) -> Snapshot:
        """Open a snapshot at the instant that the source shares with others, or else a new one."""
        found = self._session.instants.get(self.name)
        opened = (
            found if found is None or isinstance(found, str) else found.open(self.source, track_commits=track_commits)
        )
        if isinstance(opened, Snapshot):
            return opened
        if opened:
            message = f"'{self.joint.label}' is read at a later instant than the other tables, as {opened}."
            hint = "If the tables must agree with each other, run again."
            self.warnings.append(warning(Code.OTHER_INSTANT, message, hint, self.joint.place).outlined())
        return self.source.open(track_commits=track_commits)

    def splits(self, snapshot: Snapshot, plan: ScanPlan, readers: int) -> Sequence[object]:
        """Divide a read among up to `readers`."""
        self._plan, snapshot.readers = plan, readers
        return snapshot.splits(plan)

    def read(self, plan: ScanPlan, snapshot: Snapshot | None = None) -> Generator[pa.RecordBatch, None, None]:
        """Stream the plan's rows to this process. Without a snapshot, one is opened at the first pull."""
        with ExitStack() as stack:
            snapshot = snapshot or stack.enter_context(self.snapshot())
            # A reader keeps one core busy here, and its database another.
            readers = max((os.cpu_count() or 1) // 2, 1) if snapshot.reads_side_by_side else 1
            is_whole = not (plan.request.filters or plan.request.window or plan.request.native_filter)
            for batch in stack.enter_context(closing(self._read_all(snapshot, self.splits(snapshot, plan, readers)))):
                whole = snapshot.meter.rows_total or snapshot.meter.rows_estimated
                self.count(batch.num_rows, plan.limit or (whole if is_whole else None))
                yield batch

    def read_encoded(
        self,
        plan: ScanPlan,
        snapshot: Snapshot | None,
        sink: StagesEncoded,
        schema: pa.Schema,
        columns: Sequence[str] = (),
    ) -> Batches | None:
        """Stream the plan's rows undecoded. Returns None unless the source and the sink agree on a format."""
        request = replace(plan.request, columns=tuple(columns) or plan.request.columns)
        encoding = self.source.encoding(request) if isinstance(self.source, EncodesRows) else None
        if encoding is None or not sink.takes_encoded(schema, encoding):
            return None
        return self.read(replace(plan, request=replace(request, encoded=True)), snapshot)

    def _read_all(self, snapshot: Snapshot, splits: Sequence[object]) -> Generator[pa.RecordBatch, None, None]:
        if snapshot.reads_side_by_side and len(splits) > 1:
            declined: list[object] = []
            yield from _side_by_side([self._read_apart(declined, split) for split in splits])
            splits = declined
        yield from read_splits(snapshot, splits)

    def _read_apart(self, declined: list[object], split: object) -> Generator[pa.RecordBatch, None, None]:
        """Read a split on a connection of its own. If none is to be had, add the split to `declined`."""
        with self.beside(split) as snapshot:
            if snapshot is None:
                declined.append(split)
            else:
                yield from read_splits(snapshot, [split])

    @contextmanager
    def beside(self, split: object) -> Iterator[Snapshot | None]:
        """Open a further snapshot for a split, and add its figures. Yields None if no connection is to be had."""
        control, catalog = self._session.control, self._session.storage.catalogs[self.name]
        with self._session.scheduler.borrowing({catalog: 1}) as is_free:
            with control.connecting():
                snapshot = self.source.open_split(split) if is_free else None
            if snapshot is None:
                yield None
                return
            with snapshot, control.stopping(snapshot.cancel):
                try:
                    yield snapshot
                finally:
                    self.add(snapshot.meter)

    def count(self, rows: int, expected: int | None = None) -> None:
        """Count rows that were read, and show the progress."""
        self._session.control.check()
        self._rows += rows
        self._session.control.report_rows(self.joint.label, self._rows, expected)

    def add(self, meter: Meter) -> None:
        """Add what another snapshot read of the splits."""
        with self._lock:
            self._meter = meter + self._meter

    def confirm(self, confirmed: Confirmed) -> None:
        """Add what a snapshot could not tell while its types were assumed, if one was opened."""
        if self._snapshot:
            self.warnings[:0] = (found.at(self.joint.place) for found in confirmed.warnings)
            self._meter.rows_total = confirmed.rows_total

    def all_warnings(self) -> list[Diagnostic]:
        """Return the warnings so far, with those of a snapshot that is still open."""
        return [*self.warnings, *(self._snapshot.warnings if self._snapshot else ())]

    @property
    def report(self) -> ScanReport:
        verdicts, limit = (self._plan.verdicts, self._plan.limit) if self._plan else ((), None)
        pushed, seconds = sum(verdict.pushdown != Pushdown.RESIDUAL for verdict in verdicts), round(self._seconds, 3)
        measured = vars(self._meter) | {"rows_rejected": sum(self.rejected.values())}
        return ScanReport(self.joint.label, self._rows, seconds=seconds, filters_pushed=pushed, limit=limit, **measured)


def _side_by_side(readers: Sequence[Batches]) -> Batches:
    """Pull from each reader on a thread of its own, one batch ahead of the consumer."""
    with ExitStack() as stack:
        for reader in readers:
            stack.enter_context(closed_after(reader))
        pool = stack.enter_context(ThreadPoolExecutor(len(readers), "headrace-split"))
        pending = {pool.submit(next, reader, None): reader for reader in readers}
        while pending:
            done = wait(pending, return_when=FIRST_COMPLETED).done.pop()
            reader = pending.pop(done)
            if (batch := done.result()) is not None:
                pending[pool.submit(next, reader, None)] = reader
                yield batch


def read_splits(snapshot: Snapshot, splits: Iterable[object]) -> Generator[pa.RecordBatch, None, None]:
    """Stream the rows of the splits, one split after the other."""
    for split in splits:
        with closed_after(snapshot.read(split)) as batches:
            for batch in batches:
                yield batch if batch.num_columns else pa.record_batch({_PLACEHOLDER: pa.nulls(len(batch), pa.bool_())})


def scan_schema(schema: pa.Schema, plan: ScanPlan) -> pa.Schema:
    """Return the schema of a read's batches. `schema` is that of the source."""
    fields = [pa.field(name, schema.field(name).type) for name in plan.request.columns]
    fields += [pa.field(name, pa.bool_()) for name, _ in plan.request.probes]
    return pa.schema(fields or [pa.field(_PLACEHOLDER, pa.bool_())])
