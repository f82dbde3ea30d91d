"""Compares the rows that a pipeline gives with those that a table has, by key."""

from collections.abc import Collection
from datetime import datetime
from typing import ClassVar

import pyarrow as pa

from headrace.engines.duckdb.database import release_unused
from headrace.engines.duckdb.engine import DuckDBEngine
from headrace.run.mirrors.stored_rows import UNFIT
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.stream import ROW, Rows
from headrace.sql.quoting import quote_name


class Difference:
    """What turns the `old` rows into the `new` ones. Both are read to disk now, and the engine sees only their hashes.

    Of the rows of one key that only one side has, as many as can be paired count as updated. With no key, none do.
    """

    _never_compared: ClassVar[Collection[str]] = ()

    def __init__(
        self,
        new: Rows,
        old: Rows,
        keys: tuple[str, ...],
        engine: DuckDBEngine,
        now: datetime,
        mark: str | None = None,
        ignored: Collection[str] = (),
    ) -> None:
        """`old` has the columns of `new`, and UNFIT. Its rows with a value in the column `mark` count as deleted.

        The values of the `ignored` columns make no difference.
        """
        self._engine = engine
        self.new = NumberedRows(new.spilled(), engine, now)
        self.old = NumberedRows(old.spilled(), engine, now)
        release_unused()
        compared = [field for field in new.schema if field.name not in (mark, *ignored, *self._never_compared)]
        whole = _hashed([part for field in compared for part in _exactly(field)])
        key = _hashed(list(map(quote_name, keys))) if keys else whole
        is_live = f"{quote_name(mark)} IS NULL" if mark else "true"
        self._new = self._stored(self.new, f"{key} AS key, {whole} AS hash")
        outputs = f"{key} AS key, CASE WHEN {UNFIT} THEN md5('') ELSE {whole} END AS hash, {is_live} AS live, {UNFIT}"
        self._old = self._stored(self.old, outputs)
        release_unused()
        both = (
            f"SELECT key, hash, 1 AS sign FROM {self._new} UNION ALL SELECT key, hash, -1 FROM {self._old} WHERE live"
        )
        self._rows = engine.store(
            f"SELECT key, hash, sum(sign)::BIGINT AS surplus FROM ({both}) GROUP BY ALL HAVING surplus <> 0"
        )
        self._keys = engine.store(
            "SELECT key, sum(greatest(surplus, 0))::BIGINT AS more, sum(greatest(-surplus, 0))::BIGINT AS fewer "
            f"FROM {self._rows} GROUP BY key"
        )
        if mark:
            # After a change of the key, a marked row may have the key of a row that is unchanged.
            returned = f"FROM {self._old} SEMI JOIN {self._new} USING (key) ANTI JOIN {self._keys} USING (key)"
            engine.execute(f"INSERT INTO {self._keys} SELECT DISTINCT key, 0, 0 {returned} WHERE NOT live")
        paired = "least(more, fewer)" if keys else "0"
        totals = f"SELECT sum(more), sum(fewer), sum({paired}), count(*) FROM {self._keys}"
        [(more, fewer, updated, self.keys_to_write)] = engine.execute(totals)
        self.updated: int = updated or 0
        self.inserted: int = (more or 0) - self.updated
        self.deleted: int = (fewer or 0) - self.updated
        [(self.rows_before, self.has_unfit)] = engine.execute(
            f"SELECT count(*), coalesce(bool_or({UNFIT}), false) FROM {self._old} WHERE live"
        )

    def changed(self) -> Rows:
        """Return all new rows of each key that differs."""
        return self._chosen(self.new, f"FROM {self._new} SEMI JOIN {self._keys} USING (key)")

    def all_new(self) -> Rows:
        return self.new.rows()

    def displaced(self, *, with_gone: bool = True) -> Rows:
        """Return an old row of each key that differs and whose rows cannot be updated one for one.

        Without `with_gone`, a key that has one old row and no new one is left out.
        """
        old = f"SELECT key, count(*) AS n, min({ROW}) AS {ROW} FROM {self._old} SEMI JOIN {self._keys} USING (key)"
        new = f"SELECT key, count(*) AS n FROM {self._new} SEMI JOIN {self._keys} USING (key)"
        pairs = f"FROM ({old} GROUP BY key) AS old LEFT JOIN ({new} GROUP BY key) AS new USING (key)"
        return self._chosen(self.old, f"{pairs} WHERE old.n > 1 OR coalesce(new.n, {0 if with_gone else 1}) <> 1")

    def gone(self) -> Rows:
        """Return the old rows that are not marked, and whose key has no new row."""
        return self._chosen(self.old, f"FROM {self._old} ANTI JOIN {self._new} USING (key) WHERE live")

    def still_marked(self, *, only_displaced: bool = False) -> Rows:
        """Return the marked old rows whose key has no new row: all, or those that share it with a row that is gone."""
        rows = f"{self._old} SEMI JOIN {self._keys} USING (key)" if only_displaced else self._old
        return self._chosen(self.old, f"FROM {rows} ANTI JOIN {self._new} USING (key) WHERE NOT live")

    def only_new(self, limit: int) -> Rows:
        """Return some of the new rows that the old ones lack, in the order of their keys' hashes."""
        return self._sample(self.new, self._new, "surplus > 0", limit)

    def only_old(self, limit: int) -> Rows:
        """Return some of the old rows that the new ones lack, in the same order."""
        return self._sample(self.old, f"(FROM {self._old} WHERE live)", "surplus < 0", limit)

    def repeated_key(self) -> Rows:
        """Return one new row whose key another has too, if there is any."""
        return self._chosen(
            self.new, f"SELECT min({ROW}) AS {ROW} FROM {self._new} GROUP BY key HAVING count(*) > 1 LIMIT 1"
        )

    def close(self) -> None:
        """Free the engine's memory. The rows that were returned can still be read."""
        self._engine.execute("; ".join(f"DROP TABLE {name}" for name in (self._new, self._old, self._rows, self._keys)))
        release_unused()

    def _stored(self, side: NumberedRows, outputs: str) -> str:
        """Store the hashes of one side. As UUIDs they take 16 bytes each."""
        packed = "CAST(key AS UUID) AS key, CAST(hash AS UUID) AS hash"
        return self._engine.store(f"SELECT * REPLACE ({packed}) FROM {side.select(outputs)}")

    def _sample(self, side: NumberedRows, hashes: str, test: str, limit: int) -> Rows:
        rows = f"FROM {hashes} SEMI JOIN (FROM {self._rows} WHERE {test}) USING (key, hash)"
        return self._chosen(side, f"{rows} ORDER BY key LIMIT {limit}")

    def _chosen(self, side: NumberedRows, sql: str) -> Rows:
        return side.rows(RowFilter(only=side.numbers(sql)))


def _hashed(values: list[str]) -> str:
    """Return SQL for 128 bits that differ whenever the values do, by DuckDB's equality. `hash()` is too weak."""
    # Without a text among them, a few short values would give a number.
    parts = ", ".join(f"{value}, 'ASC NULLS LAST'" for value in [*values, "''"])
    return f"md5(create_sort_key({parts}))"


def _exactly(field: pa.Field) -> list[str]:
    """Return SQL for a column's values. It tells apart those that are equal: 0.0 and -0.0, a day and 24 hours."""
    name = quote_name(field.name)
    if pa.types.is_floating(field.type):
        return [name, f"{name} = 0 AND signbit({name})"]
    return [name, f"CAST({name} AS VARCHAR)"] if _has_equal_spellings(field.type) else [name]


def _has_equal_spellings(kind: pa.DataType) -> bool:
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return bool(pa.types.is_floating(kind) or pa.types.is_interval(kind)) or any(map(_has_equal_spellings, inner))
