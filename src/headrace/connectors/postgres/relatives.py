"""The tables that a statement on one table reaches: its partitions, its children, and those that refer to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from headrace.connectors.database.failures import conflict
from headrace.connectors.database.names import TableName
from headrace.connectors.postgres.catalog import NAMED, folded
from headrace.connectors.postgres.connection import PostgresConnection, Reply

_RELATIVES = r"""
WITH RECURSIVE part(whole, part) AS NOT MATERIALIZED (
  SELECT inhparent, inhrelid FROM pg_inherits
  UNION ALL
  SELECT r.ev_class, d.refobjid
  FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
  WHERE r.ev_type = '1' AND d.refclassid = 'pg_class'::regclass
), family(oid) AS (
  SELECT %(table)s::oid UNION SELECT part FROM family JOIN part ON whole = oid
), reference AS (
  SELECT conrelid, confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd') AS acts
  FROM pg_constraint WHERE confrelid IN (TABLE family)
), follower(oid) AS (
  SELECT conrelid FROM reference WHERE acts
  UNION
  SELECT inhrelid FROM follower JOIN pg_inherits ON inhparent = follower.oid
  JOIN pg_class c ON c.oid = inhrelid AND relispartition
)
SELECT ARRAY(TABLE family), ARRAY(TABLE follower), relkind = 'v', pg_has_role(relowner, 'USAGE'),
  relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
  relkind IN ('r', 'p') AND has_table_privilege(oid, 'TRUNCATE')
    AND NOT EXISTS (SELECT FROM reference WHERE conrelid NOT IN (TABLE family)),
  EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND is_instead AND ev_enabled <> 'D')
    OR EXISTS (SELECT FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
               WHERE tgrelid = c.oid AND tgenabled <> 'D'
                 -- For each row, on INSERT, and BEFORE or INSTEAD OF.
                 AND tgtype & 5 = 5 AND tgtype & 66 <> 0
                 AND prosrc ~* '\mreturn\s+null\M' AND prosrc ~* '\m(insert|execute|perform|call)\M')
FROM pg_class c WHERE oid = %(table)s
"""

# A trigger, a rule, or a user's function in a default or a constraint may write to any table.
_REACHES_FURTHER = f"""
SELECT EXISTS (SELECT FROM pg_event_trigger) OR EXISTS (
  SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {NAMED} AND (
    relkind <> 'r' OR relhasrules OR relhassubclass OR relrowsecurity
    OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    OR EXISTS (SELECT FROM pg_depend part JOIN pg_depend used USING (classid, objid)
               WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = c.oid AND part.deptype = 'a'
                 AND used.refclassid = 'pg_proc'::regclass)))
"""

_CHANGES = """
SELECT oid, oid::regclass::text,
  CASE WHEN current_setting('track_counts')::boolean AND relkind <> 'f'
       THEN pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid) END
FROM pg_class WHERE oid = ANY(%s::oid[]) ORDER BY 2
"""

_WRITES = "SELECT coalesce(sum(n_tup_ins + n_tup_upd), 0) FROM pg_stat_xact_user_tables"


@dataclass(frozen=True)
class Relatives:
    """What the catalog says of a table's relatives. Tables are given by their oids."""

    table: int
    family: list[int]
    """The table with its partitions and inheritance children; for a view, also the tables under it."""
    followers: list[int]
    """The tables with a foreign key to the family that cascades, or sets NULL or a default."""
    is_view: bool
    is_owned: bool
    """Whether this role may alter the table."""
    has_children: bool
    """By inheritance, and not as partitions."""
    can_truncate: bool
    routes: bool
    """Whether a rule or trigger puts inserted rows into other tables."""

    @classmethod
    def of(cls, connection: PostgresConnection, table: int, name: str) -> "Relatives":
        if (facts := connection.execute(_RELATIVES, {"table": table}).fetchone()) is None:
            raise conflict(f"'{name}'")
        return cls(table, *facts)

    @property
    def own(self) -> list[int]:
        """The tables that hold the sink's rows. Children do so only if inserted rows are routed."""
        return [self.table] if self.has_children and not self.routes else self.family

    @property
    def others(self) -> list[int]:
        """The tables that an UPDATE or DELETE could change, and must not."""
        return sorted({*self.family, *self.followers} - {*self.own})


@dataclass(frozen=True)
class ChangeCount:
    """The server's count of updated and deleted rows in a table. It needs no privilege, and no policy hides a row."""

    oid: int
    name: str
    rows: int | None
    """None if the server does not count. Only the difference of two counts in one transaction means anything."""


def ask_reaches_further(connection: PostgresConnection, table: TableName) -> Reply:
    """Defer a query for whether a committed write to the table may add or change rows of another."""
    return connection.ask(_REACHES_FURTHER, folded(table))


def changes_in(connection: PostgresConnection, tables: Sequence[int]) -> list[ChangeCount]:
    return [ChangeCount(*row) for row in connection.execute(_CHANGES, [tables])] if tables else []


def rows_written(connection: PostgresConnection) -> int:
    """The server's count of inserted and updated rows in all tables, to compare with another of this transaction."""
    ((count,),) = connection.execute(_WRITES)
    return int(count)
