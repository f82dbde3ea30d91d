"""The same tables in plain DuckDB and in Spark, and one query's rows from each."""

import math
from datetime import UTC, datetime

import duckdb
import pyarrow as pa

from headrace.spark.sql import SETTINGS, carrier, translate
from headrace.sql.quoting import quote_name

NOW = datetime(2026, 2, 3, 4, 5, 6, tzinfo=UTC)


class Engines:
    def __init__(self, spark=None) -> None:
        self.spark, self.duck, self.tables = spark, duckdb.connect(), {}
        self.duck.execute("SET TimeZone = 'UTC'; SET threads = 1")
        for key, setting in SETTINGS.items() if spark else ():
            spark.conf.set(key, setting)

    def add(self, name: str, sql: str) -> None:
        self.duck.execute(f"CREATE OR REPLACE TABLE {quote_name(name)} AS {sql}")
        relation = self.duck.sql(f"FROM {quote_name(name)}")
        self.tables[name] = (f"translated_{name}", list(zip(relation.columns, map(str, relation.types), strict=True)))
        if self.spark:
            schema = ", ".join(f"c{i} {carrier(str(kind))[1]}" for i, kind in enumerate(relation.types))
            rows = self.expected(f"FROM {quote_name(name)}")
            self.spark.createDataFrame(rows, schema).coalesce(1).createOrReplaceTempView(f"translated_{name}")

    def types_of(self, sql: str) -> list[str] | None:
        try:
            return [str(kind) for kind in self.duck.sql(sql).types]
        except duckdb.Error:
            return None

    def value_of(self, sql: str) -> str | None:
        try:
            return self.duck.execute(f"SELECT CAST({sql} AS VARCHAR)").fetchall()[0][0]
        except duckdb.Error:
            return None

    def translate(self, sql: str) -> str:
        return translate(sql, self.tables, self.types_of, NOW, value_of=self.value_of)

    def expected(self, sql: str) -> pa.Table:
        relation = self.duck.sql(sql)
        casts = (f"CAST(#{i + 1} AS {carrier(str(kind))[0]}) AS c{i}" for i, kind in enumerate(relation.types))
        return relation.project(", ".join(casts)).to_arrow_table()

    def actual(self, sql: str) -> pa.Table:
        return self.spark.sql(self.translate(sql)).toArrow()

    def differences(self, sql: str, *, ordered: bool = False, digits: int = 17) -> list[tuple]:
        """For each column that differs: its number, and the first values from DuckDB and from Spark."""
        tables = self.expected(sql), self.actual(sql)
        assert tables[0].schema.names == tables[1].schema.names
        assert [str(kind).replace("Etc/", "") for kind in tables[0].schema.types] == list(
            map(str, tables[1].schema.types)
        )
        expected, actual = (list(zip(*(_texts(column, digits) for column in table), strict=True)) for table in tables)
        if len(expected) != len(actual):
            return [("rows", len(expected), len(actual))]
        found = {}
        for ours, theirs in zip(*(rows if ordered else sorted(rows) for rows in (expected, actual)), strict=True):
            for number, pair in enumerate(zip(ours, theirs, strict=True)):
                if pair[0] != pair[1]:
                    found.setdefault(number, (number, ours[0], *pair))
        return list(found.values())


def _texts(column: pa.ChunkedArray, digits: int) -> list[str]:
    """Dates as numbers, since Python has no infinite ones. With fewer digits, -0.0 counts as 0.0 too."""
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.int32() if pa.types.is_date(column.type) else pa.int64())
    return [
        f"{item + 0.0:.{digits}g}" if digits < 17 and isinstance(item, float) and math.isfinite(item) else repr(item)
        for item in column.to_pylist()
    ]
