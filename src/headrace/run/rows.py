"""Rows in flight, in this process or spread over executors, and the steps that can be applied where they lie."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

import pyarrow as pa

from headrace.contract import Sink
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError

ROW = "__row"
"""Numbers the rows that are kept."""
ROWS = "__rows_in"
"""In the SQL of a step, the rows that it is applied to."""
EVERYTHING = f"SELECT * FROM {ROWS}"

Batches: TypeAlias = Iterator[pa.RecordBatch]
Step: TypeAlias = Callable[[Batches], Batches]
"""Is applied to each part of some rows, maybe in another process: so it is picklable, and holds nothing open."""


@dataclass(frozen=True)
class Query:
    """A step in DuckDB SQL."""

    sql: str
    given: pa.Schema
    now: datetime

    @contextmanager
    def _reader(self, batches: Batches) -> Iterator[pa.RecordBatchReader]:
        with DuckDBEngine(Database(self.now)) as engine:
            engine.define(ROWS, f"FROM {engine.stream_in(self.given, batches)}")
            yield engine.stream_out(self.sql)

    def schema(self) -> pa.Schema:
        with self._reader(iter(())) as reader:
            return reader.read_all().schema

    def __call__(self, batches: Batches) -> Batches:
        with self._reader(batches) as reader:
            yield from reader


class Rows(ABC):
    schema: pa.Schema

    @abstractmethod
    def through(self, step: Step, schema: pa.Schema | None = None) -> Rows:
        """`schema` is that of the step's result, if it is another."""

    @abstractmethod
    def batches(self) -> Batches:
        """Brings the rows to this process. Unless they were kept, they can be taken only once."""

    @abstractmethod
    def kept(self, folder: Path) -> Rows:
        """Reads them now, for any number of later uses, and adds the column ROW. Its numbers rise within a batch."""

    def stage(self, sink: Sink) -> tuple[list[object], int]:
        """The tokens, and the number of rows."""
        return staged(sink, self.schema, self.batches())

    def query(self, sql: str, now: datetime) -> Rows:
        step = Query(sql, self.schema, now)
        return self.through(step, step.schema())

    def reader(self) -> pa.RecordBatchReader:
        return reader_of(self.schema, self.batches())

    def table(self) -> pa.Table:
        return self.reader().read_all()


def reader_of(schema: pa.Schema, batches: Batches) -> pa.RecordBatchReader:
    """`schema` may have metadata that the batches lack."""
    labelled = (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, labelled)


def staged(sink: Sink, schema: pa.Schema, batches: Batches) -> tuple[list[object], int]:
    counts = []

    def counted() -> Batches:
        for batch in batches:
            counts.append(batch.num_rows)
            yield batch

    return [sink.stage(reader_of(schema, counted()))], sum(counts)


@dataclass(frozen=True)
class LocalRows(Rows):
    schema: pa.Schema
    produce: Callable[[], Batches]

    def through(self, step: Step, schema: pa.Schema | None = None) -> Rows:
        return LocalRows(schema or self.schema, lambda: step(self.produce()))

    def batches(self) -> Batches:
        return self.produce()

    def kept(self, folder: Path) -> Rows:
        with Keeper(folder, self.schema) as keeper:
            for batch in self.produce():
                keeper.add(batch)
        return keeper.rows


class Keeper:
    """Writes batches to a temporary file."""

    def __init__(self, folder: Path, schema: pa.Schema) -> None:
        self._path = str(folder / uuid4().hex)
        self.rows = LocalRows(numbered_schema(schema), self._read)
        self._count = 0
        with _disk():
            self._file = pa.OSFile(self._path, "wb")
        self._stream = pa.ipc.new_stream(self._file, self.rows.schema)

    def __enter__(self) -> Keeper:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def add(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            with _disk():
                self._stream.write_batch(numbered(batch, self._count, self.rows.schema))
            self._count += batch.num_rows

    def _read(self) -> Batches:
        if self._count:
            with _disk(), pa.OSFile(self._path) as file:
                yield from pa.ipc.open_stream(file)


def numbered_schema(schema: pa.Schema) -> pa.Schema:
    return schema.append(pa.field(ROW, pa.int64()))


def numbered(batch: pa.RecordBatch, first: int, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([*batch.columns, pa.arange(first, first + batch.num_rows)], schema=schema)


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Make room in the folder that TMPDIR names, or name another."
        raise RunError(Code.WRITE_FAILED, f"Rows could not be kept in a temporary file: {error}", hint) from error
