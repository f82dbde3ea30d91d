"""Warns of row-level security that keeps rows from a read."""

from collections.abc import Iterator

from headrace.connectors.postgres.connection import Reply
from headrace.errors import Code, Diagnostic, warning

# A transaction keeps a lock on each table that it has used, also through a view or a function. A table under a view is
# read as the view's owner, unless the view has security_invoker. A child is read under the policies of its parent.
POLICIES = """
WITH used AS MATERIALIZED (
  SELECT c.oid, relkind, relowner, reloptions, relrowsecurity, relforcerowsecurity FROM pg_class c
  WHERE c.oid IN (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation')
), viewed AS (
  SELECT DISTINCT refobjid AS oid, CASE WHEN EXISTS (
    SELECT FROM pg_options_to_table(reloptions)
    WHERE CASE WHEN option_name = 'security_invoker' THEN option_value::boolean END
  ) THEN current_user ELSE pg_get_userbyid(relowner) END AS reader
  FROM used JOIN pg_rewrite w ON ev_class = used.oid AND ev_type = '1' AND relkind = 'v'
  JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = w.oid AND refclassid = 'pg_class'::regclass
)
SELECT t.oid::regclass::text, rolname, (
  SELECT json_agg(json_build_array(polname, polpermissive, pg_get_expr(polqual, polrelid) = 'true') ORDER BY polname)
  FROM pg_policy WHERE polrelid = t.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL AND EXISTS (
    SELECT FROM unnest(polroles) role WHERE CASE WHEN role = 0 THEN true ELSE pg_has_role(r.oid, role, 'USAGE') END))
FROM used t LEFT JOIN viewed USING (oid) JOIN pg_roles r ON rolname = coalesce(reader, current_user)
WHERE relrowsecurity AND NOT rolsuper AND NOT rolbypassrls
  AND (relforcerowsecurity OR NOT pg_has_role(r.oid, relowner, 'USAGE'))
  AND NOT EXISTS (SELECT FROM pg_inherits JOIN used parent ON parent.oid = inhparent WHERE inhrelid = t.oid)
ORDER BY 1, 2
"""


def hidden_rows(tables: Reply) -> Iterator[Diagnostic]:
    """Warn of each table that a transaction has used and may see only some rows of. `tables` answers `POLICIES`."""
    for table, role, policies in tables:
        granting = {name: is_true for name, is_permissive, is_true in policies or () if is_permissive}
        narrowing = [name for name, is_permissive, is_true in policies or () if not is_permissive and not is_true]
        names = narrowing if any(granting.values()) else [*granting, *narrowing]
        if not granting:
            effect = f"hides every row of {table} from the role '{role}': no policy lets it read"
        elif names:
            listed = f"{'policy' if len(names) == 1 else 'policies'} {', '.join(map(repr, names))}"
            effect = f"may hide rows of {table} from the role '{role}': it reads only what passes the {listed}"
        else:
            continue
        hint = "To read every row, use a role with BYPASSRLS, or ask for a policy FOR SELECT USING (true) for this one."
        yield warning(Code.HIDDEN_ROWS, f"Row-level security {effect}.", hint)
