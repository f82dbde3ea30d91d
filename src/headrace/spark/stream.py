"""Rows on the executors. Consecutive steps run in one Python task, so rows enter the JVM only for Spark's own SQL."""

import pickle
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark import StorageLevel, TaskContext

from headrace import secrets
from headrace.contract import Meter, Sink, Source
from headrace.errors import Code, Diagnostic, RunError
from headrace.run.scan import read_splits
from headrace.run.stream import Batches, BatchStep, Rows, numbered_schema, stage_batches, with_row_numbers
from headrace.spark.session import Spark, carrying, explained
from headrace.spill import serialize

_PACKETS = "is_report boolean, data binary"
_ROWS_A_PART = 2**40
"""Row numbers start anew in each partition, this far apart."""


@dataclass
class TaskReport:
    """What one task tells the driver. Spark keeps the output of one attempt a task, so a retry is counted once."""

    rows_read: int = 0
    meter: Meter = field(default_factory=Meter)
    warnings: list[Diagnostic] = field(default_factory=list)
    tokens: list[object] = field(default_factory=list)
    rows_staged: int = 0


Hear = Callable[[TaskReport], None]
TaskStep = Callable[[Batches, TaskReport], Batches]
"""The start of a task, which turns the Arrow batches of a DataFrame's partition into rows, or its end."""


@dataclass(frozen=True)
class SparkStream(Rows):
    """Rows in the partitions of a DataFrame, and the steps that are still to be applied to each."""

    spark: Spark
    frame: Any
    start: TaskStep
    schema: pa.Schema
    steps: tuple[BatchStep, ...] = ()
    hear: Hear | None = None
    """Takes the report of each task that read a source."""

    @classmethod
    def reading(
        cls, spark: Spark, source: Source, splits: Sequence[object], schema: pa.Schema, hear: Hear
    ) -> "SparkStream":
        """Read a source with a task for each split, whose number is the one row of its partition."""
        with explained():
            frame = spark.session.range(0, len(splits), 1, max(len(splits), 1))
        start = partial(_read, pickle.dumps(source), list(map(pickle.dumps, splits)))
        return cls(spark, frame, start, schema, hear=hear)

    def through(self, step: BatchStep, schema: pa.Schema | None = None) -> "SparkStream":
        return replace(self, steps=(*self.steps, step), schema=schema or self.schema)

    def in_one_part(self) -> "SparkStream":
        return replace(self, frame=self.frame.coalesce(1))

    def mapped(self, end: TaskStep, columns: str) -> Any:
        """Return a DataFrame of what `end` makes of the rows."""
        with explained():
            return self.frame.mapInArrow(partial(_task, secrets.known_values(), self.start, self.steps, end), columns)

    def batches(self) -> Batches:
        with explained():
            for is_report, data in self.mapped(_packed, _PACKETS).toLocalIterator():
                if is_report:
                    self._heard(data)
                else:
                    yield from pa.ipc.open_stream(data)

    def spilled(self) -> "SparkStream":
        """Checkpoint the rows: were a lost partition read again, the source might give other rows than were counted."""
        schema = numbered_schema(self.schema)
        level = StorageLevel.DISK_ONLY_2 if self.spark.is_cluster else StorageLevel.DISK_ONLY
        with explained():
            packets = self.through(partial(_numbered, schema), schema).mapped(_packed, _PACKETS)
            packets = packets.localCheckpoint(eager=False, storageLevel=level)
            for _, data in packets.where("is_report").collect():
                self._heard(data)
            return SparkStream(self.spark, packets.where("NOT is_report"), _unpacked, schema)

    def stage(self, sink: Sink, *, even_if_empty: bool) -> tuple[list[object], int]:
        if not sink.stages_anywhere:
            return super().stage(sink, even_if_empty=even_if_empty)
        with explained():
            packets = self.mapped(partial(_stage, pickle.dumps(sink), self.schema), _PACKETS).collect()
        reports = [self._heard(data) for _, data in packets]
        if tokens := [token for report in reports for token in report.tokens]:
            return tokens, sum(report.rows_staged for report in reports)
        return stage_batches(sink, self.schema, iter(()), even_if_empty=even_if_empty)

    def _heard(self, data: bytes) -> TaskReport:
        report: TaskReport = pickle.loads(data)
        if self.hear:
            self.hear(report)
        return report


def _task(
    hidden: frozenset[str], start: TaskStep, steps: Sequence[BatchStep], end: TaskStep, given: Batches
) -> Batches:
    # Spark logs the error of a task as it is.
    secrets.remember_values(hidden)
    with carrying():
        report = TaskReport()
        with closing(first := (batch for batch in start(given, report))):
            batches: Batches = first
            for step in steps:
                batches = step(batches)
            yield from end(batches, report)


def _read(source: bytes, splits: Sequence[bytes], given: Batches, report: TaskReport) -> Batches:
    own = [pickle.loads(splits[number]) for batch in given for number in batch[0].to_pylist()]
    if not own:
        return
    if (snapshot := pickle.loads(source).open_split(own[0])) is None:
        message = "A Spark task could not join the read of a source: its table is locked, or no connection is free."
        raise RunError(Code.READ_FAILED, message, "Run again, or lower the catalog's 'connections'.")
    with snapshot, closing(read_splits(snapshot, own)) as batches:
        report.meter, report.warnings = snapshot.meter, snapshot.warnings
        for batch in batches:
            report.rows_read += batch.num_rows
            yield batch


def _packed(batches: Batches, report: TaskReport) -> Batches:
    for batch in filter(len, batches):
        yield _packet(False, serialize(batch).to_pybytes())
    yield _packet(True, pickle.dumps(report))


def _packet(is_report: bool, data: bytes) -> pa.RecordBatch:
    return pa.record_batch({"is_report": [is_report], "data": pa.array([data], pa.binary())})


def _unpacked(given: Batches, _: TaskReport) -> Batches:
    for packets in given:
        for data in packets.column("data"):
            yield from pa.ipc.open_stream(data.as_buffer())


def _numbered(schema: pa.Schema, batches: Batches) -> Batches:
    context = TaskContext.get()
    assert context is not None
    return with_row_numbers(batches, context.partitionId() * _ROWS_A_PART, schema)


def _stage(pickled: bytes, schema: pa.Schema, batches: Batches, report: TaskReport) -> Batches:
    """Stage a partition in a copy of the sink. Closing the copy would discard its rows.

    Those of an attempt that Spark drops are never committed.
    """
    report.tokens, report.rows_staged = stage_batches(pickle.loads(pickled), schema, batches, even_if_empty=False)
    yield _packet(True, pickle.dumps(report))
