"""What has to be put back when a table is dropped and made again: its grants, and the views on it."""

from dataclasses import dataclass

from headrace.connectors.postgres.server import Connection

# Views with triggers, rules or column grants of their own are left out. The DROP then fails, and says why.
_DEPENDENTS = """
WITH RECURSIVE dependent(oid, depth) AS (
  SELECT %s::oid, 0
  UNION
  SELECT v.oid, depth + 1
  FROM dependent
  JOIN pg_depend d ON d.refobjid = dependent.oid AND d.refclassid = 'pg_class'::regclass
  JOIN pg_rewrite r ON r.oid = d.objid AND d.classid = 'pg_rewrite'::regclass
  JOIN pg_class v ON v.oid = r.ev_class AND v.oid <> dependent.oid AND v.relkind = 'v' AND NOT v.relhastriggers
  WHERE depth < 100
    AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = v.oid AND rulename <> '_RETURN')
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = v.oid AND attacl IS NOT NULL)
)
SELECT
  CASE WHEN depth > 0 THEN 'DROP VIEW ' || name END,
  CASE WHEN depth > 0 THEN ARRAY[
    concat('CREATE VIEW ', name, ' WITH (' || array_to_string(reloptions, ', ') || ')', ' AS ', pg_get_viewdef(oid)),
    format('ALTER VIEW %%s OWNER TO %%s', name, relowner::regrole),
    format('COMMENT ON VIEW %%s IS %%L', name, obj_description(oid, 'pg_class'))]
  END || ARRAY(
    SELECT format('GRANT %%s ON %%s TO %%s%%s', privilege_type, name,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM aclexplode(relacl))
FROM (SELECT oid, max(depth) AS depth FROM dependent GROUP BY oid) AS found
JOIN pg_class USING (oid), format('%%s.%%I', relnamespace::regnamespace, relname) AS name
ORDER BY depth
"""


@dataclass(frozen=True)
class Dependents:
    before: list[str]
    """Statements to run before the table is dropped."""
    after: list[str]
    """Statements to run once the new table has its name."""


def dependents_of(connection: Connection, table: int) -> Dependents:
    found = connection.execute(_DEPENDENTS, [table]).fetchall()
    return Dependents([drop for drop, _ in reversed(found) if drop], [step for _, steps in found for step in steps])
