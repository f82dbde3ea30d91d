"""Checksums of ranges of keys: each range holds what its filter reads, and each change shows in its range."""

import threading
from bisect import bisect_right
from functools import cache
from itertools import count, product

import pyarrow as pa
import pytest

from headrace.contract import Checksum, Checksums, ScanRequest
from headrace.errors import Code
from headrace.filters import Compare, all_of, any_of
from tests.connectors.database.servers import open_server
from tests.connectors.database.stores import PostgresStore, fails, in_duckdb, scan
from tests.support.mariadb import numbers

BOTH = pytest.mark.parametrize("kind", ["postgres", "mysql"])
NAMES = (f"t{number}" for number in count())
WORDS = ["''", "' '", "'a'", "'a '", "'a\t'", "'A'", "'B'", "'ab'", "'é'", "'z'", "'it''s'", "'{}'", "'\uff5e'", "'😀'"]
UUIDS = [f"'{first}0000000-0000-1000-8000-00000000000{last}'" for first, last in ("0f", "91", "a0", "a9", "f0")]
HUGE = [str(number) for number in (-(2**63), -(2**53) - 1, -(2**53), *range(2**53 - 2, 2**53 + 9), 2**63 - 1)]
TIMES = ["'1999-12-31 23:59:59.999999'", "'2000-01-01 00:00:00'", "'2000-01-01 00:00:00.000001'"]
PAIRS = [f"{number}, {word}" for number in ("NULL", -1, 2**53, 2**53 + 1) for word in ("NULL", *WORDS[:6])]

KEYS = [
    *((kind, "bigint", HUGE) for kind in ("postgres", "mysql")),
    *(
        (kind, "decimal(30,9)", ["-1", "0", "0.000000001", f"{10**20}.1", f"{10**20}.2"])
        for kind in ("postgres", "mysql")
    ),
    *((kind, "date", ["'1000-01-01'", "'1999-12-31'", "'2000-01-01'"]) for kind in ("postgres", "mysql")),
    *((kind, "time(6)", ["'00:00:00'", "'09:00:00.5'", "'10:00:00'"]) for kind in ("postgres", "mysql")),
    *((kind, "bigint, j varchar(9)", PAIRS) for kind in ("postgres", "mysql")),
    *((kind, "char(5)", WORDS) for kind in ("postgres", "mysql")),
    *((kind, "varchar(9)", WORDS) for kind in ("postgres", "mysql")),
    ("postgres", "smallint", ["-32768", "0", "1", "32767"]),
    ("postgres", "bigint, j int", [f"{k}, {j}" for k in ("NULL", -3, 0, 1) for j in ("NULL", -(2**31), -1, 0, 9)]),
    ("postgres", "bigint, j bigint", [f"{k}, {j}" for k in (2**40, 2**40 + 1) for j in ("NULL", 0, 1, 2**40)]),
    ("postgres", "positive", ["1", "2", "3"]),
    ("postgres", "citext", WORDS),
    ("postgres", "uuid", UUIDS),
    ("postgres", "mood", ["'sad'", "'ok'", "'Happy'"]),
    ("postgres", "timestamptz", TIMES),
    ("postgres", "real", ["'-Infinity'", "0.1", "0.3", "'Infinity'", "'NaN'"]),
    ("postgres", "bytea", ["''", r"'\x00'", r"'\x7f'", r"'\x80'"]),
    ("postgres", "boolean, j uuid", [f"{flag}, {uuid}" for flag in ("true", "false") for uuid in UUIDS]),
    ("mysql", "bigint unsigned", ["0", *(str(2**64 - less) for less in range(1, 20))]),
    ("mysql", "varchar(9) COLLATE utf8mb4_bin", WORDS),
    ("mysql", "varchar(9) CHARACTER SET latin1", [*WORDS[:-2], "'€'"]),
    ("mysql", "enum('sad', 'ok', 'Happy')", ["'sad'", "'ok'", "'Happy'"]),
    ("mysql", "float", ["0.1", "0.3", "16777216", "16777218"]),
    ("mysql", "year", ["1999", "2000", "2025"]),
    ("mysql", "varbinary(9)", ["''", "x'00'", "x'0000'", "x'20'", "x'80'"]),
    ("mysql", "datetime(6), j bigint unsigned", [f"{time}, {2**64 - less}" for time in TIMES for less in (1, 2, 3)]),
]

