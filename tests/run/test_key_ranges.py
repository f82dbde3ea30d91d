"""Ranges of keys hold each key once, and a filter for some of them keeps just their rows."""

import random
from bisect import bisect_right
from itertools import product

import pyarrow as pa
import pytest

from headrace.contract import Checksum
from headrace.errors import RunError
from headrace.filters.duckdb_sql import to_sql
from headrace.run.mirrors import range_filters
from headrace.run.mirrors.key_ranges import KeyRanges, stored_ranges
from headrace.state.checkpoint import MirrorState
from headrace.testing.oracle import answer

KEY = pa.schema([("a", pa.int64()), ("b", pa.string())])
KEYS = list(product([None, -(2**63), 0, 1, 2, 7, 2**63 - 1], [None, "", " ", "B", "a", "a ", "é", "😀"]))
ROWS = pa.table(list(zip(*KEYS, strict=True)), schema=KEY)


def in_order(key):
    return tuple((value is not None, value.encode() if isinstance(value, str) else value or 0) for value in key)


def draw(seed):
    chance = random.Random(seed)
    bounds = sorted(chance.sample([key for key in KEYS if None not in key], chance.randrange(40)), key=in_order)
    chosen = [number for number in range(len(bounds) + 1) if chance.random() < 0.5]
    checksums = [Checksum(chance.randrange(9), chance.randrange(2**64)) for _ in range(len(bounds) + 1)]
    return KeyRanges(KEY, bounds, checksums), chosen


def passing(ranges, chosen):
    test = to_sql(range_filters.filter_for(ranges, chosen, KEY.names))
    return {(row["a"], row["b"]) for row in answer(f"FROM t WHERE {test}", t=ROWS).to_pylist()}


def held_by(ranges, chosen):
    return {key for key in KEYS if bisect_right(ranges.bounds, in_order(key), key=in_order) in chosen}


@pytest.mark.parametrize("seed", range(20))
def test_a_filter_keeps_the_keys_of_its_ranges(seed):
    ranges, chosen = draw(seed)
    assert passing(ranges, chosen) == held_by(ranges, chosen)


def test_a_filter_for_too_many_ranges_keeps_more_and_never_fewer(monkeypatch):
    monkeypatch.setattr(range_filters, "_MOST_SPANS", 1)
    ranges = KeyRanges(KEY, [(0, "a"), (1, "a"), (2, "a"), (7, "B"), (7, "a")], [Checksum()] * 6)
    assert passing(ranges, [0, 2, 5]) == held_by(ranges, [0, 1, 2, 5])


@pytest.mark.parametrize("seed", range(5))
def test_joined_ranges_keep_their_sums_and_are_stored_whole(seed):
    ranges = draw(seed)[0]
    joined = ranges.joined(8)
    for number, checksum in enumerate(joined.checksums):
        starts = enumerate([(None, None), *ranges.bounds])
        parts = [ranges.checksums[n] for n, key in starts if key in held_by(joined, [number])]
        assert checksum == (sum(part.rows for part in parts), sum(part.total for part in parts) % 2**64)
    assert stored_ranges(MirrorState(rows=0, ranges=joined.encode()), "t") == joined


def test_damaged_ranges_are_an_error():
    with pytest.raises(RunError, match="The checkpoint of 't' is damaged"):
        stored_ranges(MirrorState(rows=0, ranges=draw(1)[0].encode()[:200]), "t")
