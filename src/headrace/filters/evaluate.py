"""Applies a filter to Arrow batches, with DuckDB's meaning."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from headrace.filters.tree import Compare, CompareByKey, CompareColumns, Filter, In, IsNull, Like, columns_of
from headrace.sql.logic import And, Or, all_of, leaves

Mask: TypeAlias = Callable[[pa.RecordBatch], pa.Array]
"""True for the rows that pass; false or NULL for the others, as `RecordBatch.filter` takes it."""

_Test: TypeAlias = Callable[[pa.Array], pa.Array]

_KERNELS = {"=": "equal", "<>": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}

_LONGEST_HASHED_LIST = 20_000
"""Arrow hashes a list anew for every batch. A longer one is sorted once, and searched."""

_MANY_LEAVES = 8
"""From this size on, it pays to take out the rows that a condition has to see."""


def mask_of(tree: Filter) -> Mask:
    """Prepare `tree` once, for any number of batches that have the columns it names."""
    match tree:
        case And((*first, Or() as last)) if first and len(list(leaves(last))) >= _MANY_LEAVES:
            return _in_turn(all_of(first), last)
        case And(parts):
            return _joined(parts, pc.and_kleene, when_empty=True)
        case Or(parts):
            return _joined(_with_lists(parts), pc.or_kleene, when_empty=False)
        case CompareColumns(column, operator, other):
            return lambda batch: pc.call_function(_KERNELS[operator], [batch.column(column), batch.column(other)])
        case CompareByKey(column, operator, other, keys, values):
            return lambda batch: pc.call_function(
                _KERNELS[operator], [batch.column(column), values.take(pc.index_in(batch.column(other), keys))]
            )
        case Compare(column, ">" | ">=" as operator, value) if pa.types.is_floating(value.type):
            # NaN is above every number, and Arrow's comparisons are false for it.
            opposite = pc.less_equal if operator == ">" else pc.less
            return _on(column, lambda values: opposite(values, value), negated=True)
        case Compare(column, operator, value):
            return _on(column, lambda values: pc.call_function(_KERNELS[operator], [values, value]))
        case In(column, values, negated):
            return _on(column, _membership(values), negated)
        case IsNull(column, negated):
            return _on(column, pc.is_null, negated)
        case Like(column, pattern, negated):
            return _on(column, like(pattern), negated)
    raise TypeError(tree)


def like(pattern: str) -> _Test:
    """The test of text against a LIKE pattern that has no escape character."""
    core = pattern.strip("%")
    if core and not {"%", "_"} & set(core) and core != pattern:
        at_one_end = pc.ends_with if pattern[0] == "%" else pc.starts_with
        kernel = pc.match_substring if pattern[0] == pattern[-1] else at_one_end
        return lambda values: kernel(values, core)
    regex = "".join({"%": ".*", "_": "."}.get(char, rf"\x{{{ord(char):x}}}") for char in pattern)
    return lambda values: pc.match_substring_regex(values, rf"(?s)\A{regex}\z")


def _on(column: str, test: _Test, negated: bool = False) -> Mask:
    return lambda batch: pc.invert(test(batch.column(column))) if negated else test(batch.column(column))


def _joined(parts: Iterable[Filter], join: Callable[[pa.Array, pa.Array], pa.Array], *, when_empty: bool) -> Mask:
    masks = [mask_of(part) for part in parts]
    if not masks:
        return lambda batch: pa.repeat(when_empty, batch.num_rows)
    return lambda batch: reduce(join, (mask(batch) for mask in masks))


def _in_turn(first: Filter, second: Filter) -> Mask:
    """Test `second` only on the rows that pass `first`. Nested ranges of keys then take a few tests a row."""
    passes_first, passes_second, columns = mask_of(first), mask_of(second), list(columns_of(second))

    def mask(batch: pa.RecordBatch) -> pa.Array:
        passed = passes_first(batch).fill_null(False)
        if not passed.true_count:
            return passed
        return pc.replace_with_mask(passed, passed, passes_second(batch.select(columns).filter(passed)))

    return mask


def _with_lists(alternatives: Iterable[Filter]) -> list[Filter]:
    """`a = 1 OR a = 2` becomes `a IN (1, 2)`, which takes one pass over the column however long it is."""
    lists: dict[str, list[pa.Scalar]] = {}
    others: list[Filter] = []
    for part in alternatives:
        if isinstance(part, Compare) and part.operator == "=" and not pa.types.is_floating(part.value.type):
            lists.setdefault(part.column, []).append(part.value)
        else:
            others.append(part)
    return [*(In(column, pa.array(values, values[0].type)) for column, values in lists.items()), *others]


def _membership(members: pa.Array) -> _Test:
    if len(members) <= _LONGEST_HASHED_LIST:
        return lambda values: pc.if_else(pc.is_valid(values), pc.is_in(values, members), None)
    ordered = _searchable(members).sort()

    def search(values: pa.Array) -> pa.Array:
        keys = _searchable(values)
        places = pc.search_sorted(ordered[:-1], keys)
        return pc.equal(ordered.take(places), keys)

    return search


def _searchable(values: pa.Array) -> pa.Array:
    """Return the values in a form that Arrow can search: decimals as their bytes."""
    if pa.types.is_decimal(values.type):
        return values.view(pa.binary(values.type.byte_width)).cast(pa.binary())
    return values
