"""What a sink has to mind in a database with publications."""

from collections.abc import Sequence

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


def identify(connection: PostgresConnection, tables: Sequence[int]) -> list[str]:
    """Give published tables the replica identity that UPDATE and DELETE need. Returns those that had none."""
    names = [name for (name,) in connection.execute(_UNIDENTIFIED, [tables])]
    for name in names:
        connection.execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
    return names
