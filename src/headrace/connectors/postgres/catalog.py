"""Asks the system catalog about tables, and the planner about queries. Reads no rows."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import field
from typing import Any

import psycopg
from psycopg import generators, pq

from headrace.classes import dataclass
from headrace.connectors.database.names import SourceQuery, TableName, pick, qualified
from headrace.connectors.postgres.connection import PostgresConnection, Reply
from headrace.connectors.postgres.types import Attribute, BaseType
from headrace.errors import Code, RunError
from headrace.sql.quoting import fold

_RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')"

ALL_TABLES = f"""
SELECT CASE WHEN NOT pg_table_is_visible(c.oid) THEN n.nspname END, c.relname
FROM {_RELATIONS} AND n.nspname !~ '^(pg_|information_schema$)'
"""

# Follows the type of the column `a` down to what it is made of: a domain to its base, and an array to its element.
# OFFSET 0 keeps the planner from scanning all of pg_type for each column.
_TYPE = """
WITH RECURSIVE part(depth, id, modifier) AS (
  SELECT 0, a.atttypid, a.atttypmod
  UNION ALL
  SELECT depth + 1, CASE WHEN typtype = 'd' THEN typbasetype ELSE typelem END, greatest(modifier, typtypmod)
  FROM part, LATERAL (SELECT * FROM pg_type WHERE oid = part.id OFFSET 0) AS t
  WHERE typtype = 'd' OR typinput = 'array_in'::regproc AND typlen = -1
)
SELECT json_agg(json_build_array(format_type(oid, modifier), modifier, format_type(oid, -1),
  (SELECT typoutput::text FROM pg_cast WHERE castsource = t.oid AND casttarget = 'text'::regtype AND castmethod = 'f'),
  CASE WHEN typtype = 'e' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid) END,
  typtype = 'c' OR oid = 'record'::regtype) ORDER BY depth DESC)
FROM part, LATERAL (SELECT * FROM pg_type WHERE oid = part.id OFFSET 0) AS t WHERE typtype <> 'd'
"""

_TYPES = f"""
SELECT ({_TYPE}) FROM unnest(%s::oid[], %s::integer[]) WITH ORDINALITY AS a(atttypid, atttypmod, position)
ORDER BY position
"""

_COLUMNS = f"""
SELECT json_agg(json_build_array(a.attname, ({_TYPE}),
  CASE WHEN NOT l.collisdeterministic THEN 'nondeterministic'
       WHEN l.collname IN ('C', 'POSIX', 'ucs_basic') AND l.collnamespace = 'pg_catalog'::regnamespace THEN 'bytewise'
       WHEN l.collprovider = 'd' AND d.datcollate IN ('C', 'POSIX')
            AND coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c' THEN 'bytewise'
       WHEN l.oid IS NULL AND t.typcollation <> 0 THEN 'unknown'
       ELSE 'deterministic' END,
  a.attndims, a.attnotnull, a.atthasdef OR a.attidentity <> '', a.attnum, a.attgenerated <> '', a.attidentity = 'a'
) ORDER BY a.attnum)
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_database d ON d.datname = current_database()
LEFT JOIN pg_collation l ON l.oid = a.attcollation
WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
"""

# A foreign table's NOT NULL is not checked, one that is NOT VALID leaves out older rows, and a child may lack it.
_MAY_BE_NULL = """
WITH RECURSIVE family(oid) AS (
  SELECT c.oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid
)
SELECT DISTINCT unnest(ARRAY(
  SELECT attname::text FROM pg_class m JOIN pg_attribute ON attrelid = m.oid AND attnum > 0
  WHERE m.oid = family.oid AND (NOT attnotnull OR relkind = 'f' OR EXISTS (
    SELECT FROM pg_constraint WHERE conrelid = m.oid AND contype = 'n' AND NOT convalidated AND attnum = ANY (conkey)))
)) FROM family
"""

# A key does not cover the rows of a child, unless that is a partition.
_KEY = """
SELECT attname::text FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY AS part(number, place)
JOIN pg_attribute ON attrelid = conrelid AND attnum = number
WHERE conrelid = c.oid AND contype = 'p'
  AND (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
ORDER BY place
"""

_TABLES = f"""
SELECT c.oid, n.nspname, c.relname, c.relkind IN ('r', 'p'), has_table_privilege(c.oid, 'SELECT'),
  c.relkind = 'r' AND NOT row_security_active(c.oid)
    AND NOT EXISTS (SELECT FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)),
  row_security_active(c.oid), ARRAY({_MAY_BE_NULL}), ARRAY({_KEY}), ({_COLUMNS})
