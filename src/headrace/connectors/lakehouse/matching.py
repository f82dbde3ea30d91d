"""Joins staged rows with the rows of a table by key, in a DuckDB database that spills to disk."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection, OutOfMemoryException

from headrace.connectors.datafiles.types import conform
from headrace.connectors.lakehouse.fitting import is_ordered
from headrace.engines.duckdb.database import connect
from headrace.filters import FALSE, Compare, Filter, In, IsNull, all_of, any_of
from headrace.sql.quoting import quote_text

ROWS_A_FILE = 1 << 40
"""The address of a row of the table is its file's number times this, plus its position."""

_DEFAULT_MEMORY = 10**9
_THREAD_MEMORY = 96 << 20
"""What each of DuckDB's threads needs to join and sort through the disk."""
_LONGEST_LIST = 100_000
_LOG = logging.getLogger("headrace")

_Stream = Callable[[], Iterable[pa.RecordBatch]]


@contextmanager
def matching(schema: pa.Schema, keys: Sequence[str], memory_limit: int | None) -> Iterator["Matches"]:
    """Start a database for rows of `schema`, which has `keys` among its columns."""
    # The other half is for the files that are read and written meanwhile.
    memory = max(memory_limit // 2, _THREAD_MEMORY) if memory_limit else _DEFAULT_MEMORY
    with TemporaryDirectory(prefix="headrace-") as folder, connect() as connection:
        connection.execute(
            f"SET temp_directory = {quote_text(str(Path(folder, 'spill')))}; SET memory_limit = '{memory}B';"
            f"SET threads = least(current_setting('threads'), {memory // _THREAD_MEMORY});"
            # DuckDB takes a stream for small, so it would hash the table. It would also hand filters to Arrow.
            "SET disabled_optimizers = 'join_order,build_side_probe_side,join_filter_pushdown,statistics_propagation'"
        )
        yield Matches(connection, schema, keys, memory)


class Matches:
    """The staged rows and their matches, as DuckDB tables. Columns go by position: `c0`, `c1` and so on."""

    def __init__(self, connection: DuckDBPyConnection, schema: pa.Schema, keys: Sequence[str], memory: int) -> None:
        self._memory = memory
        self._connection = connection
        self._schema = schema
        self._keys = {f"c{schema.names.index(name)}": schema.field(name) for name in keys}
        self._sought = "staged"
        """The table or view of the rows whose keys are looked for."""

    def load(self, staged: _Stream) -> None:
        """Take in the staged rows, numbered from 0."""
        columns = {f"c{place}": field for place, field in enumerate(self._schema)}
        self._run("CREATE TABLE staged AS FROM given", lambda: numbered(staged(), 0), columns)

    def load_deleted(self, keys: _Stream) -> None:
        """Take in keys whose rows go. They match with no staged row: those that have such a key are all new."""
        self._run("CREATE TABLE deleted AS FROM given", lambda: numbered(keys(), 0), self._keys)
        self._connection.execute(
            f"CREATE VIEW sought AS FROM staged ANTI JOIN deleted ON {self._same('staged', 'deleted')} "
            f"UNION ALL BY NAME SELECT DISTINCT {', '.join(self._keys)} FROM deleted"
        )
        self._sought = "sought"

    def key_filter(self, names: Collection[str]) -> Filter:
        """Return a filter on these keys that every row with a match passes. It only serves to skip files."""
        keys = self._keys.items()
        return all_of(
            self._values_filter(c, field) for c, field in keys if field.name in names and is_ordered(field.type)
        )

    def join(self, keys: _Stream, *, with_rows: bool) -> dict[int, int]:
        """Join the table's `numbered` keys. Returns how many rows match, by the number of each file with some.

        With `with_rows`, a key is staged only once, and `between` gives the staged rows too.
        """
        same = self._same("given", "staged")
        joined = f", staged.* FROM given JOIN {self._sought} AS staged ON {same}"
        if not with_rows:
            joined = f" FROM given JOIN (SELECT DISTINCT {', '.join(self._keys)} FROM staged) AS staged ON {same}"
        self._run(f"CREATE TABLE matches AS SELECT given.n AS address{joined} ORDER BY address", keys, self._keys)
        if self._sought != "staged":
            # Of several rows that have one key, a staged row takes the place of the first. The others go.
            firsts = "SELECT min(address) FROM matches WHERE n IS NOT NULL GROUP BY n"
            self._connection.execute(f"UPDATE matches SET n = NULL WHERE address NOT IN ({firsts})")
        counts = self._connection.execute(f"SELECT address // {ROWS_A_FILE}, count(*) FROM matches GROUP BY 1")
        return dict(counts.fetchall())

    def between(self, start: int, end: int) -> pa.Table:
        """The matches in a range of addresses: `address`, and with rows, the staged row and its number, `n`.

        `n` is NULL where the row is deleted.
        """
        with self._connection.cursor() as cursor:
            return cursor.sql(f"FROM matches WHERE address >= {start} AND address < {end}").to_arrow_table()

    def staged_rows(self, found: pa.Table) -> pa.RecordBatch:
        """Return the staged rows in a result of `between`."""
        columns = [conform(found[f"c{place}"].combine_chunks(), f, "the rows") for place, f in enumerate(self._schema)]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def differ(self, one: pa.Array, other: pa.Array) -> pa.Array:
        """Compare two arrays as IS DISTINCT FROM does."""
        if pa.types.is_nested(one.type):
            with self._connection.cursor() as cursor:
                pairs = cursor.from_arrow(pa.table({"a": one, "b": other}))
                return pairs.select("a IS DISTINCT FROM b").to_arrow_table().column(0).combine_chunks()
        unequal = pc.not_equal(one, other)
        if pa.types.is_floating(one.type):
            unequal = pc.and_not(unequal, pc.and_(pc.is_nan(one), pc.is_nan(other)))
        return pc.coalesce(unequal, pc.xor(one.is_null(), other.is_null()))

    def _same(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}.{name} IS NOT DISTINCT FROM {other}.{name}" for name in self._keys)

    def _values_filter(self, name: str, field: pa.Field) -> Filter:
        def fetch(sql: str) -> pa.Array:
            return self._connection.sql(sql).to_arrow_table().column(0).combine_chunks().cast(field.type)

        rows = self._sought
        values = fetch(f"SELECT DISTINCT {name} FROM {rows} WHERE {name} IS NOT NULL LIMIT {_LONGEST_LIST + 1}")
        if len(values) <= _LONGEST_LIST:
            within: Filter = In(field.name, values) if len(values) else FALSE
        else:
            low, high = fetch(f"SELECT unnest([min({name}), max({name})]) FROM {rows}")
            within = all_of([Compare(field.name, ">=", low), Compare(field.name, "<=", high)])
        has_null = fetch(f"SELECT {name} FROM {rows} WHERE {name} IS NULL LIMIT 1").null_count
        return any_of([within, IsNull(field.name)]) if has_null else within

    def _run(self, sql: str, batches: _Stream, columns: dict[str, pa.Field]) -> None:
        """Run `sql` over the stream `given`. DuckDB would keep only the text of an error in it."""
        schema = pa.schema([*(field.with_name(name) for name, field in columns.items()), ("n", pa.int64())])
        errors: list[Exception] = []

        def renamed() -> Iterator[pa.RecordBatch]:
            try:
                yield from (batch.rename_columns(schema.names) for batch in batches())
            except Exception as error:
                errors.append(error)

        while True:
            self._connection.register("given", pa.RecordBatchReader.from_batches(schema, renamed()))
            try:
                self._connection.execute(sql)
                break
            except OutOfMemoryException:
                # DuckDB holds thousands of rows at a time, however wide they are.
                if errors or self._memory >= _DEFAULT_MEMORY:
                    raise
            self._memory *= 2
            _LOG.warning("these rows are too wide to merge within --memory-limit: taking %d MB", self._memory // 10**6)
            self._connection.execute(f"SET memory_limit = '{self._memory}B'")
        self._connection.unregister("given")
        if errors:
            raise errors[0]


def numbered(batches: Iterable[pa.RecordBatch], start: int) -> Iterator[pa.RecordBatch]:
    """Add a last column that counts from `start`."""
    for batch in batches:
        yield batch.append_column("n", pa.arange(start, start + batch.num_rows))
        start += batch.num_rows
