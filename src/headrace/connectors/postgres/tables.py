"""Lists the tables and views of a database, and finds where tables are."""

from collections.abc import Sequence

from headrace.connectors.database.tables import FoundTable
from headrace.connectors.postgres.connection import PostgresConnection
from headrace.sql.quoting import fold

# A parent shows the rows of its children, so a child is left out, like a partition, unless it has more to show:
# columns that it does not take from its one parent.
# A table that was never analyzed has no reltuples, and only the counter of its live rows.
_TABLES = """
WITH RECURSIVE own AS (
  SELECT c.oid, nspname, relname, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)'
    AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
), part AS (
  SELECT inhrelid FROM pg_inherits i JOIN own ON oid = inhparent
  WHERE NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = i.inhrelid AND inhparent <> i.inhparent)
    AND NOT EXISTS (SELECT FROM pg_attribute
                    WHERE attrelid = inhrelid AND attnum > 0 AND NOT attisdropped AND attinhcount = 0)
), family(nspname, relname, relkind, member) AS (
  SELECT nspname, relname, relkind, oid FROM own WHERE NOT EXISTS (SELECT FROM part WHERE inhrelid = oid)
  UNION
  SELECT nspname, relname, relkind, inhrelid FROM family JOIN pg_inherits ON inhparent = member
)
SELECT nspname, f.relname, f.relkind NOT IN ('r', 'p'),
  sum(CASE WHEN m.relkind = 'p' THEN 0 WHEN reltuples > 0 THEN reltuples::bigint
           WHEN m.relkind IN ('r', 'm') THEN pg_stat_get_live_tuples(member) END)::bigint
FROM family f JOIN pg_class m ON m.oid = member GROUP BY nspname, f.relname, f.relkind
"""


def list_tables(connection: PostgresConnection) -> list[FoundTable]:
    connection.begin("READ ONLY")
    reply = connection.ask(_TABLES)
    connection.rollback()
    return [FoundTable(*row) for row in reply]


def whereabouts(connection: PostgresConnection, names: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the server's start with the database, and the schema in which the search path finds each of the names."""
    server = connection.ask("SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || current_database()")
    visible = connection.ask(
        "SELECT relname, nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
        """WHERE lower(relname::text COLLATE "C") = ANY (%s) AND pg_table_is_visible(c.oid)""",
        [list(names)],
    )
    ((identity,),) = server
    return identity, {fold(name): schema for name, schema in visible}
