"""Asks the catalog whether a table's changes are all in the log, and whether it is safe to publish."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field

from headrace.classes import dataclass
from headrace.connectors.postgres.connection import PostgresConnection

# Once a table is published, UPDATE and DELETE fail on it unless it has a replica identity that is published in full.
# That of USING INDEX is lost without a word when its index is dropped.
_UNSAFE = """
CASE WHEN c.relkind = 'f' THEN 'is a foreign table'
  WHEN c.relpersistence <> 'p' THEN 'is unlogged'
  WHEN c.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap') THEN 'has another access method than heap'
  WHEN c.relreplident = 'n' THEN 'has REPLICA IDENTITY NOTHING'
  WHEN c.relreplident = 'i' THEN 'has REPLICA IDENTITY USING INDEX'
  WHEN k.indexrelid IS NULL THEN 'has no primary key'
  WHEN NOT k.indimmediate THEN 'has a DEFERRABLE primary key'
  WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped AND (
    attnum = ANY (k.indkey) OR c.relreplident = 'f' AND current_setting('server_version_num')::int >= 180000))
  THEN 'has a generated column in its replica identity' END
"""
_WITH_KEY = "pg_class c LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indisprimary AND k.indisvalid"
_NAME = "format('%%s.%%I', c.relnamespace::regnamespace, c.relname)"

# Each ALTER gives a row of the catalog another xmin, even one that is undone by the next. VACUUM and ANALYZE do not.
# The labels and fields of the columns' types count too. Ids below 16384 are the system's.
_DEFINITION = """
WITH RECURSIVE part(id) AS (
  SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384
  UNION
  SELECT inner_id FROM part, LATERAL (
    SELECT unnest(ARRAY[typbasetype, typelem]) FROM pg_type WHERE oid = id
    UNION ALL SELECT atttypid FROM pg_type t JOIN pg_attribute ON attrelid = typrelid WHERE t.oid = id
    UNION ALL SELECT rngsubtype FROM pg_range r WHERE id::text IN (rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')
  ) AS inside(inner_id) WHERE inner_id >= 16384
)
SELECT md5(string_agg(entry, ' ' ORDER BY entry COLLATE "C")) FROM (
  SELECT concat_ws(':', c.xmin, c.relfilenode, k.indexrelid)
  UNION ALL SELECT concat_ws(':', attnum, xmin) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
  UNION ALL SELECT concat_ws(':', inhparent, xmin) FROM pg_inherits WHERE inhrelid = c.oid
  UNION ALL SELECT concat_ws(':', e.oid, e.xmin) FROM part JOIN pg_enum e ON enumtypid = id
  UNION ALL SELECT concat_ws(':', id, attnum, a.xmin)
  FROM part JOIN pg_type t ON t.oid = id JOIN pg_attribute a ON attrelid = typrelid
) AS entries(entry)
"""

_MEMBERS = f"""
WITH RECURSIVE family(root, id) AS (
  SELECT id, id FROM unnest(%s::oid[]) AS id UNION SELECT root, inhrelid FROM family JOIN pg_inherits ON inhparent = id
)
SELECT root, c.oid, {_NAME}, c.relkind <> 'p', {_UNSAFE}, pg_has_role(c.relowner, 'USAGE'),
  ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND attgenerated = ''
    AND (c.relreplident = 'f' OR attnum = ANY ((k.indkey::int2[])[:k.indnkeyatts - 1]))),
  ARRAY(SELECT c.oid UNION SELECT relid::oid FROM pg_partition_ancestors(c.oid)),
  greatest(c.reltuples, 0)::bigint, ({_DEFINITION})
FROM family JOIN ({_WITH_KEY}) ON c.oid = id ORDER BY c.oid
"""

_PUBLICATION = """
SELECT pg_has_role(pubowner, 'USAGE'), pubinsert AND pubupdate AND pubdelete, obj_description(p.oid, 'pg_publication'),
  concat_ws(':', p.oid, p.xmin, {schemas}), ARRAY(SELECT relid FROM pg_get_publication_tables(pubname::text))
