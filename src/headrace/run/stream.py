"""Rows in flight and on disk, in this process or spread over executors, and the steps to apply where they lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Protocol, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Sink, StagesEncoded
from headrace.contract.engine_files import StagesParquet
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError
from headrace.spill import SpillFile

RESERVED = "__hr_"
"""Starts the name of every column that Headrace adds for its own bookkeeping."""
ROW = f"{RESERVED}row"
"""The column that numbers spilled rows."""
NOTE = f"{RESERVED}note_"
"""Starts the name of a column that Headrace adds to rows before they are spilled."""
ROWS = f"{RESERVED}rows"
"""In the SQL of a step, the rows that it is applied to."""
EVERYTHING = f"SELECT * FROM {ROWS}"

Batches: TypeAlias = Iterator[pa.RecordBatch]
BatchStep: TypeAlias = Callable[[Batches], Batches]
"""A function of each part of some rows. It may run in another process, so it is picklable and holds nothing open."""


class EncodedRead(Protocol):
    """Reads rows undecoded, if the sink takes them so under that schema. `columns` puts them in another order."""

    def __call__(self, sink: StagesEncoded, schema: pa.Schema, columns: Sequence[str] = ()) -> Batches | None: ...


class Rows(ABC):
    """A stream of rows, in one part or several. Nothing is read before its batches are taken."""

    schema: pa.Schema
    encoded: EncodedRead | None = None
    """Another way to take the rows, while they are just what a source gives."""
    to_parquet: Callable[[pa.Schema, str], int] | None = None
    """A third way, while they are just what the engine gives: as a new local file with that schema's names."""

    @abstractmethod
    def through(self, step: BatchStep, schema: pa.Schema | None = None) -> "Rows":
        """Apply a step to each part. `schema` is that of the step's result, if it is another."""

    @abstractmethod
    def batches(self) -> Batches:
        """Bring the rows to this process. Unless they were spilled, they can be taken only once."""

    @abstractmethod
    def spilled(self) -> "Rows":
        """Read the rows to disk now, for any number of uses. Adds the column ROW, whose numbers rise within a batch."""

    def stage(self, sink: Sink, *, even_if_empty: bool) -> tuple[list[object], int]:
        """Stage the rows in a sink. Returns its tokens, and the number of rows."""
        if self.encoded and isinstance(sink, StagesEncoded) and (encoded := self.encoded(sink, self.schema)):
            with closed_after(encoded):
                return _stage(partial(sink.stage_encoded, self.schema), encoded, even_if_empty=even_if_empty)
        write = partial(self.to_parquet, self.schema) if self.to_parquet else None
        if write and isinstance(sink, StagesParquet) and (staged := sink.stage_parquet(self.schema, write)):
            token, count = staged
            return [token] if count or even_if_empty else [], count
        return stage_batches(sink, self.schema, self.batches(), even_if_empty=even_if_empty)

    def labelled(self, schema: pa.Schema) -> "Rows":
        """Give the columns other names or metadata."""
        return self.through(iter, schema)

    def query(self, sql: str, now: datetime) -> "Rows":
        """Apply DuckDB SQL to each part, which it calls ROWS."""
        step = SqlStep(sql, self.schema, now)
        return self.through(step, step.schema())

    def reader(self) -> pa.RecordBatchReader:
        return _reader(self.schema, self.batches())

    def table(self) -> pa.Table:
        return self.reader().read_all()


@dataclass(frozen=True)
class LocalRows(Rows):
    """Rows in this process, in one part."""

    schema: pa.Schema
    produce: Callable[[], Batches]
    encoded: EncodedRead | None = None
    to_parquet: Callable[[pa.Schema, str], int] | None = None

    def labelled(self, schema: pa.Schema) -> Rows:
        return replace(self, schema=schema)

    def through(self, step: BatchStep, schema: pa.Schema | None = None) -> Rows:
        return LocalRows(schema or self.schema, lambda: step(self.produce()))

    def batches(self) -> Batches:
        return self.produce()

    def spilled(self) -> Rows:
        return RowSpill.of(self).numbered


class RowSpill:
    """Batches of one schema in a spill file, which lasts as long as anything can read them."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._file = SpillFile()
        self.count = 0

    @classmethod
    def of(cls, rows: Rows) -> "RowSpill":
        spill = cls(rows.schema)
        for batch in rows.batches():
            spill.add(batch)
        return spill

    def add(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self._file.append_batch(batch)
            self.count += batch.num_rows

    @property
    def rows(self) -> Rows:
        return LocalRows(self._schema, self._file.batches)

    @property
    def numbered(self) -> Rows:
        """The rows with the column ROW."""
        schema = numbered_schema(self._schema)
        return self.rows.through(lambda batches: with_row_numbers(batches, 0, schema), schema)


@dataclass(frozen=True)
class SqlStep:
    """A step in DuckDB SQL, over batches of the schema `given`."""

    sql: str
    given: pa.Schema
    now: datetime

    def schema(self) -> pa.Schema:
        """Return the schema of its result."""
        with self._result(iter(())) as reader:
            return reader.read_all().schema

    def __call__(self, batches: Batches) -> Batches:
        with self._result(batches) as reader:
            yield from reader

    @contextmanager
    def _result(self, batches: Batches) -> Iterator[pa.RecordBatchReader]:
        with DuckDBEngine(Database(self.now)) as engine:
            engine.define(ROWS, f"FROM {engine.stream_in(self.given, batches)}")
            yield engine.stream_out(self.sql)


def stage_batches(sink: Sink, schema: pa.Schema, batches: Batches, *, even_if_empty: bool) -> tuple[list[object], int]:
    """Stage batches from this process, as `Rows.stage` does."""
    return _stage(lambda rest: sink.stage(_reader(schema, rest)), batches, even_if_empty=even_if_empty)


def _stage(stage: Callable[[Batches], object], batches: Batches, *, even_if_empty: bool) -> tuple[list[object], int]:
    counts = []

    def counted() -> Batches:
        for batch in batches:
            counts.append(batch.num_rows)
            yield batch

    rest = counted()
    if not even_if_empty:
        if (first := next((batch for batch in rest if batch.num_rows), None)) is None:
            return [], 0
        rest = chain([first], rest)
    return [stage(rest)], sum(counts)


def numbered_schema(schema: pa.Schema) -> pa.Schema:
    """Add the column ROW to a schema."""
    for name in schema.names:
        if name.lower().startswith(RESERVED) and not name.startswith(NOTE):
            message = f"The column '{name}' starts with {RESERVED}, which Headrace keeps for its own bookkeeping."
            raise RunError(Code.DUPLICATE_COLUMN, message, "Rename it in a source's 'query', or in the table.")
    return schema.append(pa.field(ROW, pa.int64()))


def with_row_numbers(batches: Batches, first: int, schema: pa.Schema) -> Batches:
    """Number the rows from `first` on. `schema` has the column ROW already."""
    for batch in batches:
        yield pa.RecordBatch.from_arrays([*batch.columns, pa.arange(first, first + batch.num_rows)], schema=schema)
        first += batch.num_rows


@contextmanager
def closed_after(batches: Batches) -> Iterator[Batches]:
    """Close `batches` after the block if it is a generator, so that a read which stops early lets its source go."""
    try:
        yield batches
    finally:
        if isinstance(batches, Generator):
            batches.close()


def _reader(schema: pa.Schema, batches: Batches) -> pa.RecordBatchReader:
    """Make a reader with `schema`, which may have metadata that the batches lack."""
    labelled = (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)
    return pa.RecordBatchReader.from_batches(schema, labelled)
