"""Keeps a write from changing other tables through their foreign keys, and finds what is attached to a table."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from headrace.connectors.database.failures import still_referenced, write_failed
from headrace.connectors.database.names import qualified
from headrace.connectors.mysql.session import WritingSession, literal
from headrace.sql.quoting import quote_name

# Naming the databases spares MariaDB from opening each of its own tables.
REFERENCES = """
SELECT DISTINCT table_schema, table_name, referenced_table_schema, referenced_table_name
FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
"""
_PARTS = """
SELECT table_schema, table_name, referenced_table_schema, referenced_table_name, constraint_name, column_name,
  referenced_column_name
FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL
AND table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')
AND ((table_schema, table_name) = ({0}, {1}) OR (referenced_table_schema, referenced_table_name) = ({0}, {1}))
"""
_TRIGGERS = """
SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {}
"""
_NAME = r'\*|"(?:[^"]|"")+"|`(?:[^`]|``)+`'
_TRIGGER_GRANT = re.compile(rf"GRANT (?:ALL PRIVILEGES|.*\bTRIGGER\b.*?) ON ({_NAME})\.({_NAME}) TO ")

Table = tuple[str, str]


@dataclass(frozen=True)
class ForeignKey:
    """The columns of `child` that refer to those of `parent`, in pairs."""

    child: Table
    parent: Table
    columns: tuple[tuple[str, str], ...]

    @property
    def orphans(self) -> str:
        """A query for the number of rows that refer to none."""
        filled = " AND ".join(f"c.{quote_name(own)} IS NOT NULL" for own, _ in self.columns)
        same = " AND ".join(f"p.{quote_name(other)} = c.{quote_name(own)}" for own, other in self.columns)
        parent = f"SELECT 1 FROM {qualified(*self.parent)} AS p WHERE {same}"
        return f"SELECT count(*) FROM {qualified(*self.child)} AS c WHERE {filled} AND NOT EXISTS ({parent})"


class References:
    """The foreign keys from and to one table.

    A statement that could set off a cascade runs with the server's checks off, which stops cascades too. `check` then
    looks for rows that have lost what they refer to. So a row may be deleted and added again under the same key.
    """

    def __init__(self, session: WritingSession, table: Table) -> None:
        self._session = session
        self._table = table
        self._orphans: dict[ForeignKey, int] = {}

    @cached_property
    def _keys(self) -> list[ForeignKey]:
        parts: dict[tuple[Table, Table, str], list[tuple[str, str]]] = {}
        for row in self._session.query(_PARTS.format(*map(literal, self._table))):
            parts.setdefault((row[:2], row[2:4], row[4]), []).append(row[5:])
        keys = (ForeignKey(child, parent, tuple(columns)) for (child, parent, _), columns in parts.items())
        return [key for key in keys if self._table in (key.child, key.parent)]

    @cached_property
    def attachment(self) -> str | None:
        """What would not pass to another table that takes this one's name."""
        for key in self._keys:
            return f"a foreign key of '{key.child[1]}' refers to '{key.parent[1]}'"
        for (name,) in self._session.query(_TRIGGERS.format(*map(literal, self._table))):
            return f"it has the trigger '{name}'"
        return None if self._sees_triggers() else "without the privilege TRIGGER this user cannot see its triggers"

    @contextmanager
    def deleting(self) -> Iterator[None]:
        with self._unchecked([key for key in self._keys if key.parent == self._table]):
            yield

    @contextmanager
    def updating(self, names: Collection[str]) -> Iterator[None]:
        """Surround an UPDATE that may change these columns. Only one with an index can be referred to."""
        referred = (
            {other for key in self._keys if key.parent == self._table for _, other in key.columns} if names else ()
        )
        if {name.lower() for name in names}.isdisjoint(name.lower() for name in referred):
            yield
            return
        with self._unchecked(self._keys):
            yield

    def check(self) -> None:
        for key, before in self._orphans.items():
            if self._session.query(key.orphans)[0][0] <= before:
                continue
            if key.parent != self._table:
                raise write_failed(self._table[1], f"a row would refer to no row of '{key.parent[1]}'.")
            raise still_referenced(self._table[1], f"rows of '{key.child[1]}' would lose the row that they refer to.")

    @contextmanager
    def _unchecked(self, keys: list[ForeignKey]) -> Iterator[None]:
        for key in keys:
            if key not in self._orphans:
                self._orphans[key] = self._session.query(key.orphans)[0][0]
        self._session.execute("SET SESSION foreign_key_checks = 0")
        # After an error, the connection is not used again.
        yield
        self._session.execute("SET SESSION foreign_key_checks = 1")

    def _sees_triggers(self) -> bool:
        """Return whether the user has TRIGGER on the table. The database of a grant is a pattern of LIKE."""
        for (grant,) in self._session.query("SHOW GRANTS"):
            if found := _TRIGGER_GRANT.match(grant):
                database, table = (
                    "%" if name == "*" else name[1:-1].replace(name[0] * 2, name[0]) for name in found.groups()
                )
                matches = self._session.query(f"SELECT {literal(self._table[0])} LIKE {literal(database)}")[0][0]
                if matches and table in ("%", self._table[1]):
                    return True
        return False
