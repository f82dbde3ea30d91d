"""Applies a filter to Arrow batches, with DuckDB's meaning."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from headrace.filters.patterns import like
from headrace.filters.prune import Pruner, Statistics, pruner_of
from headrace.filters.tree import Compare, CompareColumns, Filter, In, IsNull, Like, columns_of
from headrace.sql.logic import And, Or, leaves

Mask: TypeAlias = Callable[[pa.RecordBatch], pa.Array]
"""True for the rows that pass; false or NULL for the others, as `RecordBatch.filter` takes it."""

_Test: TypeAlias = Callable[[pa.Array], pa.Array]

_KERNELS = {"=": "equal", "<>": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}

_LONGEST_HASHED_LIST = 20_000
"""Arrow hashes a list anew for every batch. A longer one is sorted once, and searched."""

_FEW_ALTERNATIVES = 16
"""With more, such as ranges of keys, each row is tested only against those that are near it."""
_FEW_ROWS = 4096


def mask_of(tree: Filter) -> Mask:
    """Prepare `tree` once, for any number of batches that have the columns it names."""
    match tree:
        case And(parts):
            return _joined(list(map(mask_of, parts)), pc.and_kleene, when_empty=True)
        case Or(parts):
            return _any_of(_with_lists(parts))
        case CompareColumns(column, operator, other):
            return lambda batch: pc.call_function(_KERNELS[operator], [batch.column(column), batch.column(other)])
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


def _on(column: str, test: _Test, negated: bool = False) -> Mask:
    return lambda batch: pc.invert(test(batch.column(column))) if negated else test(batch.column(column))


def _joined(masks: Sequence[Mask], join: Callable[[pa.Array, pa.Array], pa.Array], *, when_empty: bool) -> Mask:
    if not masks:
        return lambda batch: pa.repeat(when_empty, batch.num_rows)
    return lambda batch: reduce(join, (mask(batch) for mask in masks))


def _any_of(alternatives: Sequence[Filter]) -> Mask:
    tree, masks = Or(tuple(alternatives)), list(map(mask_of, alternatives))
    keys = list(dict.fromkeys(leaf.column for leaf in leaves(tree) if isinstance(leaf, Compare)))
    if len(masks) <= _FEW_ALTERNATIVES or not keys:
        return _joined(masks, pc.or_kleene, when_empty=False)
    columns, tests = list(columns_of(tree)), list(zip(map(pruner_of, alternatives), masks, strict=True))

    def mask(batch: pa.RecordBatch) -> pa.Array:
        order = pc.sort_indices(batch.select(keys), [(key, "ascending") for key in keys]).cast(pa.int64())
        found = pa.concat_arrays(list(_by_halves(batch.select(columns).take(order), keys, tests)))
        return found.take(pc.inverse_permutation(order))

    return mask


def _by_halves(rows: pa.RecordBatch, keys: Sequence[str], tests: Sequence[tuple[Pruner, Mask]]) -> Iterator[pa.Array]:
    """Yield the mask of sorted rows in pieces. Each piece meets only the alternatives that may match it."""
    known = {key: Statistics(*pc.min_max(rows[key]).values(), rows[key].null_count, len(rows)) for key in keys}
    near = [(may_match, mask) for may_match, mask in tests if may_match(known)]
    if len(near) <= _FEW_ALTERNATIVES or len(rows) <= _FEW_ROWS:
        yield _joined([mask for _, mask in near], pc.or_kleene, when_empty=False)(rows)
    else:
        yield from _by_halves(rows[: len(rows) // 2], keys, near)
        yield from _by_halves(rows[len(rows) // 2 :], keys, near)


def _with_lists(alternatives: Sequence[Filter]) -> list[Filter]:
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
