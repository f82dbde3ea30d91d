"""Ranges of keys as a filter, which means the same to a source and to a sink, whatever their collations."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from headrace.filters import TRUE, Compare, Filter, IsNull, all_of, any_of
from headrace.run.mirrors.key_ranges import Key, KeyRanges

_MOST_SPANS = 2_000
"""A longer filter takes a database more time to plan than the rows between its spans take to read."""
_GROUP = 8

_Span = tuple[int, int]


def filter_for(ranges: KeyRanges, chosen: Sequence[int], names: Sequence[str]) -> Filter:
    """Return a filter for the rows of some ranges, given by their rising numbers. `names` are the key's columns.

    If there are very many, it takes in the ranges that lie in the smallest gaps between them.
    """
    key = pa.schema(zip(names, ranges.key.types, strict=True))
    starts: list[Key | None] = [None, *ranges.bounds, None]
    return _nested([(starts[first], starts[end]) for first, end in _spans(chosen)], key)


def _spans(chosen: Sequence[int]) -> list[_Span]:
    """Return the first number of each run of ranges, and the one after its last."""
    gaps = [(after - before, before + 1, after) for before, after in pairwise(chosen) if after > before + 1]
    widest = sorted(number for _, *ends in sorted(gaps)[-_MOST_SPANS:] for number in ends)
    edges = [chosen[0], *widest, chosen[-1] + 1] if chosen else []
    return list(zip(edges[::2], edges[1::2], strict=True))


def _nested(spans: Sequence[tuple[Key | None, Key | None]], key: pa.Schema) -> Filter:
    """Put spans in groups, each behind a test of its extent, so that a scan with no index makes few tests a row."""
    if len(spans) <= _GROUP:
        return any_of(_between(start, end, key) for start, end in spans)
    size, groups = -(-len(spans) // _GROUP), []
    for first in range(0, len(spans), size):
        some = spans[first : first + size]
        extent = _between(some[0][0], some[-1][1], key)
        groups.append(all_of([extent, _nested(some, key)]))
    return any_of(groups)


def _between(start: Key | None, end: Key | None, key: pa.Schema) -> Filter:
    fields = list(key)
    if start is None:
        return TRUE if end is None else _below(end, fields, may_be_null=True)
    return all_of([_from(start, fields), TRUE if end is None else _below(end, fields, may_be_null=False)])


def _from(bound: Key, fields: Sequence[pa.Field]) -> Filter:
    """`(a, b) >= (1, 2)` is `a >= 1 AND (a > 1 OR b >= 2)`, whose first part an index serves."""
    name, value = fields[0].name, pa.scalar(bound[0], fields[0].type)
    if len(fields) == 1:
        return Compare(name, ">=", value)
    return all_of([Compare(name, ">=", value), any_of([Compare(name, ">", value), _from(bound[1:], fields[1:])])])


def _below(bound: Key, fields: Sequence[pa.Field], *, may_be_null: bool) -> Filter:
    name, value = fields[0].name, pa.scalar(bound[0], fields[0].type)
    below: Filter = Compare(name, "<", value)
    if len(fields) > 1:
        below = all_of([Compare(name, "<=", value), any_of([below, _below(bound[1:], fields[1:], may_be_null=True)])])
    return any_of([IsNull(name), below]) if may_be_null else below