FROM {_RELATIONS}
"""

_FOLDED = 'lower(c.relname::text COLLATE "C")'
_IN_NAMESPACE = 'coalesce(lower(n.nspname::text COLLATE "C") = %(namespace)s, pg_table_is_visible(c.oid))'
NAMED = f"{_FOLDED} = %(table)s AND {_IN_NAMESPACE}"


@dataclass(frozen=True)
class CatalogTable:
    """What the catalog says of a table, view or foreign table."""

    oid: int
    namespace: str
    name: str
    is_table: bool
    """Whether it is an ordinary or a partitioned table."""
    is_readable: bool
    """Whether this role may read every column."""
    stands_alone: bool
    """Whether its rows depend on no other table, as a parent, a child or through a policy."""
    has_row_security: bool
    nullable: list[str]
    """The columns in which a read may find NULL, whatever they are declared as."""
    key: list[str]
    """The columns of its primary key."""
    attributes: list[Attribute] = field(kw_only=True)

    @property
    def sql(self) -> str:
        return qualified(self.namespace, self.name)


def ask_tables(connection: PostgresConnection, wanted: TableName) -> Iterator[CatalogTable]:
    """Defer a query for the tables with a name, in any case. One without a schema is looked up on the search path."""
    return _tables(connection, connection.ask(f"{_TABLES} AND {NAMED}", folded(wanted)))


def find_tables(connection: PostgresConnection, wanted: Collection[TableName]) -> dict[TableName, CatalogTable]:
    """Return the tables that exist, with one query for each schema."""
    asked = {}
    for namespace in {name.namespace for name in wanted}:
        names = [fold(name.table) for name in wanted if name.namespace == namespace]
        parameters = {"tables": names, "namespace": namespace and fold(namespace)}
        sql = f"{_TABLES} AND {_FOLDED} = ANY (%(tables)s) AND {_IN_NAMESPACE}"
        asked[namespace] = _tables(connection, connection.ask(sql, parameters))
    candidates: dict[TableName, list[CatalogTable]] = {}
    for namespace, tables in asked.items():
        for table in tables:
            candidates.setdefault(TableName(namespace, fold(table.name)), []).append(table)
    alike = {name: candidates.get(TableName(name.namespace, fold(name.table)), ()) for name in wanted}
    return {name: found for name in wanted if (found := choose_table(connection, name, alike[name]))}


def ask_table(connection: PostgresConnection, sql: str) -> Iterator[CatalogTable]:
    """Defer a query for the one table that `sql` names. The query fails if there is none."""
    return _tables(connection, connection.ask(f"{_TABLES} AND c.oid = %s::regclass", [sql]))


def folded(name: TableName) -> dict[str, str | None]:
    """Return the parameters of `NAMED`."""
    return {"table": fold(name.table), "namespace": fold(name.namespace) if name.namespace else None}


def choose_table(
    connection: PostgresConnection, wanted: TableName, candidates: Iterable[CatalogTable]
) -> CatalogTable | None:
    """Return the one that `wanted` means, among those from `ask_tables`."""
    tables = list(candidates)
    if wanted.namespace and any(table.namespace != wanted.namespace for table in tables):
        namespace = pick(wanted.namespace, (name for (name,) in connection.execute("SELECT nspname FROM pg_namespace")))
        tables = [table for table in tables if table.namespace == namespace]
    name = pick(wanted.table, (table.name for table in tables))
    return next((table for table in tables if table.name == name), None)


def parse(connection: PostgresConnection, relation: str) -> None:
    """Make a SELECT from `relation` the unnamed statement. That locks what it reads, and needs no privilege on it."""
    connection.flush()
    connection.pgconn.send_prepare(b"", f"SELECT * FROM {relation}".encode())
    _answer(connection)


def query_attributes(connection: PostgresConnection, query: SourceQuery) -> list[Attribute]:
    """Describe a query's columns without running it. A pooler keeps the statement only inside a transaction."""
    parse(connection, query.derived_table)
    connection.pgconn.send_describe_prepared(b"")
    shape = _answer(connection)
    names = [(shape.fname(index) or b"").decode() for index in range(shape.nfields)]
    if twice := [name for name in names if names.count(name) > 1]:
        message = f"The query returns more than one column named '{twice[0]}'."
        raise RunError(Code.DUPLICATE_COLUMN, message, "Give each a name of its own with AS.")
    positions = range(shape.nfields)
    types = connection.execute(_TYPES, [[*map(shape.ftype, positions)], [*map(shape.fmod, positions)]])
    return [_attribute(connection, name, parts, "unknown") for name, (parts,) in zip(names, types, strict=True)]


def _answer(connection: PostgresConnection) -> pq.abc.PGresult:
    with connection.explaining_locks():
        result: pq.abc.PGresult = connection.wait(generators.execute(connection.pgconn))[0]
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
    return result


def _tables(connection: PostgresConnection, reply: Reply) -> Iterator[CatalogTable]:
    for row in reply:
        yield CatalogTable(*row[:-1], attributes=[_attribute(connection, *column) for column in row[-1] or ()])


def _attribute(connection: PostgresConnection, name: str, parts: list[Any], *facts: Any) -> Attribute:
    """Make a column from a result of `_TYPE`, in which an element comes before its array."""
    kind = None
    for _, _, type_name, output, labels, composite in parts:
        kind = BaseType(type_name, kind, output, None if labels is None else frozenset(labels), composite)
    assert kind is not None
    declared, modifier = parts[-1][0], max(part[1] for part in parts)
    utf8 = connection.info.parameter_status("server_encoding") == "UTF8"
    return Attribute(name, kind, declared, modifier, utf8, *facts)
