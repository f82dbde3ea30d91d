"""Random filters over awkward values, against DuckDB."""

import datetime as dt
import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from headrace.filters import FALSE, TRUE, And, Compare, CompareColumns, In, IsNull, Like, Or
from headrace.filters.duckdb_sql import to_sql
from headrace.filters.evaluate import mask_of
from headrace.filters.prune import Statistics, pruner_of
from headrace.testing.oracle import answer

NAN, INF = float("nan"), float("inf")
POOLS = {
    "flag": pa.array([True, False]),
    "int": pa.array([-(2**63), -1, 0, 7, 2**53 + 1, 2**63 - 1]),
    "unsigned": pa.array([0, 1, 2**63, 2**64 - 1], pa.uint64()),
    "money": pa.array([Decimal("-1.50"), Decimal("0.00"), Decimal("1.49"), Decimal("1.50")], pa.decimal128(30, 2)),
    "double": pa.array([-1.5, -0.0, 0.0, 0.1, 5.0, NAN, INF, -INF]),
    "real": pa.array([-0.0, 0.0, 0.1, 2.5, NAN], pa.float32()),
    "text": pa.array(["", "a", "A", "ab", "a\nb", "a\\b", "a%", "a_b", "aéb", "é", "😀", "a.b", "ab\n", "\\"]),
    "day": pa.array([dt.date(1, 1, 1), dt.date(1969, 12, 31), dt.date(2025, 1, 1), dt.date(9999, 12, 31)]),
    "clock": pa.array([0, 1, 86_399_999_999], pa.time64("us")),
    "nanos": pa.array([-1, 0, 1, 1_000_000_001], pa.timestamp("ns")),
    "zoned": pa.array([-1, 0, 500, 10**15], pa.timestamp("us", "UTC")),
}
OPERATORS = ["=", "<>", "<", "<=", ">", ">="]
ROWS, GROUP = 120, 3


def random_rows(chance):
    columns = {"id": pa.array(range(ROWS))}
    for name, pool in POOLS.items():
        for copy in (name, f"{name}2"):
            picks = [chance.choice([None, *range(len(pool))]) for _ in range(ROWS)]
            picks = [picks[row - row % GROUP] if chance.random() < 0.6 else picks[row] for row in range(ROWS)]
            columns[copy] = pool.take(pa.array(picks, pa.int8()))
    return pa.record_batch(columns)


def random_filter(chance, depth=2):
    if depth and chance.random() < 0.4:
        return chance.choice([And, Or])(tuple(random_filter(chance, depth - 1) for _ in range(chance.randint(0, 3))))
    column, negated = chance.choice([*POOLS, "text", "double"]), chance.random() < 0.5
    pool = POOLS[column]
    is_float = pa.types.is_floating(pool.type)
    constants = pool.filter(pc.is_finite(pool)) if is_float else pool
    kind = chance.choice(["compare", "null"] + ["compare"] * is_float + ["in", "columns"] * (not is_float))
    if column == "text" and chance.random() < 0.6:
        return Like(column, "".join(chance.choices("%%_ab\\.\né", k=chance.randint(0, 4))), negated)
    if kind == "null":
        return IsNull(column, negated)
    if kind == "in":
        return In(column, constants.take(chance.choices(range(len(constants)), k=2)), negated)
    if kind == "columns":
        return CompareColumns(column, chance.choice(OPERATORS), f"{column}2")
    return Compare(column, chance.choice(OPERATORS), chance.choice(constants))


def statistics_of(rows):
    """As writers keep them: NaN is left out of the bounds."""
    extremes = {name: pc.min_max(rows[name]) for name in rows.schema.names}
    return {
        name: Statistics(each["min"], each["max"], rows[name].null_count, rows.num_rows)
        for name, each in extremes.items()
    }


