"""The tables that a statement on one table reaches: its partitions, its children, and those that refer to it."""

from headrace.classes import dataclass
from headrace.connectors.postgres.catalog import NAMED

RELATIVES = r"""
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
SELECT oid, ARRAY(TABLE family), ARRAY(TABLE follower), relkind = 'v', pg_has_role(relowner, 'USAGE'),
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

# A table on the search path is listed without its schema too, as a sink may name it so.
# A change of type drops and creates the views over a table, which locks their other tables too.
REFERENCES = """
WITH RECURSIVE under_view(view, base) AS (
  SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
  WHERE refclassid = 'pg_class'::regclass AND refobjid <> ev_class AND ev_class >= 16384
  UNION
  SELECT ev_class, base FROM under_view JOIN pg_depend ON refobjid = view AND refclassid = 'pg_class'::regclass
  JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
), links(one, other) AS (
  SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f'
  UNION SELECT a.base, b.base FROM under_view a JOIN under_view b USING (view) WHERE a.base < b.base
), named AS NOT MATERIALIZED (
  SELECT c.oid, namespace, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
    LATERAL (SELECT nspname UNION SELECT NULL WHERE pg_table_is_visible(c.oid)) AS spellings(namespace)
)
SELECT a.namespace, a.relname, b.namespace, b.relname
FROM links JOIN named a ON a.oid = one JOIN named b ON b.oid = other
"""

# Whether a write to the table may add or change rows of another.
# A trigger, a rule, or a user's function in a default or a constraint may write to any table.
REACHES_FURTHER = f"""
SELECT EXISTS (SELECT FROM pg_event_trigger) OR EXISTS (
  SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE {NAMED} AND (
    relkind <> 'r' OR relhasrules OR relhassubclass OR relrowsecurity
    OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
    OR EXISTS (SELECT FROM pg_depend part JOIN pg_depend used USING (classid, objid)
               WHERE part.refclassid = 'pg_class'::regclass AND part.refobjid = c.oid AND part.deptype = 'a'
                 AND used.refclassid = 'pg_proc'::regclass)))
"""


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

    @property
    def own(self) -> list[int]:
        """The tables that hold the sink's rows. Children do so only if inserted rows are routed."""
        return [self.table] if self.has_children and not self.routes else self.family

    @property
    def others(self) -> list[int]:
        """The tables that an UPDATE or DELETE could change, and must not."""
        return sorted({*self.family, *self.followers} - {*self.own})
