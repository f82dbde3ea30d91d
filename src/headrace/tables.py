"""How a table is named, listed and written. Project files and connectors share these; `contract/` exports them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

REQUEST_END = "__request_end"
"""The hidden watermark column of an API whose rows do not show what its parameters compare."""


@dataclass(frozen=True)
class TableRef:
    """What a joint names in its catalog.

    Without `namespace`, `table` is as the user wrote it: `sales.orders`, `2025/*.csv`. With it, both are single
    names, to be taken literally. `options` are the joint's, which go over the catalog's.
    """

    table: str | None = None
    namespace: str | None = None
    query: str | None = None
    function: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class ListedTable:
    """A table or view of a catalog. Its columns and its key are those of its `Source`."""

    name: str
    """Its own name, with no quotes; for a file, with no extension."""
    table: str
    """What a joint writes as its `table` to read just this one."""
    namespace: str | None = None
    """Its schema, or on MySQL its database. None in a storage that has none."""
    is_view: bool = False
    """Also set for a materialized view and a foreign table."""
    is_in_scope: bool = True
    """False if the catalog's options name another schema or database. Only a pattern with a schema then finds it."""
    rows_estimated: int | None = None

    def __str__(self) -> str:
        return f"{self.namespace}.{self.name}" if self.namespace else self.name


class Mode(StrEnum):
    """What a write does with the rows that a table has."""

    APPEND = "append"
    REPLACE = "replace"
    TRUNCATE_INSERT = "truncate_insert"
    MERGE = "merge"
    DELETE_INSERT = "delete_insert"
    SCD2 = "scd2"


REPLACING = (Mode.REPLACE, Mode.TRUNCATE_INSERT)


@dataclass(frozen=True)
class Versions:
    """The bookkeeping columns of `scd2`. Staged rows have them already: a start, NULL and true.

    A staged row that equals its key's current version in every other staged column is dropped. Otherwise that version
    ends at the staged row's start, and the row is added.
    """

    valid_from: str = "valid_from"
    valid_to: str = "valid_to"
    is_current: str = "is_current"


@dataclass(frozen=True)
class Write:
    """How a sink is written."""

    mode: Mode = Mode.APPEND
    keys: tuple[str, ...] = ()
    """Staged columns, in which NULLs match each other. For `merge` and `scd2` no two staged rows share them."""
    partition_by: tuple[str, ...] = ()
    """Staged columns that lay the table out in folders or partitions, where the storage has such."""
    versions: Versions | None = None
    incremental: bool = False
    """Whether commits will carry a checkpoint."""
    afresh: bool = False
    """Whether this run rebuilds the table. Bookkeeping that cannot be read then counts as none, and is replaced."""
    memory_limit: int | None = None
    """The bytes that this sink may use for its own work, such as a merge. None if the run has no limit."""
    evolves: bool = True
    """Whether the columns of an existing table may change. If not, a write that needs a change is an error."""
    primary_key: tuple[str, ...] = ()
    """For `replace`: columns that are unique and never NULL. A new table of a database gets them as its primary key."""
    former_key: tuple[str, ...] = ()
    """The `primary_key` with which the table was made. If the table still has it, `replace` puts the new one there."""
    is_frequent: bool = False
    """Whether commits may come seconds apart, so that a new table had better keep little history."""
    uncompared: tuple[str, ...] = ()
    """Staged columns whose values do not make a row differ in `merge` or `scd2`. Set only if the sink `can_audit`."""
    insert_only: tuple[str, ...] = ()
    """Those of `uncompared` that keep their stored value when `merge` updates a row."""
