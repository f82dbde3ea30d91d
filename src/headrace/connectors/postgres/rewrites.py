"""Finds the tables that were rewritten or replaced after a snapshot was taken, to which they may look empty."""

# A transaction keeps a lock on each table that it has used. The rows of pg_class are those of its snapshot, and the two
# functions tell what is so now. A relfilenode of 0 is that of a system catalog.
REWRITTEN = """
SELECT now.identity
FROM (SELECT DISTINCT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation') AS used
CROSS JOIN pg_identify_object('pg_class'::regclass, relation, 0) AS now
LEFT JOIN pg_class c ON c.oid = relation
WHERE now.type IN ('table', 'materialized view') AND (
  c.oid IS NULL OR relfilenode NOT IN (0, pg_relation_filenode(relation))
  OR now.identity <> format('%s.%I', relnamespace::regnamespace, relname))
ORDER BY 1
"""
