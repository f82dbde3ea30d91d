"""The write modes, as statements over whole sets of rows."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace

import pyarrow as pa

from headrace.connectors.database.dialect import C
from headrace.connectors.database.evolving import Evolving, column_changes
from headrace.connectors.database.failures import conflict, write_failed
from headrace.connectors.database.keyed import Keyed
from headrace.connectors.database.names import require_column
from headrace.connectors.database.target import R, SinkTable
from headrace.connectors.evolution import refuse_changes
from headrace.contract import Mode, Outcome, Write
from headrace.sql.quoting import fold

EMPTYING = (Mode.REPLACE, Mode.TRUNCATE_INSERT)


def write_rows(target: SinkTable[C, R], rows: R, write: Write) -> Outcome:
    """Write staged rows in the sink's mode."""
    existing = target.describe()
    if existing is None:
        return Outcome(target.create(rows, write.primary_key if write.mode == Mode.REPLACE else ()), 0, 0)
    with nullcontext() if write.mode == Mode.APPEND else target.guarding(write.mode, rows):
        if write.mode == Mode.REPLACE:
            return _replace(target, existing, rows, write)
        shape = Evolving(target, existing, rows, write)
        deleted = target.empty() if write.mode == Mode.TRUNCATE_INSERT else 0
        columns = shape.make()
        if write.mode in (Mode.APPEND, Mode.TRUNCATE_INSERT):
            return Outcome(target.insert(target.table, rows, columns), 0, deleted, shape.changes)
        keyed = Keyed(target, rows, columns, write.keys)
        if write.mode == Mode.MERGE:
            return replace(keyed.merge(shape.lacking, write), schema_changes=shape.changes)
        if write.mode == Mode.SCD2:
            return replace(keyed.add_versions(write), schema_changes=shape.changes)
        deleted = keyed.delete()
        return Outcome(keyed.insert(rows), 0, deleted, shape.changes)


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
        removed = 0
        if deleted is not None:
            removed = Keyed(target, deleted, _receiving(target, existing, deleted), write.keys).delete()
        shape = Evolving(target, existing, rows, write)
        columns = shape.make()
        if (keys := target.keys_to_renew(rows, write.keys)) is not None:
            updated = Keyed(target, keys, _receiving(target, columns, keys), write.keys).delete()
            return Outcome(target.insert(target.table, rows, columns) - updated, updated, removed, shape.changes)
        keyed = Keyed(target, rows, columns, write.keys)
        if not (updates_own_key or keyed.passes_unique_value()):
            return replace(keyed.overwrite(shape.lacking), deleted=removed, schema_changes=shape.changes)
        if deleted is None and not updates_own_key:
            guards.enter_context(target.guarding(Mode.DELETE_INSERT, rows))
        updated = keyed.delete()
        return Outcome(keyed.insert(rows) - updated, updated, removed, shape.changes)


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


def require_former_key(target: SinkTable[C, R], write: Write, user: str) -> None:
    """Raise if a key of our own has to go, although it has a `user`."""
    if _has_former_key(target, write) and _folded(write.former_key) != _folded(write.primary_key):
        cause = f"its primary key ({', '.join(write.former_key)}) no longer fits the rows, but {user}."
        raise write_failed(target.name, cause, "Remove that, or give the rows their former key.")


def _replace(target: SinkTable[C, R], existing: Sequence[C], rows: R, write: Write) -> Outcome:
    """Empty the table and fill it. A key of our own is taken off meanwhile, unless something relies on it."""
    renews_key = _has_former_key(target, write)
    if renews_key and (user := target.key_user()):
        renews_key = False
        require_former_key(target, write, user)
    deleted = target.empty()
    if renews_key:
        target.drop_key()
    target.reshape((target.describe() or ()) if renews_key else existing, rows)
    reshaped = target.describe() or ()
    changes = column_changes(existing, reshaped)
    if not write.evolves:
        refuse_changes(changes)
    columns = _receiving(target, reshaped, rows)
    with target.adding_key(write.primary_key if renews_key else (), columns, rows):
        return Outcome(target.insert(target.table, rows, columns), 0, deleted, changes)


def _has_former_key(target: SinkTable[C, R], write: Write) -> bool:
    return bool(write.former_key) and _folded(target.primary_key()) == _folded(write.former_key)


def _folded(names: Sequence[str]) -> list[str]:
    return list(map(fold, names))


def _receiving(target: SinkTable[C, R], existing: Sequence[C], rows: R) -> list[C]:
    """Return the table's column for each column of the rows."""
    known, message = {column.name: column for column in existing}, "'{}' has no column '{}'."
    names = [column.name for column in target.columns_for(rows)]
    return [known[require_column(name, known, message.format(target.name, name))] for name in names]
