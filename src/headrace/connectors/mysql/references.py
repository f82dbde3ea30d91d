"""Keeps a write from changing other tables through their foreign keys, and finds what is attached to a table."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property

from headrace.classes import dataclass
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
"""
_OF_TABLE = """
AND ((table_schema, table_name) = ({0}, {1}) OR (referenced_table_schema, referenced_table_name) = ({0}, {1}))
"""
_TRIGGERS = """
SELECT trigger_name, action_statement FROM information_schema.triggers
WHERE event_object_schema = {} AND event_object_table = {}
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
        """A query for the values that refer to no row, as hashes, each with its number of rows."""
        hashes = ", ".join(f"SHA2(CAST(c.{quote_name(own)} AS BINARY), 256)" for own, _ in self.columns)
        filled = " AND ".join(f"c.{quote_name(own)} IS NOT NULL" for own, _ in self.columns)
        same = " AND ".join(f"p.{quote_name(other)} = c.{quote_name(own)}" for own, other in self.columns)
        parent = f"SELECT 1 FROM {qualified(*self.parent)} AS p WHERE {same}"
        rows = f"{qualified(*self.child)} AS c WHERE {filled} AND NOT EXISTS ({parent})"
        return f"SELECT CONCAT({hashes}), count(*) FROM {rows} GROUP BY 1"


class References:
    """The foreign keys from and to one table.

    A statement that could set off a cascade runs with the server's checks off, which stops cascades too. `check` then
    looks for rows that have lost what they refer to. So a row may be deleted and added again under the same key,
    and may refer to a later row of its own table.
    """

    def __init__(self, session: WritingSession, table: Table) -> None:
        self._session = session
        self._table = table
        self._orphans: dict[ForeignKey, Counter[str]] = {}

    @cached_property
    def _keys(self) -> list[ForeignKey]:
        keys = self._read_keys(_OF_TABLE.format(*map(literal, self._table)))
        return [key for key in keys if self._table in (key.child, key.parent)]

    @cached_property
    def _triggers(self) -> dict[str, str]:
        return dict(self._session.query_catalog(_TRIGGERS.format(*map(literal, self._table))))

    @cached_property
    def _triggered_keys(self) -> list[ForeignKey]:
        """The keys of the tables that a trigger names. The server's checks are off for its statements too."""
        if not (code := " ".join(self._triggers.values())):
            return []

        def is_named(table: Table) -> bool:
            is_near = table[0] == self._table[0] or table[0].lower() in code.lower()
            return is_near and re.search(rf"(?<!\w){re.escape(table[1])}(?!\w)", code, re.I) is not None

        return [key for key in self._read_keys() if is_named(key.child) or is_named(key.parent)]

    @cached_property
    def attachment(self) -> str | None:
        """What would not pass to another table that takes this one's name."""
        for key in self._keys:
            return f"a foreign key of '{key.child[1]}' refers to '{key.parent[1]}'"
        for name in self._triggers:
            return f"it has the trigger '{name}'"
        return (
            None
            if self._sees_triggers()
            else "it may have triggers, which this user needs the privilege TRIGGER to see"
        )

    @contextmanager
    def deleting(self) -> Iterator[None]:
        with self._unchecked([key for key in self._keys if key.parent == self._table]):
            yield

    @contextmanager
    def updating(self, names: Collection[str]) -> Iterator[None]:
        """Surround an UPDATE that may change these columns. Only one with an index can be referred to."""
        inward = [key for key in self._keys if key.parent == self._table] if names else []
        referred = {other for key in inward for _, other in key.columns}
        referring = {own for key in inward if key.child == self._table for own, _ in key.columns}
        if {name.lower() for name in names}.isdisjoint(name.lower() for name in referred | referring):
            yield
            return
        with self._unchecked(self._keys):
            yield

    @contextmanager
    def inserting(self) -> Iterator[None]:
        """Surround an INSERT. The server checks row by row, and would refuse one that refers to a later one."""
        outward = [key for key in self._keys if key.child == self._table]
        with self._unchecked(outward) if any(key.parent == self._table for key in outward) else nullcontext():
            yield

    def check(self) -> None:
        for key, before in self._orphans.items():
            if self._count_orphans(key) <= before:
                continue
            if self._table not in (key.child, key.parent):
                cause = f"its trigger would leave rows of '{key.child[1]}' that refer to no row of '{key.parent[1]}'."
                hint = "A sink sets off no cascade. Have the trigger change those rows itself."
                raise write_failed(self._table[1], cause, hint)
            if key.child == self._table:
                raise write_failed(self._table[1], f"a row would refer to no row of '{key.parent[1]}'.")
            raise still_referenced(self._table[1], f"rows of '{key.child[1]}' would lose the row that they refer to.")

    @contextmanager
    def _unchecked(self, keys: list[ForeignKey]) -> Iterator[None]:
        for key in (*keys, *self._triggered_keys):
            if key not in self._orphans:
                self._orphans[key] = self._count_orphans(key)
        self._session.execute("SET SESSION foreign_key_checks = 0")
        # After an error, the connection is not used again.
        yield
        self._session.execute("SET SESSION foreign_key_checks = 1")

    def _count_orphans(self, key: ForeignKey) -> Counter[str]:
        return Counter(dict(self._session.query(key.orphans)))

    def _read_keys(self, condition: str = "") -> list[ForeignKey]:
        parts: dict[tuple[Table, Table, str], list[tuple[str, str]]] = {}
        for row in self._session.query_catalog(_PARTS + condition):
            parts.setdefault((row[:2], row[2:4], row[4]), []).append(row[5:])
        return [ForeignKey(child, parent, tuple(columns)) for (child, parent, _), columns in parts.items()]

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
