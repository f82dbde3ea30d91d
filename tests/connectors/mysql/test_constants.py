"""A constant that its column cannot hold is not rounded or clipped, with an index or without."""

import pyarrow as pa
import pytest

from headrace.contract import ScanRequest, SortKey
from headrace.filters import Compare, In
from headrace.filters.evaluate import mask_of
from tests.connectors.database.stores import column
from tests.connectors.mysql.support import read, source_of

CLOCKS = ["00:00:01", "00:00:02", "00:00:02.4", "00:00:03"]
FINER = [*CLOCKS, "00:00:01.000001", "00:00:01.6", "00:00:02.04", "00:00:02.46", "23:59:59.999999"]
FRACTIONS = ["1.5", "1.504", "1.506", "-1.504", "-0.001", "0", "2", "127.6", "999.999", "-9999.9999"]


def on(day, clocks):
    return [f"{day} {clock}" for clock in clocks]


CASES = [
    ("DATETIME", None, on("2025-01-01", CLOCKS), on("2025-01-01", FINER) + on("9999-12-31", FINER[-1:])),
    ("DATETIME(1)", None, on("1960-01-01", CLOCKS), on("1960-01-01", FINER)),
    ("TIMESTAMP(1)", None, on("1970-01-01", CLOCKS), on("1970-01-01", FINER) + on("2200-01-01", CLOCKS[:1])),
    ("TIME", None, CLOCKS, FINER),
    ("TIME(1)", None, CLOCKS, FINER),
    ("DECIMAL(5,2)", "DECIMAL(8,4)", ["1.5", "1.51", "-1.5", "0", "999.99"], FRACTIONS),
    ("DECIMAL(50,2) UNSIGNED", "DECIMAL(8,4)", ["1.5", "1.51", "0"], FRACTIONS),
    ("TINYINT", "DECIMAL(8,4)", ["1", "2", "-2", "0", "127", "-128"], FRACTIONS),
    ("MEDIUMINT", None, ["8388607", "-8388608", "0"], ["8388608", "-8388609", "0"]),
    ("BIGINT UNSIGNED", "DECIMAL(30,0)", ["0", str(2**64 - 1)], ["-1", str(2**64), str(2**64 - 1)]),
    ("YEAR", None, ["1901", "2025", "2155"], ["25", "2025", "1900", "2156"]),
    ("VARCHAR(3)", None, ["abc", "ab ", "ab"], ["abcd", "abc ", "ab", "ab  "]),
]


def typed(texts, kind):
    values = pa.array(texts)
    if pa.types.is_time(kind):
        return pa.array(on("2025-01-01", texts)).cast(pa.timestamp("us")).cast(kind)
    return (values.cast(pa.timestamp("us")) if pa.types.is_timestamp(kind) else values).cast(kind)


@pytest.mark.parametrize("key", ["v", "id"])
@pytest.mark.parametrize(("declared", "read_as", "stored", "constants"), CASES, ids=[case[0] for case in CASES])
def test_a_constant_keeps_its_value(db, tmp_path, key, declared, read_as, stored, constants):
    rows = ", ".join(f"('{text}')" for text in stored)
    db.execute(f"CREATE TABLE t (id INT, v {declared} NULL, KEY ({key}))", f"INSERT INTO t (v) VALUES {rows}, (NULL)")
    source, _ = source_of(db, tmp_path, table="t", options={"types": {"v": read_as}} if read_as else {})
    values = typed(constants, source.schema().field("v").type)
    filters = [Compare("v", operator, value) for value in values for operator in ("=", "<>", "<", "<=", ">", ">=")]
    lists = [values, *(values[start : start + 2] for start in range(len(values)))]
    filters += [In("v", listed, negated) for listed in lists for negated in (False, True)]
    with source.open() as snapshot:
        (whole,) = snapshot.read(ScanRequest(("v",)))
        for tree in filters:
            found = [value for batch in snapshot.read(ScanRequest(("v",), (tree,))) for value in batch[0].to_pylist()]
            assert sorted(found) == sorted(whole.filter(mask_of(tree)(whole))[0].to_pylist()), tree


def test_finer_constants_and_join_keys_find_no_row_and_keep_the_index(db, project, tmp_path):
    db.execute(
        "CREATE TABLE t (id INT, at DATETIME, KEY (at))",
        "INSERT INTO t VALUES (1, '2025-01-01 00:00:02'), (2, '2025-01-01 00:00:03')",
        "CREATE TABLE few AS SELECT TIMESTAMP '2025-01-01 00:00:02.4' AS at",
    )
    project.source("few", "shop")
    project.sink("joined", sql='SELECT t.id FROM t JOIN few USING ("at")')
    assert not read(project, filter="\"at\" = TIMESTAMP '2025-01-01 00:00:02.4'")
    project.source("t", "shop")
    assert project.load().run().sinks[0].rows_written == 0
    source, _ = source_of(db, tmp_path, table="t")
    later = Compare("at", ">=", typed(["2025-01-01 00:00:02.4"], pa.timestamp("us"))[0])
    assert "`at` > TIMESTAMP '2025-01-01 00:00:02.000000'" in source.plan(ScanRequest(("id",), (later,))).text


@pytest.mark.parametrize(
    "expression", ["id / 3", "id / 3e0", "id * 1.25 / 7", "sec_to_time(id / 3)", "from_unixtime(id / 3)"]
)
@pytest.mark.parametrize("through", ["view", "query"])
def test_a_computed_column_compares_as_it_is_read(db, tmp_path, expression, through):
    sql = f"SELECT id, {expression} AS v FROM base"
    db.execute("CREATE TABLE base (id INT)", "INSERT INTO base VALUES (1), (2), (3)", f"CREATE VIEW t AS {sql}")
    source, _ = source_of(db, tmp_path, **({"table": "t"} if through == "view" else {"query": sql}))
    for number, value in enumerate(pa.array(column(source, "v"), source.schema().field("v").type), 1):
        assert column(source, "id", Compare("v", "=", value)) == [number]
        assert column(source, "id", In("v", pa.repeat(value, 2))) == [number]
        assert column(source, "v", Compare("v", "=", value), distinct=True) == [value.as_py()]
        assert column(source, "id", Compare("v", "<=", value)) == list(range(1, number + 1))
        assert column(source, "id", Compare("v", ">=", value)) == list(range(number, 4))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id AS v FROM base GROUP BY id WITH ROLLUP",
        "SELECT b.id AS v FROM base a LEFT JOIN base b ON b.id = a.id + 1",
    ],
)
def test_a_column_that_a_view_makes_nullable_sorts_its_nulls_last(db, tmp_path, sql):
    db.execute("CREATE TABLE base (id INT NOT NULL)", "INSERT INTO base VALUES (1), (2)", f"CREATE VIEW t AS {sql}")
    for ref in ({"table": "t"}, {"query": sql}):
        source, _ = source_of(db, tmp_path, **ref)
        least = min(value for value in column(source, "v") if value is not None)
        assert column(source, "v", order=(SortKey("v", nulls_first=False),), limit=1) == [least]
