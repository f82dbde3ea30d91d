"""Finds the tables that were rewritten or altered after a snapshot was taken, to which they may look empty."""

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

# A row of the catalog that has been changed since the snapshot has an xmax that the snapshot does not take as ended.
# So has one whose change was rolled back, which only costs a newer snapshot. Ids below 16384 are the system's.
ALTERED = """
WITH used(id) AS (
  SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384)
SELECT id FROM used LEFT JOIN LATERAL (SELECT oid, relnamespace, xmax FROM pg_class WHERE oid = id OFFSET 0) c ON true
WHERE c.oid IS NULL OR EXISTS (
  SELECT FROM (
    SELECT c.xmax
    UNION ALL SELECT xmax FROM pg_namespace WHERE oid = c.relnamespace
    UNION ALL SELECT xmax FROM pg_attribute WHERE attrelid = c.oid
    UNION ALL SELECT xmax FROM pg_inherits WHERE inhparent = c.oid
  ) AS entry(ended)
  WHERE age(ended) <= age((txid_snapshot_xmin(txid_current_snapshot()) % 4294967296)::text::xid))
"""
