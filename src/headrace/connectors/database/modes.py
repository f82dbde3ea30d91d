"""The write modes, as statements over whole sets of rows."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import conflict, write_failed
from headrace.connectors.database.keyed import Keyed
from headrace.connectors.database.names import pick
from headrace.connectors.database.target import R, SinkTable, definitions
from headrace.contract import Mode, Outcome, Versions, Write
from headrace.sql.quoting import fold

EMPTYING = (Mode.REPLACE, Mode.TRUNCATE_INSERT)


def write_rows(target: SinkTable[C, R], rows: R, write: Write) -> Outcome:
    """Write staged rows in the sink's mode."""
    existing = target.describe()
    if existing is None:
        return Outcome(target.create(rows, write.primary_key if write.mode == Mode.REPLACE else ()), 0, 0)
    if write.mode == Mode.APPEND:
        return Outcome(target.insert(target.table, rows, _receiving_columns(target, existing, rows)), 0, 0)
    with target.guarding(write.mode, rows):
        if write.mode == Mode.REPLACE:
            return _replace(target, existing, rows, write)
        if write.mode == Mode.TRUNCATE_INSERT:
            deleted = target.empty()
            return Outcome(target.insert(target.table, rows, _receiving_columns(target, existing, rows)), 0, deleted)
        columns = _receiving_columns(target, existing, rows)
        keyed = Keyed(target, rows, columns, write.keys)
        if write.mode == Mode.MERGE:
            return keyed.merge(_lacking(existing, columns))
        if write.mode == Mode.SCD2:
            return keyed.add_versions(write.versions or Versions())
        deleted = keyed.delete()
        return Outcome(keyed.insert(rows), 0, deleted)


def write_changes(target: SinkTable[C, R], rows: R, deleted: R | None, write: Write) -> Outcome:
    """Delete the rows that have a key of `deleted`, and then put each of `rows` in the place of its key's row."""
    existing = target.describe()
    if existing is None:
        raise conflict(f"'{target.name}'")
    # UPDATE checks a primary key row by row, so two rows could not swap their values of it.
    updates_own_key = not {*_folded(write.former_key)} <= {*_folded(write.keys)} and _has_former_key(target, write)
    with ExitStack() as guards:
        guards.enter_context(target.guarding(Mode.MERGE, rows))
        if deleted is not None or updates_own_key:
            guards.enter_context(target.guarding(Mode.DELETE_INSERT, rows))
        columns = _receiving_columns(target, existing, rows)
        removed = 0
        if deleted is not None:
            removed = Keyed(target, deleted, _receiving_columns(target, columns, deleted), write.keys).delete()
        keyed = Keyed(target, rows, columns, write.keys)
        if not updates_own_key:
            return replace(keyed.overwrite(_lacking(existing, columns)), deleted=removed)
        updated = keyed.delete()
        return Outcome(keyed.insert(rows) - updated, updated, removed)


def replace_alters(target: SinkTable[C, R], rows: pa.Schema, write: Write) -> bool:
    """Return whether `replace` would create the table, or change its columns or its key."""
    existing = target.describe()
    if existing is None:
        return True
    if not _has_former_key(target, write):
        return target.would_reshape(existing, rows, ())
    if _folded(write.former_key) != _folded(write.primary_key):
        return True
    return target.would_reshape(existing, rows, () if target.key_user() else target.primary_key())


def _replace(target: SinkTable[C, R], existing: Sequence[C], rows: R, write: Write) -> Outcome:
    """Empty the table and fill it. A key of our own is taken off meanwhile, unless something relies on it."""
    renews_key = _has_former_key(target, write)
    if renews_key and (user := target.key_user()):
        renews_key = False
        if _folded(write.former_key) != _folded(write.primary_key):
            cause = f"its primary key ({', '.join(write.former_key)}) no longer fits the rows, but {user}."
            raise write_failed(target.name, cause, "Remove that, or give the rows their former key.")
    deleted = target.empty()
    if renews_key:
        target.drop_key()
        existing = target.describe() or ()
    target.reshape(existing, rows)
    columns = _receiving_columns(target, target.describe() or (), rows)
    with target.adding_key(write.primary_key if renews_key else (), columns, rows):
        return Outcome(target.insert(target.table, rows, columns), 0, deleted)


def _has_former_key(target: SinkTable[C, R], write: Write) -> bool:
    return bool(write.former_key) and _folded(target.primary_key()) == _folded(write.former_key)


def _folded(names: Sequence[str]) -> list[str]:
    return list(map(fold, names))


def _lacking(existing: Sequence[C], columns: Sequence[C]) -> list[C]:
    """Return the columns of the table alone that become NULL in an updated row."""
    given = {column.name for column in columns}
    return [c for c in existing if c.name not in given and not c.has_default and not c.required]


def _receiving_columns(target: SinkTable[C, R], existing: Sequence[C], rows: R) -> list[C]:
    """Return the table's column for each column of the rows. Those that it lacks are added."""
    known = {column.name: column for column in existing}
    columns = []
    for wanted in target.columns_for(rows):
        name = pick(wanted.name, known)
        if name is None:
            target.execute(f"ALTER TABLE {target.table} ADD COLUMN {definitions([wanted])}")
        columns.append(wanted if name is None else known[name])
    return columns
