"""Asks the system catalog about tables, and the planner about queries. Reads no rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg import generators, pq

from headrace.connectors.database.names import Query, TableName, pick, qualified
from headrace.connectors.postgres.server import Connection
from headrace.connectors.postgres.types import Attribute, Type
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"

_FIND = f"""
SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'SELECT')
FROM {_RELATIONS} AND lower(c.relname::text COLLATE "C") = %(table)s
  AND coalesce(lower(n.nspname::text COLLATE "C") = %(namespace)s, pg_table_is_visible(c.oid))
"""

_ALL = f"""
SELECT CASE WHEN NOT pg_table_is_visible(c.oid) THEN n.nspname END, c.relname
FROM {_RELATIONS} AND n.nspname !~ '^(pg_|information_schema$)'
"""

_COLUMNS = """
SELECT a.attname, a.atttypid, a.atttypmod,
  CASE WHEN NOT c.collisdeterministic THEN 'nondeterministic'
       WHEN c.collname IN ('C', 'POSIX', 'ucs_basic') AND c.collnamespace = 'pg_catalog'::regnamespace THEN 'bytewise'
       WHEN c.collprovider = 'd' AND d.datcollate IN ('C', 'POSIX')
            AND coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c' THEN 'bytewise'
       WHEN c.oid IS NULL AND t.typcollation <> 0 THEN 'unknown'
       ELSE 'deterministic' END,
  a.attndims, a.attnotnull, a.atthasdef OR a.attidentity <> '', a.attnum
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_database d ON d.datname = current_database()
LEFT JOIN pg_collation c ON c.oid = a.attcollation
WHERE a.attrelid = %s AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attnum
"""

# A foreign table's NOT NULL is not checked, one that is NOT VALID leaves out older rows, and a child may lack it.
_MAY_BE_NULL = """
WITH RECURSIVE family(oid) AS (
  SELECT %s::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
)
SELECT DISTINCT attname FROM family JOIN pg_class c USING (oid) JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
WHERE NOT attnotnull OR relkind = 'f' OR EXISTS (
  SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey))
"""

# Follows each type down to what it is made of: a domain to its base, and an array to its element.
_TYPES = """
WITH RECURSIVE part(position, depth, oid, modifier) AS (
  SELECT position, 0, oid, modifier FROM unnest(%s::oid[], %s::integer[]) WITH ORDINALITY AS c(oid, modifier, position)
  UNION ALL
  SELECT position, depth + 1, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod)
  FROM part JOIN pg_type USING (oid) WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND typlen = -1
)
SELECT position, format_type(oid, modifier), modifier, format_type(oid, -1),
  (SELECT typoutput::text FROM pg_cast WHERE castsource = t.oid AND casttarget = 'text'::regtype AND castmethod = 'f'),
  CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid) END,
  typtype = 'c' OR oid = 'record'::regtype
FROM part JOIN pg_type t USING (oid) WHERE typtype <> 'd'
ORDER BY position, depth DESC
"""


@dataclass(frozen=True)
class Table:
    oid: int
    namespace: str
    name: str
    lockable: bool

    @property
    def sql(self) -> str:
        return qualified(self.namespace, self.name)


def find_table(connection: Connection, wanted: TableName) -> Table | None:
    """A name without a schema is looked up on the search path."""
    names = {"table": fold(wanted.table), "namespace": wanted.namespace and fold(wanted.namespace)}
    tables = [Table(*row) for row in connection.execute(_FIND, names)]
    if wanted.namespace and tables:
        namespace = wanted.namespace
        if any(table.namespace != namespace for table in tables):
            namespace = find_namespace(connection, namespace) or namespace
        tables = [table for table in tables if table.namespace == namespace]
    name = pick(wanted.table, (table.name for table in tables))
    return next((table for table in tables if table.name == name), None)


def find_namespace(connection: Connection, wanted: str) -> str | None:
    return pick(wanted, (name for (name,) in connection.execute("SELECT nspname FROM pg_namespace")))


def all_tables(connection: Connection) -> list[TableName]:
    return [TableName(*row) for row in connection.execute(_ALL)]


def table_attributes(connection: Connection, oid: int) -> list[Attribute]:
    return _with_types(connection, connection.execute(_COLUMNS, [oid]).fetchall())


def nullable_columns(connection: Connection, oid: int) -> set[str]:
    """The columns in which a read of the table may find NULL, whatever they are declared as."""
    return {name for (name,) in connection.execute(_MAY_BE_NULL, [oid])}


def parse(connection: Connection, relation: str) -> None:
    """Make a SELECT from `relation` the unnamed statement. That locks what it reads, and needs no privilege on it."""
    connection.pgconn.send_prepare(b"", f"SELECT * FROM {relation}".encode())
    _answer(connection)


def query_attributes(connection: Connection, query: Query) -> list[Attribute]:
    """The query is parsed and described, and not run. A pooler keeps the statement only inside a transaction."""
    parse(connection, query.derived_table)
    connection.pgconn.send_describe_prepared(b"")
    shape = _answer(connection)
    names = [(shape.fname(index) or b"").decode() for index in range(shape.nfields)]
    if twice := [name for name in names if names.count(name) > 1]:
        message = f"The query returns more than one column named '{twice[0]}'."
        raise RunError(Code.DUPLICATE_COLUMN, message, "Give each a name of its own with AS.")
    return _with_types(connection, [(name, shape.ftype(i), shape.fmod(i), "unknown") for i, name in enumerate(names)])


def _answer(connection: Connection) -> pq.abc.PGresult:
    with connection.explaining_locks():
        result: pq.abc.PGresult = connection.wait(generators.execute(connection.pgconn))[0]
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
    return result


def _with_types(connection: Connection, columns: Sequence[tuple[Any, ...]]) -> list[Attribute]:
    utf8 = connection.info.parameter_status("server_encoding") == "UTF8"
    parts = connection.execute(_TYPES, [[column[1] for column in columns], [column[2] for column in columns]])
    types: dict[int, tuple[Type, str, int]] = {}
    for position, declared, modifier, name, output, labels, composite in parts:
        element, _, element_modifier = types.get(position, (None, "", -1))
        kind = Type(name, element, output, None if labels is None else frozenset(labels), composite)
        types[position] = (kind, declared, max(modifier, element_modifier))
    return [
        Attribute(name, *types[position], collation, utf8, *facts)
        for position, (name, _, _, collation, *facts) in enumerate(columns, 1)
    ]
