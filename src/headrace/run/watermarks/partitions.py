"""Finds the partitions that new rows touch. `delete_insert` replaces those whole, so it needs all their rows."""

from collections.abc import Sequence

from headrace.filters import Filter
from headrace.plan.binding import bind
from headrace.plan.scans import ScanPlanner
from headrace.plan.sinks import SinkKey
from headrace.run.numbered_rows import NumberedRows, RowFilter
from headrace.run.stream import ROW
from headrace.sql.column_refs import Subject
from headrace.sql.logic import all_of, any_of
from headrace.sql.predicates import Predicate, Test
from headrace.sql.quoting import quote_text

_LONGEST_LIST = 10_000
_MOST_PERIODS = 200
"""Past these, the second read is filtered by the least and the greatest value."""


class TouchedPartitions:
    """The distinct keys of some rows."""

    def __init__(self, keys: Sequence[SinkKey], numbered: NumberedRows, choice: RowFilter) -> None:
        self._keys = keys
        self._engine = numbered.engine
        # A row on which a key's expression fails is either dropped before it, or fails the run there.
        self._outputs = ", ".join(f"TRY({key.sql}) AS __hr_key{number}" for number, key in enumerate(keys))
        self._table = self._engine.store(
            f"SELECT DISTINCT * EXCLUDE ({ROW}) FROM {numbered.select(self._outputs, choice)}"
        )
        [(self.count,)] = self._engine.execute(f"SELECT count(*) FROM {self._table}")

    def filter(self, planner: ScanPlanner) -> Filter:
        """Return what the storage can be told of these partitions."""
        bases = {ref.name: ref for ref in planner.source.base}
        tests = [
            self._test(number, Subject(bases[key.subject.ref.base.column], key.subject.period))
            for number, key in enumerate(self._keys)
            if key.subject and key.subject.ref.base
        ]
        return bind(all_of(tests), planner.schema, planner.binder, {}).filter

    def _test(self, number: int, subject: Subject) -> Predicate:
        key, most = f"__hr_key{number}", _MOST_PERIODS if subject.period else _LONGEST_LIST
        found = self._engine.execute(f"SELECT DISTINCT CAST({key} AS VARCHAR) FROM {self._table} LIMIT {most + 1}")
        operator, values = "in", [value for (value,) in found if value is not None]
        if len(found) > most:
            extremes = f"SELECT CAST(min({key}) AS VARCHAR), CAST(max({key}) AS VARCHAR) FROM {self._table}"
            operator, values = "between", list(self._engine.execute(extremes)[0])
        [column] = self._engine.describe(f"SELECT {key} FROM {self._table}")
        constants = tuple(f"CAST({quote_text(value)} AS {column.type})" for value in values)
        tests = [Test(subject, operator, constants)] if values else []
        if self._engine.execute(f"SELECT 1 FROM {self._table} WHERE {key} IS NULL LIMIT 1"):
            tests.append(Test(subject, "null"))
        return any_of(tests)

    def among(self, numbered: NumberedRows) -> RowFilter:
        """Pick the rows that lie in these partitions."""
        same = " AND ".join(f"r.__hr_key{n} IS NOT DISTINCT FROM t.__hr_key{n}" for n in range(len(self._keys)))
        return RowFilter(
            only=numbered.numbers(f"FROM {numbered.select(self._outputs)} AS r SEMI JOIN {self._table} AS t ON {same}")
        )
