"""Regions of watermark values as filters. `columns` are the watermark columns, in their order, with today's types."""

import pyarrow as pa

from headrace.contract import Window
from headrace.filters import TRUE, Filter, IsNull, Operator, all_of, any_of
from headrace.plan.coercion import beside, nearest_mark
from headrace.state.checkpoint import LowerBound, LowerBounds, Marks, Region
from headrace.state.marks import Mark


def within(region: Region, columns: pa.Schema) -> Filter:
    first = columns.field(0)
    parts = [
        TRUE if region.floors is None else any_of(_past(field, region.floors.get(field.name)) for field in columns),
        TRUE if region.ceiling is None else all_of(_up_to(field, region.ceiling.get(field.name)) for field in columns),
        TRUE if region.start is None else _compared(first, ">=", region.start),
        TRUE if region.end is None else _compared(first, "<", region.end),
    ]
    return all_of(parts)


def beyond(marks: Marks, columns: pa.Schema) -> Filter:
    return within(Region(floors={column: LowerBound(mark, False) for column, mark in marks.items()}), columns)


def from_floors_on(floors: LowerBounds, columns: pa.Schema) -> Filter:
    return within(Region(floors={column: LowerBound(floor.mark, True) for column, floor in floors.items()}), columns)


def unmarked(columns: pa.Schema) -> Filter:
    return all_of(IsNull(name) for name in columns.names)


def window_of(regions: list[tuple[Region, pa.Schema]]) -> Window | None:
    """Return the window that covers all the regions. None is the whole source."""
    either = any_of(within(region, columns) for region, columns in regions)
    if either == TRUE:
        return None
    columns = regions[0][1]
    if any(other != columns for _, other in regions):
        return Window(either)
    first = columns.field(0)
    start = {}
    for field in columns:
        lows = [region.start if region.start and field == first else _floor(region, field) for region, _ in regions]
        if all(lows):
            start[field.name] = nearest_mark(field.type, min(filter(None, lows)))[0]
    ends = [region.end for region, _ in regions]
    end = {first.name: nearest_mark(first.type, max(filter(None, ends)))[0]} if all(ends) else {}
    return Window(either, start, end)


def _floor(region: Region, field: pa.Field) -> Mark | None:
    floor = (region.floors or {}).get(field.name)
    return floor.mark if floor else None


def _past(field: pa.Field, floor: LowerBound | None) -> Filter:
    if floor is None:
        return IsNull(field.name, negated=True)
    return _compared(field, ">=" if floor.inclusive else ">", floor.mark)


def _up_to(field: pa.Field, mark: Mark | None) -> Filter:
    return any_of([_compared(field, "<=", mark), IsNull(field.name)]) if mark else IsNull(field.name)


def _compared(field: pa.Field, operator: Operator, mark: Mark) -> Filter:
    return beside(field.name, operator, *nearest_mark(field.type, mark))
