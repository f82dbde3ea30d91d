"""All eight tables of TPC-H in one PostgreSQL database, and the comparison of a copy with them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from benchmarks.data import Data, column_definitions
from benchmarks.oracle import Wrong
from tests.support.postgres import Database

KEYS = {
    "customer": "c_custkey",
    "lineitem": "l_orderkey, l_linenumber",
    "nation": "n_nationkey",
    "orders": "o_orderkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "region": "r_regionkey",
    "supplier": "s_suppkey",
}
"""The columns of each table's primary key."""

_COLUMNS = (
    "SELECT attname, atttypid = 'numeric'::regtype FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0"
)
_KEY = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = %s::regclass AND contype = 'p'"


def add_key(table: str) -> str:
    return f"ALTER TABLE public.{table} ADD PRIMARY KEY ({KEYS[table]})"


@dataclass(frozen=True)
class Tpch:
    """The source database, and the column definitions of each table."""

    database: Database
    definitions: Mapping[str, str]

    @classmethod
    def load(cls, data: Data, scale: float) -> "Tpch":
        for table in KEYS:
            database = data.database(table, scale)
            database.execute(add_key(table))
        database.execute("VACUUM ANALYZE")
        return cls(database, {table: column_definitions(data.file(table, scale)) for table in KEYS})

    def check(self, copy: Database, *, has_keys: bool) -> int:
        """Return the copy's number of rows, or raise if it lacks a table or a key, or differs in any value."""
        for table, key in KEYS.items():
            if copy.execute("SELECT to_regclass(%s)", [table]) == [(None,)]:
                raise Wrong(f"there is no table {table}")
            if has_keys and copy.execute(_KEY, [table]) != [(f"PRIMARY KEY ({key})",)]:
                raise Wrong(f"{table} lacks its primary key")
            (rows, total), (source_rows, source_total) = self._summed(copy, table), self._sums[table]
            if rows != source_rows:
                raise Wrong(f"{table} has {rows:,} rows in place of {source_rows:,}")
            if total != source_total:
                raise Wrong(f"values of {table} differ")
        return sum(rows for rows, _ in self._sums.values())

    @cached_property
    def _sums(self) -> dict[str, tuple]:
        return {table: self._summed(self.database, table) for table in KEYS}

    def _summed(self, database: Database, table: str) -> tuple:
        """Return the number of rows, and the sum of the hashes of their text. A decimal may have more zeros."""
        columns = sorted(self.database.execute(_COLUMNS, [table]))
        row = ", ".join(f"trim_scale({name}::numeric)" if is_decimal else name for name, is_decimal in columns)
        hashed = f"""hashtextextended(concat_ws('|', {row}) COLLATE "C", 0)"""
        return database.execute(f"SELECT count(*), sum({hashed}) FROM {table}")[0]