@pytest.mark.parametrize("seed", range(3))
def test_rows_are_duckdbs_and_none_is_pruned(seed):
    chance = random.Random(seed)
    rows = random_rows(chance)
    database = duckdb.connect()
    database.execute("SET TimeZone = 'UTC'")
    database.from_arrow(pa.table(rows)).create("t")
    groups = [statistics_of(rows.slice(start, GROUP)) for start in range(0, ROWS, GROUP)]
    pruned = 0
    for _ in range(300):
        tree = random_filter(chance)
        expected = [row for (row,) in database.sql(f"SELECT id FROM t WHERE {to_sql(tree)} ORDER BY id").fetchall()]
        assert rows.filter(mask_of(tree)(rows))["id"].to_pylist() == expected, to_sql(tree)
        may_match = pruner_of(tree)
        kept = {index for index, known in enumerate(groups) if may_match(known)}
        assert {row // GROUP for row in expected} <= kept, to_sql(tree)
        assert may_match({}) or not expected
        pruned += len(groups) - len(kept)
    assert pruned > 300 * len(groups) / 4


@pytest.mark.parametrize("kind", [pa.int64(), pa.string(), pa.decimal128(30, 2), pa.timestamp("us", "UTC")])
def test_a_long_list(kind):
    members = pa.array(range(100_000, -100_000, -2)).cast(kind)
    rows = pa.record_batch({"v": pa.array([-100_000, -99_998, -1, None, 0, 7, 100_000, 100_002]).cast(kind)})
    inside = [False, True, False, None, True, False, True, False]
    assert mask_of(In("v", members))(rows).to_pylist() == inside
    assert mask_of(In("v", members, negated=True))(rows).to_pylist() == [None if x is None else not x for x in inside]


def test_thousands_of_alternatives():
    tree = Or(tuple(Compare("v", "=", pa.scalar(2 * number)) for number in range(2000)))
    rows = pa.record_batch({"v": [1, 2, None, 3998, 4000]})
    assert rows.filter(mask_of(tree)(rows))["v"].to_pylist() == [2, 3998]


def test_a_long_condition_behind_another():
    chance = random.Random(0)
    rows = random_rows(chance)
    for _ in range(30):
        some = (And((random_filter(chance, 0), random_filter(chance, 0), random_filter(chance, 0))) for _ in range(3))
        tree = And((random_filter(chance), Or(tuple(some))))
        expected = answer(f"SELECT id FROM t WHERE {to_sql(tree)} ORDER BY id", t=pa.table(rows))["id"].to_pylist()
        assert rows.filter(mask_of(tree)(rows))["id"].to_pylist() == expected


def between(low, high, kind=None, **more):
    return {"v": Statistics(pa.scalar(low, kind), pa.scalar(high, kind), **more)}


MICROS = pa.timestamp("us")


@pytest.mark.parametrize(
    ("tree", "known", "may_match"),
    [
        (TRUE, {}, True),
        (FALSE, {}, False),
        (Compare("v", ">", pa.scalar(5.0)), between(1.0, 1.0), True),
        (Compare("v", "<>", pa.scalar(1.0)), between(1.0, 1.0), True),
        (Compare("v", "<", pa.scalar(1.0)), between(1.0, 1.0), False),
        (Compare("v", "=", pa.scalar(5.0)), between(1.0, 1.0), False),
        (Compare("v", "<", pa.scalar(1.0)), between(NAN, NAN), True),
        (Compare("v", ">", pa.scalar(5.0)), {"v": Statistics.constant(pa.scalar(1.0))}, False),
        (Compare("v", ">", pa.scalar(100, MICROS)), between(0, 0, MICROS), False),
        (Compare("v", ">", pa.scalar(100, MICROS)), between(0, 0, MICROS, truncated=True), True),
        (Compare("v", "=", pa.scalar("abz")), between("ab", "ab"), False),
        (Compare("v", "=", pa.scalar("abz")), between("ab", "ab", truncated=True), True),
        (Compare("v", "=", pa.scalar("ac")), between("ab", "ab", truncated=True), False),
        (Compare("v", ">", pa.scalar(5)), between(1, None, pa.int64()), True),
        (In("v", pa.array([1, 9])), between(2, 8), False),
        (In("v", pa.array([1, 9]), negated=True), between(9, 9), False),
        (Like("v", "b%"), between("c", "d"), False),
        (IsNull("v"), between(1, 2), True),
        (IsNull("v"), between(1, 2, null_count=0), False),
        (IsNull("v", negated=True), {"v": Statistics.constant(pa.scalar(None, pa.int8()))}, False),
    ],
)
def test_what_statistics_rule_out(tree, known, may_match):
    assert pruner_of(tree)(known) is may_match
