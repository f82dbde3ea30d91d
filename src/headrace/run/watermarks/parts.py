"""Filters and marks for a source that has a mark for each of its parts. `state/parts.py` names the marks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import pyarrow as pa

from headrace.batches import evened
from headrace.filters import FALSE, TRUE, Compare, Filter, In, IsNull, Operator, all_of, any_of
from headrace.filters.tree import CompareByKey
from headrace.plan.binding import within
from headrace.plan.coercion import beside, nearest_mark
from headrace.run.stream import Batches, Rows, closed_after
from headrace.run.watermarks.stats import marks_in
from headrace.state.checkpoint import LowerBounds, Marks, Region
from headrace.state.marks import Mark
from headrace.state.parts import SEEN, for_parts, key_of, of_column, parts_in

_BATCH_BYTES = 1 << 20


class PartFilters:
    """Turns regions with bounds for each part into filters, whose size does not depend on the number of parts."""

    def __init__(self, part: str, columns: pa.Schema) -> None:
        """`part` is the column that names a row's part, and `columns` are the watermark columns."""
        self.part = part
        self._columns = columns
        self._nearest = lru_cache(None)(nearest_mark)

    def within(self, region: Region) -> Filter:
        """Return the filter for the rows of a region. A ceiling by plain columns, as a limit sets, is every part's."""
        floors = TRUE if region.floors is None else self._past(region.floors)
        if region.ceiling is None or (region.ceiling and region.ceiling.keys() <= set(self._columns.names)):
            shared = Region(ceiling=region.ceiling, start=region.start, end=region.end)
            return all_of([floors, within(shared, self._columns)])
        in_range = within(Region(start=region.start, end=region.end), self._columns)
        return all_of([floors, self._up_to(region.ceiling), in_range])

    def marks_in(self, rows: Rows) -> Marks:
        """Return the greatest watermarks of each part."""
        schema = pa.schema([*self._columns, (self.part, pa.string())])
        greatest = _greatest(rows.through(partial(_greatest_of_each, schema), schema).table(), schema)
        marks: Marks = {}
        for batch in greatest.to_batches():
            for number, part in enumerate(batch.column(self.part).to_pylist()):
                own = marks_in(batch.slice(number, 1), self._columns.names)
                marks |= for_parts(own, [part]) or {key_of(part, ""): SEEN}
        return marks

    def _past(self, floors: LowerBounds) -> Filter:
        known = parts_in(floors)
        if not known:
            return TRUE
        alternatives: list[Filter] = [In(self.part, pa.array(known), negated=True)]
        for field in self._columns:
            own = of_column(floors, field.name)
            bounds: dict[str, tuple[Operator, Mark]] = {
                part: (">=" if floor.inclusive else ">", floor.mark) for part, floor in own.items()
            }
            unbounded = self._among([part for part in known if part not in own])
            alternatives += [self._compared(field, bounds), all_of([unbounded, IsNull(field.name, negated=True)])]
        return any_of(alternatives)

    def _up_to(self, ceiling: Marks) -> Filter:
        conditions = [self._among(parts_in(ceiling))]
        for field in self._columns:
            bounds: dict[str, tuple[Operator, Mark]] = {
                part: ("<=", mark) for part, mark in of_column(ceiling, field.name).items()
            }
            conditions.append(any_of([self._compared(field, bounds), IsNull(field.name)]))
        return all_of(conditions)

    def _among(self, parts: Sequence[str]) -> Filter:
        return In(self.part, pa.array(parts)) if parts else FALSE

    def _compared(self, field: pa.Field, bounds: Mapping[str, tuple[Operator, Mark]]) -> Filter:
        """Return the filter for the rows that meet the bound of their own part."""
        by_operator: dict[Operator, dict[str, pa.Scalar]] = {}
        for part, (operator, mark) in bounds.items():
            test = beside(field.name, operator, *self._nearest(field.type, mark))
            assert isinstance(test, Compare)
            by_operator.setdefault(test.operator, {})[part] = test.value
        return any_of(
            CompareByKey(field.name, operator, self.part, pa.array(values), pa.array(values.values(), field.type))
            for operator, values in by_operator.items()
        )


def in_large_batches(batches: Batches) -> Batches:
    """Join small batches, as a look-up of the parts' bounds costs much the same for one row as for thousands."""
    with closed_after(batches):
        yield from evened((batch for batch in batches), _BATCH_BYTES)


def _greatest_of_each(schema: pa.Schema, batches: Batches) -> Batches:
    for batch in batches:
        yield from _greatest(pa.table(batch), schema).to_batches()


def _greatest(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Return a row for each part. `schema` has the watermark columns, and then the part's."""
    *columns, part = schema.names
    found = rows.group_by(part, use_threads=False).aggregate([(name, "max") for name in columns])
    return pa.table([*(found[f"{name}_max"] for name in columns), found[part]], schema=schema)