# Each value of a list, and NULL, must have a hash of its own.
VALUES = [
    *((kind, "bigint", ["0", "1", "-1", str(2**32), str(2**32 + 1)]) for kind in ("postgres", "mysql")),
    *((kind, "decimal(20,5)", ["0", "1", "-1", "10000", "0.0001"]) for kind in ("postgres", "mysql")),
    *((kind, "date", ["'2000-01-01'", "'2000-01-02'"]) for kind in ("postgres", "mysql")),
    *((kind, "json", ["'null'", "'\"\"'", "'[1]'", "'[\"1\"]'"]) for kind in ("postgres", "mysql")),
    *((kind, "varchar(9)", [*WORDS, "','", "'0'"]) for kind in ("postgres", "mysql")),
    *((kind, "text", WORDS) for kind in ("postgres", "mysql")),
    ("postgres", "float8", ["0", "'-0'", "1", "1.0000000000000002", "'NaN'"]),
    ("postgres", "citext", WORDS),
    ("postgres", "bpchar", WORDS),
    ("postgres", "uuid", UUIDS),
    ("postgres", "timestamp", TIMES),
    ("postgres", "interval", ["'1 day'", "'24 hours'"]),
    ("postgres", "inet", ["'10.0.0.1'", "'10.0.0.1/8'"]),
    ("postgres", "text[]", ["'{}'", "'{NULL}'", "'{\"NULL\"}'", "'{ab,c}'", "'{a,bc}'"]),
    ("postgres", "aclitem", ["'=r/loader'", "'=w/loader'"]),
    ("postgres", "pair", ["ROW(NULL, NULL)", "ROW(1, NULL)", "ROW(NULL, 1)"]),
    ("mysql", "float", ["0", "1", "1.0000001", "16777216", "16777218"]),
    ("mysql", "double", ["0", "-1.2345678901234567e-300", "-1.2345678901234569e-300", "1", "1.0000000000000002"]),
    ("mysql", "datetime(6)", TIMES),
    ("mysql", "bit(64)", ["0", "1", "44", str(2**64 - 1)]),
    ("mysql", "varchar(9) CHARACTER SET utf16", WORDS),
    ("mysql", "varbinary(9)", ["''", "x'00'", "x'fe'", "x'ff'"]),
    ("mysql", "blob", ["''", "x'fe'", "x'ff'"]),
    ("mysql", "geometry", ["POINT(0, 0)", "POINT(0, 1)"]),
]


@pytest.fixture(scope="module")
def stores(request):
    """One database of each kind for all tests, which make tables with names of their own."""

    @cache
    def store(kind: str):
        made = open_server(kind, request.getfixturevalue)
        if kind == "postgres":
            made.sql("CREATE EXTENSION citext", "CREATE TYPE mood AS ENUM ('sad', 'ok', 'Happy')")
            made.sql("CREATE DOMAIN positive AS int CHECK (VALUE > 0)", "CREATE TYPE pair AS (a int, b int)")
        return made

    return store


def make(store, columns: str, rows: list[str]) -> str:
    name = next(NAMES)
    store.sql(f"CREATE TABLE {name} ({columns})", f"INSERT INTO {name} VALUES ({'), ('.join(rows)})")
    return name


def checksums(source, bounds, *filters, columns=None, **request) -> list[Checksum]:
    names = source.schema().names
    plan = source.plan(ScanRequest(tuple(columns or names), filters, **request))
    with source.open() as snapshot:
        assert isinstance(snapshot, Checksums)
        return list(snapshot.checksums(plan, pa.record_batch(bounds)))


def at_or_above(bound: pa.RecordBatch):
    first, *rest = bound.schema.names
    here = Compare(first, ">=", bound[first][0])
    return (
        all_of([here, any_of([Compare(first, ">", bound[first][0]), at_or_above(bound.select(rest))])])
        if rest
        else here
    )


def check_ranges(store, declared: str, values: list[str]) -> None:
    nulls = [] if values is PAIRS or ", j" in declared else ["NULL"]
    source = store.source(make(store, f"k {declared}", values + nulls))
    rows, _ = scan(source)
    keys = in_duckdb("SELECT DISTINCT * FROM t WHERE COLUMNS(*) IS NOT NULL ORDER BY ALL", t=rows).cast(rows.schema)
    (bounds,) = keys.combine_chunks().to_batches()
    found = [checksum.rows for checksum in checksums(source, bounds)]
    above = " OR ".join(["t.k > b.k", "t.k = b.k AND t.j >= b.j"]) if "j" in keys.column_names else "t.k >= b.k"
    counted = in_duckdb(f"SELECT (SELECT count(*) FROM t WHERE {above}) FROM b ORDER BY b", t=rows, b=keys)
    expected = counted[0].to_pylist()
    assert [sum(found[place:]) for place in range(len(found))] == [len(rows), *expected]
    with source.open() as snapshot:
        requests = [ScanRequest(("k",), (at_or_above(bounds[place : place + 1]),)) for place in range(len(bounds))]
        assert [sum(map(len, snapshot.read(request))) for request in requests] == expected


