"""Turns a predicate on a table, or a region of watermark values, into the typed filter that connectors see.

For a region, `columns` are the watermark columns, in their order, with today's types.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

import pyarrow as pa

from headrace.classes import dataclass
from headrace.contract import Window
from headrace.contract.engine import Binder, BindError
from headrace.filters import FALSE, TRUE, CompareColumns, Filter, In, IsNull, Like, Operator, all_of, any_of, map_leaves
from headrace.plan.coercion import Untranslatable, as_range, beside, compare, is_comparable, members, nearest_mark
from headrace.sql.column_refs import Origin
from headrace.sql.filtered_inputs import table_of
from headrace.sql.predicates import Atom, DynamicFilter, Opaque, Pair, Predicate, Test
from headrace.sql.type_names import type_name
from headrace.state.checkpoint import LowerBound, LowerBounds, Region
from headrace.state.marks import Mark
from headrace.state.parts import of_column

_PATTERNS = {"starts_with": "{}%", "ends_with": "%{}", "contains": "%{}%"}
_PERIOD_TYPES = {"year": (pa.int64(), "BIGINT"), "date": (pa.date32(), "DATE")}


@dataclass(frozen=True)
class JoinKeys:
    """The distinct values of a column; or, when there are too many, only the least and the greatest."""

    values: pa.Array
    is_range: bool = False


@dataclass(frozen=True)
class Bound:
    """A predicate as a typed filter. `loss` says why it lets more rows through, if it does."""

    filter: Filter
    loss: str | None


def bind(predicate: Predicate, schema: pa.Schema, binder: Binder, keys: Mapping[Origin, JoinKeys]) -> Bound:
    binding = _Binding(schema, binder, keys, losses=[])
    return Bound(map_leaves(predicate, binding.weakest), next(iter(binding.losses), None))


@dataclass(frozen=True)
class _Binding:
    schema: pa.Schema
    binder: Binder
    keys: Mapping[Origin, JoinKeys]
    losses: list[str]

    def weakest(self, atom: Atom) -> Filter:
        try:
            return self._atom(atom)
        except Untranslatable as error:
            self.losses.append(str(error))
        except BindError as error:
            self.losses.append(f"its constant does not fit the column ({error})")
        return TRUE

    def _atom(self, atom: Atom) -> Filter:
        match atom:
            case Opaque(reason):
                raise Untranslatable(reason)
            case Pair(left, operator, right):
                kind = self._comparable(left.name)
                if kind != self._comparable(right.name) or pa.types.is_floating(kind):
                    raise Untranslatable("it compares two columns of different or floating-point types")
                return CompareColumns(left.name, cast("Operator", operator), right.name)
            case DynamicFilter(ref, origin):
                return self._dynamic_filter(ref.name, origin)
            case Test(subject) if subject.period:
                return self._period(atom)
            case Test(subject, "null", _, negated):
                return IsNull(subject.ref.name, negated)
            case Test(subject):
                return self._test(atom, self._comparable(subject.ref.name), subject.ref.type)

    def _comparable(self, column: str) -> pa.DataType:
        kind = self.schema.field(column).type
        if not is_comparable(kind):
            raise Untranslatable(f"values of the type {type_name(kind)} are compared only by the engine")
        return kind

    def _dynamic_filter(self, column: str, origin: Origin) -> Filter:
        kind = self._comparable(column)
        if origin not in self.keys or pa.types.is_floating(kind):
            raise Untranslatable(f"'{table_of(origin)}' is not read first, so its keys are not known")
        keys = self.keys[origin]
        if keys.is_range:
            return all_of([compare(column, kind, ">=", keys.values[0]), compare(column, kind, "<=", keys.values[1])])
        return _in(column, kind, keys.values, negated=False)

    def _period(self, test: Test) -> Filter:
        subject = test.subject
        kind = self.schema.field(subject.ref.name).type
        if not (pa.types.is_date32(kind) or (pa.types.is_timestamp(kind) and kind.unit != "ns")):
            raise Untranslatable(f"the period of a {subject.ref.type} column is not one range of it")
        if subject.period == "year" and (test.negated or test.operator not in ("=", "in", "between")):
            self.losses.append("the range also holds infinite dates, which have no year")
        start_type = subject.ref.type if "ZONE" in (subject.ref.type or "") else "TIMESTAMP"
        result_types = _PERIOD_TYPES.get(subject.period or "", (pa.timestamp("us"), start_type))
        on_period = IsNull("", test.negated) if test.operator == "null" else None
        bound = on_period or self._test(test, *result_types)
        return map_leaves(map_leaves(bound, lambda leaf: as_range(leaf, subject)), self._atom)

    def _test(self, test: Test, kind: pa.DataType, column_type: str | None) -> Filter:
        column, operator, negated = test.subject.ref.name, test.operator, test.negated
        if operator == "true":
            if not pa.types.is_boolean(kind):
                raise Untranslatable("the column is not a boolean")
            return compare(column, kind, "=", self.binder.coerce(column_type, [str(not negated)])[0])
        values = self._constants(test, column_type)
        if operator == "in":
            return FALSE if negated and values.null_count else _in(column, kind, values, negated)
        if operator == "between" and negated:
            return any_of([compare(column, kind, "<", values[0]), compare(column, kind, ">", values[1])])
        if operator == "between":
            return all_of([compare(column, kind, ">=", values[0]), compare(column, kind, "<=", values[1])])
        if operator == "same" and values.null_count:
            return IsNull(column, negated)
        if operator == "same" and negated:
            return any_of([compare(column, kind, "<>", values[0]), IsNull(column)])
        if operator == "like" or operator in _PATTERNS:
            return _like(test, kind, values[0])
        return compare(column, kind, "=" if operator == "same" else cast("Operator", operator), values[0])

    def _constants(self, test: Test, column_type: str | None) -> pa.Array:
        values = self.binder.coerce(column_type, test.constants)
        if pa.types.is_decimal(values.type) and values.type.precision == 38:
            # Out of digits, DuckDB cuts the scale of a list, but not that of a comparison.
            for constant, value in zip(test.constants, values, strict=True):
                alone = self.binder.coerce(None, [constant])
                if pa.types.is_decimal(alone.type) and alone[0].as_py() != value.as_py():
                    raise Untranslatable("the constant has more digits than fit beside the column's")
        return values


def _in(column: str, kind: pa.DataType, values: pa.Array, negated: bool) -> Filter:
    if pa.types.is_floating(kind):
        parts = [compare(column, kind, "<>" if negated else "=", value) for value in values]
        return all_of(parts) if negated else any_of(parts)
    if len(found := members(kind, values)):
        return In(column, found, negated)
    return IsNull(column, negated=True) if negated else FALSE


def _like(test: Test, kind: pa.DataType, value: pa.Scalar) -> Filter:
    if not value.is_valid:
        return FALSE
    text = value.as_py()
    if not (pa.types.is_string(kind) and isinstance(text, str)) or "\0" in text:
        raise Untranslatable("it is not a pattern on plain text")
    if test.operator != "like" and ("%" in text or "_" in text):
        raise Untranslatable("the text holds % or _, which a pattern would take as wildcards")
    return Like(test.subject.ref.name, _PATTERNS.get(test.operator, "{}").format(text), test.negated)


def within(region: Region, columns: pa.Schema) -> Filter:
    first = columns.field(0)
    parts = [
        TRUE if region.floors is None else any_of(_past(field, region.floors.get(field.name)) for field in columns),
        TRUE if region.ceiling is None else all_of(_up_to(field, region.ceiling.get(field.name)) for field in columns),
        TRUE if region.start is None else _compared(first, ">=", region.start),
        TRUE if region.end is None else _compared(first, "<", region.end),
    ]
    return all_of(parts)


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


def window_by_part(regions: Sequence[tuple[Region, pa.Schema]]) -> Window | None:
    """Return the window that covers all the regions. Its filter leaves the floors of the parts to each cursor."""
    window = window_of([(Region(start=region.start, end=region.end), columns) for region, columns in regions])
    columns = regions[0][1]
    if len(columns) > 1 or any(other != columns for _, other in regions):
        return window
    [field] = columns
    floors = [of_column(region.floors or {}, field.name) for region, _ in regions]
    starts = {
        part: {field.name: nearest_mark(field.type, min(each[part].mark for each in floors))[0]}
        for part in floors[0]
        if all(part in each for each in floors)
    }
    return replace(window or Window(TRUE), parts=starts) if starts else window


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
