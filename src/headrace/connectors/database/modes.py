"""The write modes, as statements over whole sets of rows."""

from collections.abc import Iterable, Sequence
from typing import Generic

from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.names import pick, require_column
from headrace.connectors.database.target import R, SinkTable, definitions
from headrace.contract import Mode, Versions, Write
from headrace.sql.quoting import quote_names

EMPTYING = (Mode.REPLACE, Mode.TRUNCATE_INSERT)


def write_rows(target: SinkTable[C, R], rows: R, write: Write) -> int:
    """Write staged rows in the sink's mode, and return the number of rows added or changed."""
    existing = target.describe()
    if existing is None:
        return target.create(rows)
    if write.mode == Mode.APPEND:
        return target.insert(target.table, rows, _receiving_columns(target, existing, rows))
    with target.guarding(write.mode, rows):
        if write.mode in EMPTYING:
            target.empty()
            if write.mode == Mode.REPLACE:
                target.reshape(existing, rows)
                existing = target.describe() or ()
            return target.insert(target.table, rows, _receiving_columns(target, existing, rows))
        columns = _receiving_columns(target, existing, rows)
        keyed = _Keyed(target, rows, columns, _named(write.keys, columns))
        if write.mode == Mode.MERGE:
            return keyed.merge([c for c in existing if c not in columns and not c.has_default and not c.required])
        if write.mode == Mode.SCD2:
            return keyed.add_versions(write.versions or Versions())
        return keyed.delete_insert()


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


def _named(names: Iterable[str], columns: Sequence[C]) -> list[C]:
    known = {column.name: column for column in columns}
    return [known[require_column(name, known, f"The rows have no column '{name}'.")] for name in names]


class _Keyed(Generic[C, R]):
    """Joins the table, as `t`, with the staged rows, as `s`."""

    def __init__(self, target: SinkTable[C, R], rows: R, columns: Sequence[C], keys: Sequence[C]) -> None:
        self._target = target
        self._rows = rows
        self._columns = [column for column in columns if not column.generated]
        self._values = [column for column in self._columns if column not in keys]
        self._staged = target.relation(rows, columns, keys)
        self._match = target.same_key(keys, rows)

    def merge(self, lacking: Sequence[C]) -> int:
        """Update and insert by key. `lacking` are columns of the table alone, which become NULL in matching rows."""
        target = self._target
        pairs = f"SELECT 1 FROM {target.table} AS t JOIN {self._staged} AS s ON {self._match}"
        for column in self._values:
            if column.insert_only and target.finds(f"{pairs} WHERE NOT ({target.same_value(column)})", self._rows):
                detail = "it is an identity that cannot be updated, and a row has another value than the stored one"
                raise cannot_hold(column.name, detail, "Leave the column out, or merge by it.")
        values = [column for column in self._values if not column.insert_only]
        changes = [f"{column.sql()} = {column.sql(table='s')}" for column in values]
        changes += [f"{column.sql()} = NULL" for column in lacking]
        unchanged = [*map(self._target.same_value, values), *(f"{c.sql(table='t')} IS NULL" for c in lacking)]
        return self._update(changes, self._match, unchanged) + self._insert(unless=self._match)

    def add_versions(self, versions: Versions) -> int:
        start, end, current = _named((versions.valid_from, versions.valid_to, versions.is_current), self._columns)
        match = f"{self._match} AND {current.sql(table='t')}"
        changes = [f"{end.sql()} = {start.sql(table='s')}", f"{current.sql()} = FALSE"]
        unchanged = [self._target.same_value(c) for c in self._values if c not in (start, end, current)]
        return self._update(changes, match, unchanged) + self._insert(unless=match)

    def delete_insert(self) -> int:
        partner = f"SELECT 1 FROM {self._staged} AS s WHERE {self._match}"
        self._target.change(f"DELETE FROM {self._target.table} AS t WHERE EXISTS ({partner})", self._rows)
        return self._insert(unless=None)

    def _update(self, changes: Sequence[str], match: str, unchanged: Sequence[str]) -> int:
        if not unchanged:
            return 0
        differs = f"CASE {' '.join(f'WHEN NOT ({same}) THEN TRUE' for same in unchanged)} ELSE FALSE END"
        update = f"UPDATE {self._target.table} AS t SET {', '.join(changes)} FROM {self._staged} AS s"
        return self._target.change(f"{update} WHERE {match} AND {differs}", self._rows)

    def _insert(self, *, unless: str | None) -> int:
        names = [column.name for column in self._columns]
        where = f" WHERE {self._target.unmatched(self._staged, unless)}" if unless else ""
        select = f"SELECT {quote_names(names)} FROM {self._staged} AS s{where}"
        return self._target.insert_from(self._target.table, names, select, self._rows)
