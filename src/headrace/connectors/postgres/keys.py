"""Gives a table its primary key, and takes it away.

Text in a key gets the collation "C". Filters order text by its bytes, and only then does the key's index serve them.
"""

from collections.abc import Sequence

from headrace.connectors.postgres.connection import PostgresConnection
from headrace.connectors.postgres.dependents import set_aside, views_on
from headrace.connectors.postgres.types import TEXTS, PostgresColumn
from headrace.sql.quoting import quote_name, quote_names

_KEY = """
SELECT conname, ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY AS part(number, place)
                      JOIN pg_attribute ON (attrelid, attnum) = (conrelid, number) ORDER BY place),
  CASE WHEN NOT pg_has_role(relowner, 'USAGE') THEN 'this role does not own the table'
       WHEN indisreplident THEN 'it is the replica identity'
       ELSE (SELECT min(pg_describe_object(classid, objid, objsubid)) || ' depends on it' FROM pg_depend
             WHERE deptype = 'n' AND (refclassid, refobjid) IN ((k.tableoid, k.oid), (c.tableoid, conindid))) END
FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid JOIN pg_index ON indexrelid = conindid
WHERE conrelid = %s::regclass AND contype = 'p'
"""
UNIQUE_KEYS = """
SELECT ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1]))
FROM pg_index WHERE indrelid = %s::regclass AND indisunique AND indimmediate AND indexprs IS NULL AND indpred IS NULL
"""
_COLLATED = """
SELECT attname::text FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
WHERE attrelid = %s::regclass AND attcollation = %s::regcollation AND typtype = 'b'
"""
_BYTEWISE, _DEFAULT = 'pg_catalog."C"', 'pg_catalog."default"'


class PrimaryKey:
    """The primary key that a table has now."""

    def __init__(self, connection: PostgresConnection, table: str) -> None:
        self._connection = connection
        self._table = table
        name, columns, user = connection.execute(_KEY, [table]).fetchone() or ("", [], None)
        self._name: str = name
        self.columns: list[str] = columns
        self.user: str | None = user
        """Why it has to stay, if it does."""

    def drop(self, existing: Sequence[PostgresColumn]) -> None:
        columns = [column for column in existing if column.name in self.columns]
        self._connection.defer(f"ALTER TABLE {self._table} DROP CONSTRAINT {quote_name(self._name)}")
        for column in columns:
            if not column.has_default:
                self._connection.defer(f"ALTER TABLE {self._table} ALTER COLUMN {column.sql()} DROP NOT NULL")
        _collate(self._connection, self._table, columns, _BYTEWISE, _DEFAULT)


def add_primary_key(connection: PostgresConnection, table: str, columns: Sequence[PostgresColumn]) -> None:
    _collate(connection, table, columns, _DEFAULT, _BYTEWISE)
    # It may take long, so it is not sent with COMMIT, whose outcome a cancellation would leave in doubt.
    connection.execute(f"ALTER TABLE {table} ADD PRIMARY KEY ({quote_names(column.name for column in columns)})")


def _collate(connection: PostgresConnection, table: str, columns: Sequence[PostgresColumn], old: str, new: str) -> None:
    """Change the collation of text columns, which rewrites no row. Under a view that cannot be made again it stays."""
    if not (texts := [column for column in columns if column.attribute.type.name in TEXTS]):
        return
    oid = connection.ask("SELECT %s::regclass::oid", [table])
    names = {name for (name,) in connection.execute(_COLLATED, [table, old])} & {column.name for column in texts}
    views = views_on(connection, [number for (number,) in oid], names)
    if names and all(views.values()):
        changes = [f"ALTER COLUMN {c.sql()} TYPE {c.declared} COLLATE {new}" for c in texts if c.name in names]
        with set_aside(connection, views):
            connection.execute(f"ALTER TABLE {table} {', '.join(changes)}")
