"""Reads back what a sink wrote to a database file."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from threading import Event

import pyarrow as pa

from headrace.connectors.database.turns import taking_turns
from headrace.contract import ScanPlan, ScanRequest, Snapshot, Source
from headrace.spill import SpillFile


class StoredFileSource(Source):
    """A sink's table as a source. It takes turns with the file's sinks, which a plain source would lock out."""

    is_altered_in_place = True

    def __init__(self, table: Source, path: Path) -> None:
        self.table = table
        self.path = path
        self.location, self.database, self.dialect = table.location, table.database, table.dialect

    def schema(self, *, sample: bool = False) -> pa.Schema:
        with taking_turns(self.path, Event()):
            return self.table.schema()

    def plan(self, request: ScanRequest) -> ScanPlan:
        return self.table.plan(request)

    def open(self, *, track_commits: bool = False) -> Snapshot:
        return _CopyingSnapshot(self)


class _CopyingSnapshot(Snapshot):
    """Copies each read to disk and yields it from there, so that a slow reader holds no lock.

    Another run may commit between two reads. The commit of this one then finds another checkpoint, and fails.
    """

    def __init__(self, source: StoredFileSource) -> None:
        super().__init__()
        self._source = source
        self._cancelled = Event()
        self._reading: Snapshot | None = None

    def splits(self, plan: ScanPlan) -> Sequence[object]:
        return [plan.request]

    def read(self, split: object) -> Iterator[pa.RecordBatch]:
        with SpillFile(compression="lz4") as spill:
            with taking_turns(self._source.path, self._cancelled), self._source.table.open() as self._reading:
                if self._cancelled.is_set():
                    self._reading.cancel()
                for batch in self._reading.read(split):
                    spill.append_batch(batch)
            yield from spill.batches()

    def cancel(self) -> None:
        self._cancelled.set()
        if self._reading:
            self._reading.cancel()
