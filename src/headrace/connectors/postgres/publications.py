"""Writing where tables are published. The server updates and deletes there only if it can identify the rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from headrace.connectors.postgres.connection import PostgresConnection

_SCHEMA_PUBLICATIONS_SINCE = 150_000
_ALL_TABLES = "SELECT 1 FROM pg_publication WHERE puballtables"
_IN_SCHEMA = "SELECT 1 FROM pg_publication_namespace JOIN pg_namespace n ON n.oid = pnnspid WHERE nspname = %s"

# A publication may list a partition under the name of an ancestor.
_UNIDENTIFIED = """
SELECT c.oid::regclass::text FROM pg_class c
WHERE c.oid = ANY(%s::oid[]) AND relkind = 'r' AND relreplident = 'd' AND pg_has_role(relowner, 'USAGE')
  AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate)
  AND EXISTS (
    SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname::text) AS listed
    WHERE (pubupdate OR pubdelete)
      AND (listed.relid = c.oid OR listed.relid IN (SELECT relid::oid FROM pg_partition_ancestors(c.oid))))
"""


def publishes_new_tables(connection: PostgresConnection, namespace: str) -> bool:
    if connection.execute(_ALL_TABLES).fetchone():
        return True
    has_schemas = connection.info.server_version >= _SCHEMA_PUBLICATIONS_SINCE
    return has_schemas and connection.execute(_IN_SCHEMA, [namespace]).fetchone() is not None


def identify_rows(connection: PostgresConnection, tables: Sequence[int]) -> list[str]:
    """Make the whole row the replica identity of those `tables` that are published without one. Returns their names."""
    names = [name for (name,) in connection.execute(_UNIDENTIFIED, [tables])] if tables else []
    for name in names:
        connection.execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
    return names


@contextmanager
def identifying_rows(connection: PostgresConnection, tables: Sequence[int]) -> Iterator[None]:
    """As `identify_rows`, for the block alone. If it fails, the end of the transaction undoes the change."""
    names = identify_rows(connection, tables)
    yield
    for name in names:
        # A table cannot be altered while a deferred constraint has yet to check it.
        connection.execute(f"SET CONSTRAINTS ALL IMMEDIATE; ALTER TABLE {name} REPLICA IDENTITY DEFAULT")
