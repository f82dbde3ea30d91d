"""The statements that match staged rows with a table's rows by key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic

from headrace.connectors.database.dialect import C
from headrace.connectors.database.failures import cannot_hold
from headrace.connectors.database.names import require_column
from headrace.connectors.database.target import R, SinkTable
from headrace.contract import Outcome, Versions, Write
from headrace.sql.quoting import quote_names


class Keyed(Generic[C, R]):
    """Joins the table, as `t`, with the staged rows, as `s`. `columns` are those that the rows go into."""

    def __init__(self, target: SinkTable[C, R], rows: R, columns: Sequence[C], keys: Iterable[str]) -> None:
        self._target = target
        self._rows = rows
        self._keys = _named(keys, columns)
        self._columns = [column for column in columns if not column.generated]
        self._values = [column for column in self._columns if column not in self._keys]
        self._staged = target.relation(rows, columns, self._keys)
        self._match = target.same_key(self._keys, rows)

    def merge(self, lacking: Sequence[C], write: Write) -> Outcome:
        """Update the rows that differ, and insert new ones. `lacking` are columns of the table that become NULL."""
        kept, uncompared = _named(write.insert_only, self._columns), _named(write.uncompared, self._columns)
        values = [column for column in self._updatable() if column not in kept]
        unchanged = [self._target.same_value(column) for column in values if column not in uncompared]
        unchanged += (f"{column.sql(table='t')} IS NULL" for column in lacking)
        changes = _assignments(values, lacking)
        updated = self._update(changes, f"{self._match} AND {_differs(unchanged)}") if unchanged else 0
        return Outcome(self._insert_unmatched(self._match), updated, 0)

    def overwrite(self, lacking: Sequence[C]) -> Outcome:
        """Merge, but update equal rows too: to a database, -0.0 equals 0.0. New rows may share a key."""
        condition = self._target.better_renewed(self._columns)
        renewed = self.delete(f" AND ({condition})") if condition else 0
        keys = [key for key in self._keys if key in self._columns and self._target.has_spellings(key)]
        updated = self._update(_assignments([*keys, *self._updatable()], lacking), self._match)
        with self._target.new_rows(self._rows, self._match) as rows:
            inserted = self._insert_unmatched(self._match) if rows is None else self.insert(rows)
        return Outcome(inserted - renewed, updated + renewed, 0)

    def passes_unique_value(self) -> bool:
        """Whether a row to be updated takes a unique value from the row of another key, on which UPDATE may fail."""
        target, known = self._target, {column.name: column for column in self._columns}
        for names in target.unique_keys():
            if known.keys() >= set(names) and not {key.name for key in self._keys} <= set(names):
                same = " AND ".join(f"{known[name].sql(table='t')} = {known[name].sql(table='s')}" for name in names)
                pairs = f"SELECT 1 FROM {target.table} AS t JOIN {self._staged} AS s ON {same}"
                own_row = f"SELECT 1 FROM {target.table} AS t WHERE {self._match}"
                if target.finds(f"{pairs} WHERE ({self._match}) IS NOT TRUE AND EXISTS ({own_row})", self._rows):
                    return True
        return False

    def add_versions(self, write: Write) -> Outcome:
        versions, uncompared = write.versions or Versions(), _named(write.uncompared, self._columns)
        start, end, current = _named((versions.valid_from, versions.valid_to, versions.is_current), self._columns)
        match = f"{self._match} AND {current.sql(table='t')}"
        changes = {end.name: start.sql(table="s"), current.name: "FALSE"}
        unchanged = [self._target.same_value(c) for c in self._values if c not in (start, end, current, *uncompared)]
        ended = self._update(changes, f"{match} AND {_differs(unchanged)}") if unchanged else 0
        return Outcome(self._insert_unmatched(match), ended, 0)

    def delete(self, condition: str = "") -> int:
        """Delete the table's rows that have a staged key."""
        return self._target.delete(self._staged, self._match + condition, self._rows)

    def insert(self, rows: R, where: str = "") -> int:
        names = [column.name for column in self._columns]
        select = f"SELECT {quote_names(names)} FROM {self._staged} AS s{where}"
        return self._target.insert_from(self._target.table, names, select, rows)

    def _insert_unmatched(self, match: str) -> int:
        return self.insert(self._rows, f" WHERE {self._target.unmatched(self._staged, match)}")

    def _updatable(self) -> list[C]:
        """Return the values that UPDATE can set. Raises if another one would have to change."""
        target = self._target
        pairs = f"SELECT 1 FROM {target.table} AS t JOIN {self._staged} AS s ON {self._match}"
        for column in self._values:
            if column.insert_only and target.finds(f"{pairs} WHERE NOT ({target.same_value(column)})", self._rows):
                detail = "it is an identity that cannot be updated, and a row has another value than the stored one"
                raise cannot_hold(column.name, detail, "Leave the column out, or merge by it.")
        return [column for column in self._values if not column.insert_only]

    def _update(self, values: Mapping[str, str], where: str) -> int:
        return self._target.update(values, self._staged, where, self._rows) if values else 0


def _named(names: Iterable[str], columns: Sequence[C]) -> list[C]:
    known = {column.name: column for column in columns}
    return [known[require_column(name, known, f"The rows have no column '{name}'.")] for name in names]


def _assignments(values: Sequence[C], lacking: Sequence[C]) -> dict[str, str]:
    return {c.name: c.sql(table="s") for c in values} | {c.name: "NULL" for c in lacking}


def _differs(unchanged: Sequence[str]) -> str:
    return f"CASE {' '.join(f'WHEN NOT ({same}) THEN TRUE' for same in unchanged)} ELSE FALSE END"
