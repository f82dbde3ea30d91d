"""Makes the views on a column again, as the server changes no column while a view reads it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from headrace.connectors.postgres.connection import PostgresConnection

_VIEWS = """
WITH RECURSIVE reads(reader, oid, position) AS NOT MATERIALIZED (
  SELECT r.ev_class, d.refobjid, d.refobjsubid
  FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid <> r.ev_class
), dependent(oid, depth) AS (
  SELECT reader, 1 FROM reads JOIN pg_attribute ON attrelid = reads.oid AND attnum = position
  WHERE attrelid = ANY(%s::oid[]) AND attname = ANY(%s::name[])
  UNION
  SELECT reader, depth + 1 FROM dependent JOIN reads USING (oid) WHERE depth < 100
)
SELECT name,
  relkind = 'v' AND pg_has_role(relowner, 'USAGE') AND NOT relhastriggers
    AND has_schema_privilege(relowner, relnamespace, 'CREATE')
    AND NOT EXISTS (SELECT FROM aclexplode(relacl) WHERE grantor <> relowner)
    AND NOT EXISTS (SELECT FROM pg_rewrite WHERE ev_class = v.oid AND rulename <> '_RETURN')
    AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = v.oid AND (attacl IS NOT NULL OR atthasdef))
    AND NOT EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = v.oid)
    AND NOT EXISTS (SELECT FROM pg_depend WHERE deptype = 'n' AND classid <> 'pg_rewrite'::regclass
                    AND (refclassid, refobjid) IN (('pg_class'::regclass, v.oid), ('pg_type'::regclass, reltype))),
  ARRAY[concat('CREATE VIEW ', name, ' WITH (' || array_to_string(reloptions, ', ') || ')',
               ' AS ', pg_get_viewdef(oid)),
        format('ALTER VIEW %%s OWNER TO %%s', name, relowner::regrole),
        format('COMMENT ON VIEW %%s IS %%L', name, obj_description(oid, 'pg_class'))]
    || ARRAY(SELECT format('COMMENT ON COLUMN %%s.%%I IS %%L', name, attname, col_description(v.oid, attnum))
             FROM pg_attribute WHERE attrelid = v.oid AND col_description(v.oid, attnum) IS NOT NULL)
FROM (SELECT oid, max(depth) AS depth FROM dependent GROUP BY oid) AS found
JOIN pg_class v USING (oid), format('%%s.%%I', relnamespace::regnamespace, relname) AS name
ORDER BY depth
"""

_GRANTS = """
SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, privilege_type, is_grantable
FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = %s::regclass
"""


def views_on(connection: PostgresConnection, tables: list[int], columns: Collection[str]) -> dict[str, list[str]]:
    """Return the views that read the columns, directly or not, each after the views that it reads.

    Each has the statements that make it again without its grants, or none if this role cannot make it just as it is.
    """
    found = connection.execute(_VIEWS, [tables, list(columns)])
    return {name: statements if is_plain else [] for name, is_plain, statements in found}


@contextmanager
def set_aside(connection: PostgresConnection, views: dict[str, list[str]]) -> Iterator[None]:
    """Drop views for the block, and make them again after it."""
    grants = [connection.execute(_GRANTS, [view]).fetchall() for view in views]
    for view in reversed(views):
        connection.execute(f"DROP VIEW {view}")
    yield
    for view, earlier in zip(views, grants, strict=True):
        for statement in views[view]:
            connection.execute(statement)
        # Default privileges may have brought back a grant that was revoked.
        if (given := connection.execute(_GRANTS, [view]).fetchall()) != earlier:
            for role in {role for role, _, _ in given}:
                connection.execute(f"REVOKE ALL ON {view} FROM {role}")
            for role, privilege, is_grantable in earlier:
                option = " WITH GRANT OPTION" if is_grantable else ""
                connection.execute(f"GRANT {privilege} ON {view} TO {role}{option}")
