"""Rows kept on disk for a second look, and the SQL that picks among them by their numbers."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.errors import Code, RunError
from headrace.filters import TRUE, Filter
from headrace.filters.evaluate import mask_of

ROW = "__row"


@dataclass(frozen=True)
class Choice:
    """The rows that pass `filter`, are among `only` if that is given, and are not among `without`. Both are sorted."""

    filter: Filter = TRUE
    only: pa.Array | None = None
    without: pa.Array | None = None


EVERY_ROW = Choice()


class Spool:
    """Its file goes when `engine` is closed."""

    def __init__(self, engine: DuckDBEngine, schema: pa.Schema) -> None:
        self.engine = engine
        self.schema = schema
        self.rows = 0
        self._path = str(engine.folder / engine.fresh_name())

    def keeping(self, batches: Iterable[pa.RecordBatch]) -> Spool:
        with self.writing() as keep:
            for batch in batches:
                keep.add(batch)
        return self

    @contextmanager
    def writing(self) -> Iterator[_Writer]:
        with _disk():
            file = pa.OSFile(self._path, "wb")
        with file:
            yield _Writer(self, file)

    def batches(self, choice: Choice = EVERY_ROW) -> Iterator[pa.RecordBatch]:
        for batch in self._numbered(choice):
            yield batch.drop_columns(ROW)

    def table(self, choice: Choice = EVERY_ROW, columns: Sequence[str] | None = None) -> str:
        """The engine's name for the chosen rows, with their numbers. It can be scanned once."""
        names = [*(self.schema.names if columns is None else dict.fromkeys(columns)), ROW]
        schema = self.schema.append(pa.field(ROW, pa.int64()))
        batches = (batch.select(names) for batch in self._numbered(choice))
        return self.engine.stream_in(pa.schema(map(schema.field, names)), batches)

    def numbers(self, sql: str) -> pa.Array:
        """The sorted numbers of the rows that `sql` returns."""
        return self.engine.fetch(f"SELECT {ROW} FROM ({sql}) ORDER BY 1")[0].combine_chunks()

    def _numbered(self, choice: Choice) -> Iterator[pa.RecordBatch]:
        if not self.rows:
            return
        passes, end = None if choice.filter == TRUE else mask_of(choice.filter), 0
        with _disk(), pa.OSFile(self._path) as file:
            for batch in pa.ipc.open_stream(file):
                start, end = end, end + batch.num_rows
                batch = batch.append_column(ROW, pa.arange(start, end))
                if choice.only is not None:
                    batch = batch.filter(_among(batch, choice.only, start, end))
                if choice.without is not None:
                    batch = batch.filter(pc.invert(_among(batch, choice.without, start, end)))
                batch = batch.filter(passes(batch)) if passes else batch
                if batch.num_rows:
                    yield batch


class _Writer:
    def __init__(self, spool: Spool, file: pa.NativeFile) -> None:
        self._spool = spool
        self._stream = pa.ipc.new_stream(file, spool.schema)

    def add(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            with _disk():
                self._stream.write_batch(pa.RecordBatch.from_arrays(batch.columns, schema=self._spool.schema))
            self._spool.rows += batch.num_rows


def _among(batch: pa.RecordBatch, numbers: pa.Array, start: int, end: int) -> pa.Array:
    low, high = (bisect_left(numbers, bound, key=lambda number: number.as_py()) for bound in (start, end))
    return pc.is_in(batch.column(ROW), numbers[low:high])


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "Make room in the folder that TMPDIR names, or name another."
        raise RunError(Code.WRITE_FAILED, f"Rows could not be kept in a temporary file: {error}", hint) from error
