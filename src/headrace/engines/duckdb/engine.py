"""Runs SQL over Arrow streams. Tables spill to disk past the memory limit, and go when the engine is closed."""

import errno
import os
import re
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from typing import Any

import duckdb
import pyarrow as pa

from headrace.batches import BATCH_BYTES, BATCH_ROWS, evened
from headrace.contract.engine import Column
from headrace.engines.duckdb.database import Database
from headrace.engines.duckdb.types import exported
from headrace.errors import UNREAD_COLUMN, Code, RunError
from headrace.sql.macros import define_macros
from headrace.sql.quoting import quote_name, quote_names, quote_text

_VECTOR_ROWS = 2048
_PARQUET = (
    # Row groups of half the usual size take half the memory. As with Arrow, only few values make a dictionary.
    "FORMAT parquet, USE_TMP_FILE false, ROW_GROUP_SIZE 61440, ROW_GROUP_SIZE_BYTES '32MiB', "
    "DICTIONARY_SIZE_LIMIT 4096, WRITE_BLOOM_FILTER false"
)
_MIB_A_COLUMN = 16
"""DuckDB writes on one more thread for each time that its operators may use this much for every column."""
_NAMES = map("__headrace_{}".format, count())


class DuckDBEngine(AbstractContextManager["DuckDBEngine"]):
    """Runs one query at a time, on a connection with tables of its own."""

    def __init__(self, database: Database) -> None:
        self._connection = database.connection()
        self._is_limited = database.is_limited
        self._inputs: dict[str, _Input] = {}
        self._failure: BaseException | None = None
        self._result: pa.RecordBatchReader | None = None

    def stream_in(self, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> str:
        """Make a table that can be scanned once, and return its name. Nothing is pulled before the scan."""
        name = next(_NAMES)
        self._inputs[name] = _Input(self, batches)
        with self._statement():
            self._connection.register(name, pa.RecordBatchReader.from_batches(schema, self._inputs[name]))
        return name

    @contextmanager
    def lending(self, batch: pa.RecordBatch) -> Iterator[str]:
        """A table with these rows, for one query inside the block."""
        name = self.stream_in(batch.schema, iter([batch]))
        yield name
        self.end_streams([name])
        self._connection.unregister(name)

    def define(self, name: str, sql: str) -> None:
        self.execute(f"CREATE OR REPLACE TEMP VIEW {quote_name(name)} AS {sql}")

    def store(self, sql: str) -> str:
        """Run `sql` now, and return the name of a table with its rows."""
        name = next(_NAMES)
        self.execute(f"CREATE TEMP TABLE {name} AS {sql}")
        return name

    def execute(self, sql: str) -> list[tuple[Any, ...]]:
        with self._statement():
            define_macros(self._connection, sql)
            return self._connection.execute(sql).fetchall()

    def describe(self, sql: str) -> list[Column]:
        return [Column(row[0], row[1]) for row in self.execute(f"DESCRIBE {sql}")]

    def fetch(self, sql: str) -> pa.Table:
        return self.stream_out(sql).read_all()

    def stream_out(self, sql: str) -> pa.RecordBatchReader:
        """The rows of `sql`, in types that Arrow holds exactly. Read it to its end before the next call."""
        # DuckDB sizes a batch in rows, outside its memory limit. Under a limit, take one vector at a time.
        rows, least = (_VECTOR_ROWS, BATCH_BYTES // 8) if self._is_limited else (BATCH_ROWS, 0)
        with self._statement():
            self._result = reader = self._connection.sql(self._exported(sql)).to_arrow_reader(rows)

        def batches() -> Generator[pa.RecordBatch, None, None]:
            with self._translated(), reader:
                yield from reader

        return pa.RecordBatchReader.from_batches(reader.schema, evened(batches(), least))

    def write_parquet(self, sql: str, names: Sequence[str], path: str, *, only_streams: bool) -> int:
        """Write the rows of `sql` to a new file, in order, and return their number. Raises OSError if it cannot.

        Say `only_streams` if the query neither joins, groups nor sorts. It then gets little memory.
        """
        with self._statement():
            rows = f"SELECT * FROM ({self._exported(sql)}) AS rows({quote_names(names)})"
            if only_streams:
                # With no limit, rows that wait their turn to be written may take a quarter of the memory.
                [(threads,)] = self._connection.execute("SELECT current_setting('threads')").fetchall()
                limit = _MIB_A_COLUMN * max(len(names), 8) * max(threads - 1, 1)
                self._connection.execute(f"SET operator_memory_limit = '{limit + 1}MiB'")
        try:
            return int(self.execute(f"COPY ({rows}) TO {quote_text(path)} ({_PARQUET})")[0][0])
        except RunError as error:
            cause = error.__cause__
            if isinstance(cause, duckdb.IOException) and path in str(cause):
                number = next((each for each in errno.errorcode if os.strerror(each) in str(cause)), errno.EIO)
                raise OSError(number, os.strerror(number)) from cause
            raise
        finally:
            self._connection.execute("RESET operator_memory_limit")

    def track_progress(self) -> None:
        """Have DuckDB measure how far its queries have come, for `progress`."""
        self.execute("SET enable_progress_bar = true; SET enable_progress_bar_print = false; SET progress_bar_time = 0")

    def progress(self) -> float:
        """Return the share of the running query that is done. Any thread may ask."""
        return max(self._connection.query_progress(), 0) / 100

    def _exported(self, sql: str) -> str:
        define_macros(self._connection, sql)
        relation = self._connection.sql(sql)
        columns = zip(relation.columns, relation.types, strict=True)
        outputs = ", ".join(f"{exported(name, kind)} AS {quote_name(name)}" for name, kind in columns)
        return f"SELECT {outputs} FROM ({sql})"

    def _statement(self) -> AbstractContextManager[None]:
        """Begin a statement. A result that a failed reader left unfinished is closed, and raises if it is read on."""
        if self._result is not None:
            self._result.close()
        return self._translated()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            failure, self._failure = self._failure, None
            if failure is not None:
                raise failure from failure.__cause__
            raise _query_failed(error) from error

    def interrupt(self) -> None:
        self._connection.interrupt()

    def end_streams(self, names: Iterable[str] | None = None) -> None:
        """Stop what the last query did not read to the end."""
        for name in list(self._inputs) if names is None else self._inputs.keys() & names:
            self._inputs.pop(name).close()

    def close(self) -> None:
        self.end_streams()
        self._connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class _Input(Iterator[pa.RecordBatch]):
    """A stream that DuckDB's threads pull from. It keeps the exception that DuckDB turns into text."""

    def __init__(self, engine: DuckDBEngine, batches: Iterator[pa.RecordBatch]) -> None:
        self._engine = engine
        self._batches = batches
        self._lock = threading.Lock()

    def __next__(self) -> pa.RecordBatch:
        with self._lock:
            try:
                return next(self._batches)
            except StopIteration:
                raise
            except BaseException as error:
                self._engine._failure = error
                raise

    def close(self) -> None:
        with self._lock:
            getattr(self._batches, "close", lambda: None)()


def _query_failed(error: Exception) -> RunError:
    message = re.sub(r"\s*\n\s*", " ", re.split(r"\n+LINE \d+:", str(error))[0])[:1000]
    if UNREAD_COLUMN in message:
        hint = "This is a bug in Headrace: report it. Until it is mended, run with --no-pushdown."
        return RunError(Code.INTERNAL, message[message.index(UNREAD_COLUMN) :], hint)
    hint = "Correct the expression, or filter out the rows that it fails on. TRY_CAST gives NULL where CAST fails."
    if "Out of Memory" in message:
        hint = "Raise --memory-limit, or make room in the folder that TMPDIR names."
    return RunError(Code.QUERY_FAILED, message, hint)
