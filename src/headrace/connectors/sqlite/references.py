"""Keeps a write from leaving rows of other tables without the row that they refer to.

A sink's connection does not enforce foreign keys, so none of their actions runs, and a row can be deleted and inserted
again under the rows that refer to it.
"""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import groupby

from headrace.connectors.database.failures import still_referenced
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import scratch_name
from headrace.contract import Mode
from headrace.sql.quoting import quote_name

# A key that names no columns refers to the primary key.
_KEYS = """
SELECT m.name, k.id, k."from", c.name
FROM sqlite_master m, pragma_foreign_key_list(m.name) k, pragma_table_xinfo(:table) c
WHERE m.type = 'table' AND m.name <> :table AND k."table" = :table COLLATE NOCASE
  AND coalesce(c.name = k."to" COLLATE NOCASE, c.pk = k.seq + 1)
ORDER BY m.name, k.id
"""


@contextmanager
def keeping_references(
    connection: sqlite3.Connection, table: str, mode: Mode, given: Collection[str]
) -> Iterator[None]:
    """Raise if the block takes away a key of `table` that is referred to. `given` are the columns of the new rows."""
    checks = []
    for (other, _), group in groupby(connection.execute(_KEYS, {"table": table}).fetchall(), lambda row: row[:2]):
        pairs = [row[2:] for row in group]
        keys = ", ".join(f"t.{quote_name(key)}" for _, key in pairs)
        referring = ", ".join(f"r.{quote_name(column)}" for column, _ in pairs)
        used = scratch_name()
        connection.execute(
            f"CREATE TEMPORARY TABLE {used} AS SELECT {keys} FROM {quote_name(table)} AS t "
            f"WHERE ({keys}) IN (SELECT {referring} FROM {quote_name(other)} AS r)"
        )
        # A key that the rows lack is numbered anew when they are inserted, and may then stand for another row.
        is_renumbered = mode not in (Mode.MERGE, Mode.SCD2) and not all(pick(key, given) for _, key in pairs)
        staying = "" if is_renumbered else f" EXCEPT SELECT {keys} FROM {quote_name(table)} AS t"
        checks.append((other, f"SELECT * FROM {used}{staying} LIMIT 1"))
    yield
    for other, check in checks:
        if connection.execute(check).fetchall():
            raise still_referenced(table, f"rows of '{other}' refer to a key that would be gone.")