@pytest.mark.parametrize(("kind", "declared", "values"), KEYS, ids=[f"{kind} {name}" for kind, name, _ in KEYS])
def test_a_range_holds_the_rows_that_duckdb_and_its_filter_put_there(stores, kind, declared, values):
    check_ranges(stores(kind), declared, values)


def test_ranges_of_text_in_another_encoding(postgres_server):
    check_ranges(PostgresStore(postgres_server.create_database("WIN1252")), "text", [*WORDS[:-2], "'€'"])


def test_integer_keys_beyond_their_bounds_stay_in_their_range(stores):
    ends = [-(2**63), -1, 0, 1, 2, 3, 2**63 - 1]
    keys, bounds = list(product(ends, repeat=3)), [(0, 1, 2), (0, 2, 0), (0, 2, 2), (2, 1, 1)]
    table = make(stores("postgres"), "a bigint, b bigint, c bigint", [str(key)[1:-1] for key in keys])
    found = checksums(stores("postgres").source(table), dict(zip("abc", zip(*bounds, strict=True), strict=True)))
    ranges = [bisect_right(bounds, key) for key in keys]
    assert [checksum.rows for checksum in found] == [ranges.count(number) for number in range(len(bounds) + 1)]


@BOTH
def test_large_keys_stay_on_their_side_of_the_greatest_exact_double(stores, kind):
    source = stores(kind).source(make(stores(kind), "k bigint", HUGE))
    assert [found.rows for found in checksums(source, {"k": [1 - 2**53, 2**53 - 1]})] == [3, 1, 11]


@pytest.mark.parametrize(("kind", "declared", "values"), VALUES, ids=[f"{kind} {name}" for kind, name, _ in VALUES])
def test_each_value_has_a_hash_of_its_own(stores, kind, declared, values):
    store = stores(kind)
    table = make(store, f"n int, k int, v {declared}", [f"{n}, 0, {v}" for n, v in enumerate(["NULL", *values])])
    source, bounds = store.source(table), pa.record_batch({"k": pa.array([], pa.int32())})
    plans = [
        source.plan(ScanRequest(("v",), (Compare("n", "=", pa.scalar(n, pa.int32())),))) for n in range(len(values) + 1)
    ]
    with source.open() as snapshot:
        found = [snapshot.checksums(plan, bounds)[0] for plan in plans]
        assert found == [snapshot.checksums(plan, bounds)[0] for plan in plans]
        (whole,) = snapshot.checksums(source.plan(ScanRequest(("v",))), bounds)
    assert len(set(found)) == len(found)
    assert whole == (len(found), sum(total for _, total in found) % 2**64)


@BOTH
def test_a_change_shows_in_its_range_alone(stores, kind):
    store = stores(kind)
    other = " CHARACTER SET latin1" if kind == "mysql" else ""
    rows = ["0, 'é', 'é', 0, 0", "10, 'ab', 'c', 1, 2", "11, NULL, 'x', 3, 4", "20, '', '', 0, 0"]
    table = make(store, f"k int, a varchar(9), b varchar(9){other}, x int, y int", rows)
    source, bounds = store.source(table), {"k": pa.array([10, 20, 30], pa.int32())}
    seen = [checksums(source, bounds)]
    assert [found.rows for found in seen[0]] == [1, 2, 1, 0]
    for change in (
        "UPDATE {} SET x = 4 - x WHERE k IN (10, 11)",
        "UPDATE {} SET k = 21 - k WHERE k IN (10, 11)",
        "UPDATE {} SET a = 'a', b = 'bc' WHERE a = 'ab'",
        "UPDATE {} SET a = 'x', b = NULL WHERE a IS NULL",
        "UPDATE {} SET x = 2, y = 3 WHERE x = 3",
        "INSERT INTO {} VALUES (12, '', '', 0, 0), (12, '', '', 0, 0)",
        "UPDATE {} SET x = 1 WHERE k = 12",
        "UPDATE {} SET y = 1, x = 0 WHERE k = 12",
    ):
        store.sql(change.format(table))
        now = checksums(source, bounds)
        assert now[1].total not in [earlier[1].total for earlier in seen], change
        assert (now[0], now[2:]) == (seen[0][0], seen[0][2:])
        seen.append(now)