FROM pg_publication p WHERE pubname = %s
"""
_SCHEMAS = "ARRAY(SELECT oid FROM pg_publication_namespace WHERE pnpubid = p.oid ORDER BY 1)"
_SCHEMAS_SINCE = 150_000

_ENTRIES = f"""
SELECT c.oid, r.oid, {_NAME}, to_jsonb(r) ->> 'prqual' IS NOT NULL, c.relkind = 'r' AND {_UNSAFE} IS NOT NULL
FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid JOIN ({_WITH_KEY}) ON c.oid = prrelid
WHERE pubname = %s
"""


@dataclass(frozen=True)
class Member:
    """A table that is read, or one of its partitions or children."""

    oid: int
    name: str
    """As SQL."""
    has_rows: bool
    """False for a partitioned table, whose rows are its partitions'."""
    unsafe: str | None
    """Why it must not be published, as what follows its name in a sentence."""
    is_owned: bool
    identity: list[str]
    """The columns that the log has of an old row."""
    lineage: list[int]
    """Itself and the tables that it is a partition of. A publication may send its changes under any of them."""
    rows_estimated: int
    definition: str


@dataclass(frozen=True)
class Entry:
    """A table that a publication names."""

    oid: int
    """Of the entry, which is another each time that the table is added."""
    name: str
    has_row_filter: bool
    is_unsafe: bool


@dataclass(frozen=True)
class Publication:
    """What the catalog says of a publication."""

    is_owned: bool
    has_all_writes: bool
    comment: str | None
    definition: str
    tables: Collection[int]
    """Those under whose names it sends changes."""
    entries: Mapping[int, Entry] = field(kw_only=True)

    def covers(self, member: Member) -> bool:
        return any(oid in self.tables for oid in member.lineage)


@dataclass(frozen=True)
class Family:
    """A table with its partitions and children. It has no member if the table has been dropped."""

    members: Sequence[Member]

    @property
    def leaves(self) -> list[Member]:
        """The members that hold rows."""
        return [member for member in self.members if member.has_rows]

    @property
    def relations(self) -> set[int]:
        """The tables under whose names the log may have its changes."""
        return {oid for member in self.members for oid in member.lineage}

    def obstacle(self, key: Collection[str]) -> str | None:
        """Say why it cannot be published, or why its entries would not hold the `key`."""
        for member in self.leaves:
            if member.unsafe:
                return f"{member.name} {member.unsafe}"
            if lacking := [name for name in key if name not in member.identity]:
                return f"the log does not have '{lacking[0]}' of the old rows of {member.name}"
        return None if self.members else "its table has been dropped"

    def unpublished(self, publication: Publication, name: str) -> str | None:
        """Say why a publication does not send all its changes."""
        if not publication.has_all_writes:
            return f"the publication {name} leaves out inserts, updates or deletes"
        for member in self.leaves:
            if not publication.covers(member):
                return f"{member.name} is not in the publication {name}"
            if any(entry.has_row_filter for entry in map(publication.entries.get, member.lineage) if entry):
                return f"the publication {name} has a row filter on {member.name}"
        return None

    def digests(self, publication: Publication) -> tuple[str, str]:
        """Return a digest of its definition, and one of how it is published."""
        entries = [entry.oid for entry in map(publication.entries.get, sorted(self.relations)) if entry]
        definitions = [(member.oid, member.definition) for member in self.members]
        return _digest(definitions), _digest([publication.definition, entries])


def families(connection: PostgresConnection, tables: Collection[int]) -> dict[int, Family]:
    members: dict[int, list[Member]] = {oid: [] for oid in tables}
    for root, *facts in connection.ask(_MEMBERS, [list(members)]):
        members[root].append(Member(*facts))
    return {oid: Family(own) for oid, own in members.items()}


def find_publication(connection: PostgresConnection, name: str) -> Publication | None:
    schemas = _SCHEMAS if connection.info.server_version >= _SCHEMAS_SINCE else "NULL"
    found, listed = connection.ask(_PUBLICATION.format(schemas=schemas), [name]), connection.ask(_ENTRIES, [name])
    entries = {table: Entry(*facts) for table, *facts in listed}
    for is_owned, has_all_writes, comment, definition, tables in found:
        return Publication(is_owned, has_all_writes, comment, definition, set(tables), entries=entries)
    return None


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
