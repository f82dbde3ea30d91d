"""Tells from statistics whether any row of a file or row group can pass a filter.

"No" is a proof. Whatever is unknown makes the answer "maybe".
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Self, TypeAlias

import pyarrow as pa

from headrace.classes import dataclass
from headrace.filters.evaluate import like
from headrace.filters.tree import Compare, CompareColumns, Filter, In, IsNull, Like, Operator
from headrace.sql.logic import And, Or

_TICKS_A_MILLISECOND = {"s": 0, "ms": 1, "us": 1_000, "ns": 1_000_000}
_MOSTLY = 0.75


@dataclass(frozen=True)
class Statistics:
    """What is known of one column. None is unknown.

    The bounds have the column's type, except that those of text may be binary. They need not occur in the column.
    """

    minimum: pa.Scalar | None = None
    maximum: pa.Scalar | None = None
    null_count: int | None = None
    row_count: int | None = None
    truncated: bool = False
    """Text bounds may be only the start of the true ones, and timestamps cut to milliseconds."""
    may_have_nan: bool = True
    """Writers leave NaN out of the bounds of a floating-point column."""

    @classmethod
    def constant(cls, value: pa.Scalar) -> Self:
        """A column that has one value, or NULL, in every row: a partition value."""
        return cls(value, value, 0 if value.is_valid else 1, 1, may_have_nan=False)

    @cached_property
    def only_nulls(self) -> bool:
        return self.null_count is not None and self.null_count == self.row_count

    @cached_property
    def bounds(self) -> tuple[Any, Any]:
        """Python values between which all values but NaN lie, in DuckDB's order. None is no bound."""
        low, high = _key(self.minimum), _key(self.maximum)
        known = self.maximum if high is not None else self.minimum
        if known is None:
            return None, None
        if self.truncated and isinstance(high, bytes):
            return low, high + b"\xff"
        if self.truncated and pa.types.is_timestamp(known.type):
            slack = _TICKS_A_MILLISECOND[known.type.unit]
            return None if low is None else low - slack, None if high is None else high + slack
        return low, high


Pruner: TypeAlias = Callable[[Mapping[str, Statistics]], bool]
"""Whether a row may pass, given statistics by column. A column that is left out is unknown."""

_RangeTest: TypeAlias = Callable[[Any, Any], bool]
_UNKNOWN = Statistics()


def pruner_of(tree: Filter) -> Pruner:
    """Prepare `tree` once, for any number of files."""
    match tree:
        case And(parts) | Or(parts):
            pruners = [pruner_of(part) for part in parts]
            join = all if isinstance(tree, And) else any
            return lambda known: join(pruner(known) for pruner in pruners)
        case IsNull(column, negated=False):
            return lambda known: known.get(column, _UNKNOWN).null_count != 0
        case IsNull(column, negated=True):
            return _on(column, lambda low, high: True)
        case Compare(column, operator, value):
            key = _key(value)
            by_range = _on(column, lambda low, high: _may_hold(low, high, operator, key, key))
            if pa.types.is_floating(value.type) and operator in (">", ">=", "<>"):
                return lambda known: by_range(known) or _may_hold_nan(known.get(column, _UNKNOWN))
            return by_range
        case CompareColumns(column, operator, other):
            return lambda known: _may_compare(known.get(column, _UNKNOWN), operator, known.get(other, _UNKNOWN))
        case In(column, values, negated):
            return _on(column, _in_list(values, negated))
        case Like(column, pattern, negated):
            return _on(column, _like(pattern, negated))
    raise TypeError(tree)


def are_apart(pieces: Iterable[Statistics]) -> bool:
    """Whether a list of a column's values is likely to miss some pieces, as when they are sorted or partitioned by it.

    Where values fall at random, the range that all pieces share is most of the whole range.
    """
    shared = whole = None
    for low, high in (piece.bounds for piece in pieces):
        if low is not None and high is not None:
            shared = (max(shared[0], low), min(shared[1], high)) if shared else (low, high)
            whole = (min(whole[0], low), max(whole[1], high)) if whole else (low, high)
            if shared[0] > shared[1]:
                return True
    if shared is None or whole is None or isinstance(shared[0], bytes):
        return False
    return float(shared[1] - shared[0]) < _MOSTLY * float(whole[1] - whole[0])


def _on(column: str, test: _RangeTest) -> Pruner:
    def may_match(known: Mapping[str, Statistics]) -> bool:
        statistics = known.get(column, _UNKNOWN)
        return not statistics.only_nulls and test(*statistics.bounds)

    return may_match


def _may_hold_nan(statistics: Statistics) -> bool:
    return statistics.may_have_nan and not statistics.only_nulls


def _may_compare(left: Statistics, operator: Operator, right: Statistics) -> bool:
    return not left.only_nulls and not right.only_nulls and _may_hold(*left.bounds, operator, *right.bounds)


def _may_hold(low: Any, high: Any, operator: Operator, other_low: Any, other_high: Any) -> bool:
    """Whether a value of the first range can stand in this relation to one of the second."""
    match operator:
        case "<" | "<=":
            return low is None or other_high is None or low < other_high or (operator == "<=" and low == other_high)
        case ">" | ">=":
            return _may_hold(other_low, other_high, "<" if operator == ">" else "<=", low, high)
        case "=":
            starts_in_time = _may_hold(low, high, "<=", other_low, other_high)
            return starts_in_time and _may_hold(other_low, other_high, "<=", low, high)
        case "<>":
            return low is None or not low == high == other_low == other_high


def _in_list(values: pa.Array, negated: bool) -> _RangeTest:
    members = _keys(values.sort())

    def test(low: Any, high: Any) -> bool:
        first = 0 if low is None else bisect_left(members, low)
        some_inside = first < len(members) and (high is None or members[first] <= high)
        return not (some_inside and low is not None and low == high) if negated else some_inside

    return test


def _like(pattern: str, negated: bool) -> _RangeTest:
    prefix = pattern.replace("_", "%").partition("%")[0].encode()
    matches = like(pattern)

    def test(low: Any, high: Any) -> bool:
        if low is not None and low == high:
            return bool(matches(pa.array([low], pa.string()))[0].as_py() != negated)
        # No UTF-8 text holds the byte FF, so every text with the prefix sorts below the prefix and that byte.
        return negated or _may_hold(low, high, "=", prefix, prefix + b"\xff")

    return test


def _key(value: pa.Scalar | None) -> Any:
    if value is None or not value.is_valid:
        return None
    if pa.types.is_temporal(value.type):
        return value.value
    key = value.as_buffer().to_pybytes() if pa.types.is_string(value.type) else value.as_py()
    return key if key == key else None


def _keys(values: pa.Array) -> list[Any]:
    """Return sortable Python values. Times are numbers, as Python's hold no nanoseconds or distant years."""
    if pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    elif pa.types.is_string(values.type):
        values = values.view(pa.binary())
    keys: list[Any] = values.to_pylist()
    return keys