@BOTH
def test_only_the_rows_and_columns_of_the_plan_count_and_select_on_those_is_enough(stores, kind):
    store = stores(kind)
    table = make(store, "k int PRIMARY KEY, v int, secret int", [f"{k}, {k}, 0" for k in range(9)])
    source = store.as_role(f"GRANT SELECT (k, v) ON {table} TO {{role}}").source(table)
    source.schema()
    assert (source.primary_key(), source.checksum_obstacle) == (("k",), None)
    request = ScanRequest(("v",), (Compare("v", ">", pa.scalar(1, pa.int32())),), native_filter="v < 5 OR v = 7 -- odd")
    plan, bounds = source.plan(request), pa.record_batch({"k": pa.array([4], pa.int32())})
    with source.open() as snapshot:
        before = snapshot.checksums(plan, bounds)
        assert snapshot.meter.bytes_read > 0
        assert [found.rows for found in before] == [2, 2]
        assert sorted(pa.Table.from_batches(snapshot.sample(plan, 1))["v"].to_pylist()) == [2, 3, 4, 7]
        store.sql(f"UPDATE {table} SET secret = 1", f"DELETE FROM {table} WHERE k IN (0, 7)")
        assert snapshot.checksums(plan, bounds) == before
    with source.open() as snapshot:
        first, second = snapshot.checksums(plan, bounds)
    assert (first, second.rows) == (before[0], 1)


@BOTH
def test_many_bounds_and_a_sample_of_a_query(stores, kind):
    series = numbers(10_000) if kind == "mysql" else "generate_series(1, 10000) AS seq"
    source = stores(kind).source(query=f"SELECT DISTINCT seq AS n, concat('key ', 100000 + seq) AS k FROM {series}")
    source.schema()
    assert (source.primary_key(), source.checksum_obstacle) == ((), None)
    by_number = checksums(source, {"n": range(2, 65_002)})
    assert [found.rows for found in by_number] == [1] * 10_000 + [0] * 55_001
    plan = source.plan(ScanRequest(("n", "k")))
    with source.open() as snapshot:
        assert 700 < sum(map(len, snapshot.sample(plan, 0.1))) < 1300
        snapshot.longest_statement = 200_000
        bounds = pa.record_batch({"k": [f"key {100_000 + number}" for number in range(2, 10_002)]})
        assert snapshot.checksums(plan, bounds) == by_number[:10_001]


@BOTH
def test_checksums_can_be_cancelled(stores, kind):
    slow = "sleep(60) = 0" if kind == "mysql" else "pg_sleep(60) IS NOT NULL"
    source = stores(kind).source(make(stores(kind), "k int", ["1"]))
    plan = source.plan(ScanRequest(("k",), native_filter=slow))
    with source.open() as snapshot, fails(Code.INTERRUPTED):
        threading.Timer(0.1, snapshot.cancel).start()
        snapshot.checksums(plan, pa.record_batch({"k": [1]}))


def test_mysql_hashes_rows_that_are_longer_than_a_packet(stores):
    store = stores("mysql")
    table = make(
        store, "k int, a longblob, b longtext CHARACTER SET latin1", ["1, repeat('a', 9000), repeat('é', 9000)"]
    )
    ((packet,),) = store.sql("SELECT @@max_allowed_packet")
    seen = []
    for change in ("k = 1", "k = 1", "a = concat(a, 'a')", "b = concat(b, ' ')"):
        store.sql(f"UPDATE {table} SET {change}", "SET GLOBAL max_allowed_packet = 4096")
        try:
            fresh = type(store)(store.database)
            seen.append(checksums(fresh.source(table), {"k": [1]})[1])
        finally:
            store.sql(f"SET GLOBAL max_allowed_packet = {packet}")
    assert seen[0] == seen[1]
    assert len(set(seen)) == 3


@pytest.mark.parametrize("key", ["n", "k"])
def test_each_worker_of_postgres_sums_up_its_own_rows(stores, monkeypatch, key):
    store, table = stores("postgres"), next(NAMES)
    rows = "SELECT n, n::text AS k FROM generate_series(1, 20000) n"
    store.sql(f"CREATE TABLE {table} WITH (parallel_workers = 2) AS {rows}", f"ANALYZE {table}")
    source = store.source(table)
    plan = source.plan(ScanRequest(("n", "k")))
    with source.open() as snapshot:
        statements, run = [], snapshot.run
        monkeypatch.setattr(snapshot, "run", lambda statement: statements.append(statement.sql) or run(statement))
        snapshot.checksums(plan, pa.record_batch({key: pa.array([1, 2]).cast(source.schema().field(key).type)}))
    steps = [line for (line,) in store.sql("SET parallel_setup_cost = 0", f"EXPLAIN {statements[0]}") if "->" in line]
    _, found, below = " ".join(steps).partition("Partial HashAggregate")
    assert found
    assert "Parallel Seq Scan" in below
    assert "Sort" not in below
