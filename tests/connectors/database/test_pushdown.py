"""The database returns the rows that plain DuckDB keeps, and, where it says so, no others."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.contract import Pushdown, ScanRequest, SortKey, Window
from headrace.filters import FALSE, And, Compare, CompareColumns, In, IsNull, Like, Or, any_of
from headrace.filters.duckdb_sql import to_sql
from tests.connectors.database.stores import column, in_duckdb, ordered, scan

WORDS = ["apple", "Banana", "APPLE", "", None, "O'Brien", "a\\b", "a_b", "a*[?]", "%s :x $1 {}", "é", "😀", "apple "]
VALUES = {
    "n": ("BIGINT", pa.int64(), [1, 2, 3, -1, None, 2**53 + 1, 2**53, 2**63 - 1, -(2**63)]),
    "x": ("DOUBLE PRECISION", pa.float64(), [0.1, 0.1 + 0.2, -0.0, None, 1e300, 5e-300, float("nan")]),
    "price": ("DECIMAL(12,2)", pa.decimal128(12, 2), [*map(Decimal, ["0.10", "-19.99", "0", "9999999999.99"]), None]),
    "flag": ("BOOLEAN", pa.bool_(), [True, False, None]),
    "word": ("TEXT", pa.string(), WORDS),
    "other": ("TEXT", pa.string(), ["apple", "a", None, "Z"]),
    "day": ("DATE", pa.date32(), [date(2025, 1, 1), date(2025, 1, 2), None, date(1, 1, 1), date(9999, 12, 31)]),
    "moment": (
        "TIMESTAMPTZ",
        pa.timestamp("us", "UTC"),
        [datetime(2025, 1, 1, tzinfo=UTC), datetime(2024, 12, 31, 23, 59, 59, 999999, UTC), None]
        + [datetime(year, 6, 1, tzinfo=UTC) for year in (1999, 2030)],
    ),
}
ROWS = pa.table(
    {"id": range(40)}
    | {name: pa.array([values[i % len(values)] for i in range(40)], kind) for name, (_, kind, values) in VALUES.items()}
)


def compare(name, operator, value):
    return Compare(name, operator, pa.scalar(value, ROWS.schema.field(name).type))


def filters_on(name):
    values = ROWS[name].unique().drop_null()
    values = values.filter([value == value for value in values.to_pylist()])
    yield from (Compare(name, operator, value) for value in values for operator in ("=", "<>", "<", "<=", ">", ">="))
    yield from (IsNull(name, negated) for negated in (False, True))
    if name != "x":
        lists = (values[:2], pa.concat_arrays([values[1:]] * 120)[:120])
        yield from (In(name, some, negated) for some in lists for negated in (False, True))
    if name == "word":
        patterns = ["a%", "A%", "a\\_%", "a_b", "_", "a*[?]", "%\\", "%", "%'%"]
        yield from (Like(name, pattern, negated) for pattern in patterns for negated in (False, True))
        yield from (CompareColumns(name, operator, "other") for operator in ("=", "<"))


@pytest.fixture(scope="module")
def store(shared_store):
    def literal(value):
        return "NULL" if value is None else "'{}'".format(str(value).replace("'", "''"))

    rows = [{**row, "flag": None if row["flag"] is None else int(row["flag"])} for row in ROWS.to_pylist()]
    values = ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows).replace("'nan'", "'NaN'")
    columns = ", ".join(f"{name} {declared}" for name, (declared, _, _) in VALUES.items())
    shared_store.sql(f"CREATE TABLE t (id BIGINT, {columns})", f"INSERT INTO t VALUES {values}")
    shared_store.sql("CREATE VIEW v AS SELECT * FROM t")
    return shared_store


def expected_ids(rest: str) -> list[int]:
    return in_duckdb(f"SELECT id FROM t {rest}", t=ROWS)["id"].to_pylist()


def test_every_value_is_read_as_it_is(store):
    differences = "(FROM t EXCEPT ALL FROM found) UNION ALL (FROM found EXCEPT ALL FROM t)"
    found, _ = scan(store.source())
    assert (found.schema, in_duckdb(differences, t=ROWS, found=found).to_pylist()) == (ROWS.schema, [])


@pytest.mark.parametrize("name", [name for name in VALUES if name != "other"])
def test_each_filter_returns_what_duckdb_keeps(store, name):
    trees = list(filters_on(name))
    kept = ", ".join(f"coalesce(list(id ORDER BY id) FILTER ({to_sql(tree)}), [])" for tree in trees)
    expected = [ids[0].as_py() for ids in in_duckdb(f"SELECT {kept} FROM t", t=ROWS).columns]
    source = store.source()
    with source.open() as snapshot:
        for tree, ids in zip(trees, expected, strict=True):
            plan = source.plan(ScanRequest(("id",), (tree,)))
            found = sorted(i for batch in snapshot.read(*snapshot.splits(plan)) for i in batch["id"].to_pylist())
            if (store.kind, name) == ("sqlite", "moment") and not isinstance(tree, IsNull):
                assert plan.verdicts[0].pushdown != Pushdown.EXACT
                assert set(ids) <= set(found), plan.text
            else:
                assert (found, plan.verdicts[0].pushdown) == (ids, Pushdown.EXACT), plan.text


@pytest.mark.parametrize("reads", [{"table": "v"}, {"query": "WITH w AS (SELECT * FROM t) SELECT * FROM w; -- all"}])
def test_views_and_queries_take_filters_too(store, reads):
    tree = Or((compare("word", "<", "a"), And((compare("word", "=", "apple"), compare("price", ">", Decimal(0))))))
    rows, plan = scan(store.source(**reads), tree, columns=["id"])
    assert sorted(rows["id"].to_pylist()) == expected_ids(f"WHERE {to_sql(tree)}")
    assert plan.verdicts[0].pushdown == Pushdown.EXACT


def test_each_part_of_the_where_keeps_its_own_parentheses(store):
    window = Window(Or((compare("id", "<", 5), compare("id", ">", 30))))
    rows, plan = scan(
        store.source(), compare("id", "<>", 0), columns=["id"], window=window, native_filter="n = 1 OR n = 2 -- note"
    )
    assert plan.text.endswith('WHERE ("id" < 5 OR "id" > 30) AND (n = 1 OR n = 2) AND ("id" <> 0)')
    assert sorted(rows["id"].to_pylist()) == [1, 36, 37]


def test_a_leaf_that_cannot_be_sent_is_weakened_and_holds_back_the_limit(store):
    source = store.source(types={"flag": "INTEGER"})
    local = Compare("flag", "<>", pa.scalar(1, pa.int32()))
    weakened = Or((And((compare("id", "<", 3), local)), compare("id", "=", 9)))
    rows, plan = scan(source, weakened, Or((compare("id", "=", 1), local)), columns=["id"], limit=1)
    assert [verdict.pushdown for verdict in plan.verdicts] == [Pushdown.SUPERSET, Pushdown.RESIDUAL]
    assert "'flag'" in plan.verdicts[1].reason
    assert (sorted(rows["id"].to_pylist()), plan.limit) == ([0, 1, 2, 9], None)


def test_a_false_filter_returns_no_rows(store):
    assert column(store.source(), "id", FALSE) == []


@pytest.mark.parametrize("name", ["word", "x", "day", "price"])
@pytest.mark.parametrize("descending", [False, True])
def test_order_and_limit_keep_the_rows_that_duckdb_keeps(store, name, descending):
    order = (SortKey(name, descending, nulls_first=descending), SortKey("id"))
    rows, plan = scan(store.source(), columns=["id"], order=order, limit=17)
    way = "DESC NULLS FIRST" if descending else "NULLS LAST"
    assert (rows["id"].to_pylist(), plan.limit) == (expected_ids(f"ORDER BY {name} {way}, id LIMIT 17"), 17)


def test_distinct_is_sent_with_an_order_and_a_limit(store):
    found = column(store.source(), "word", distinct=True, order=(SortKey("word"),), limit=6)
    assert found == in_duckdb("SELECT DISTINCT word FROM t ORDER BY 1 LIMIT 6", t=ROWS)["word"].to_pylist()


@pytest.mark.parametrize(("limit", "count"), [(None, 10), (4, 4)])
def test_rows_can_be_counted_without_a_column(store, limit, count):
    assert scan(store.source(), compare("id", "<", 10), columns=[], limit=limit)[0].num_rows == count


def test_a_probe_is_true_or_false_and_never_null(store):
    rows, _ = scan(store.source(), compare("id", "<", 5), columns=["id"], probes=(("big", "n > 1 -- why"),))
    assert ordered(rows.to_pylist()) == [{"id": i, "big": i in (1, 2)} for i in range(5)]


def test_greatest_is_found_by_the_database(store):
    source = store.source()
    plan = source.plan(ScanRequest(("word", "price", "day"), (compare("id", "<", 11),)))
    with source.open() as snapshot:
        found = snapshot.greatest(plan)
        nothing = snapshot.greatest(source.plan(ScanRequest(("n",), (FALSE,))))
    sql = "SELECT max(word) AS word, max(price) AS price, max(day) AS day FROM t WHERE id < 11"
    assert found.to_pylist() == in_duckdb(sql, t=ROWS).to_pylist()
    assert nothing.to_pylist() == [{"n": None}]


def test_huge_lists_and_long_chains_are_sent(store):
    numbers = pa.array(range(35, 250_035))
    assert sorted(column(store.source(), "id", In("id", numbers))) == [35, 36, 37, 38, 39]
    words = pa.concat_arrays([numbers.cast(pa.string()), pa.array(["apple"])])
    assert sorted(column(store.source(), "id", In("word", words))) == expected_ids("WHERE word = 'apple'")
    chain = any_of(And((compare("id", "=", i), compare("n", "<>", i))) for i in range(37, 2037))
    assert sorted(column(store.source(), "id", chain)) == [37, 38, 39]


def test_a_filter_nested_beyond_a_parser_stays_local(store):
    tree = compare("id", "=", 0)
    for depth in range(60):
        tree = (And, Or)[depth % 2]((compare("id", "<>", depth), tree))
    rows, plan = scan(store.source(), tree, columns=["id"])
    assert (rows.num_rows, plan.verdicts[0].pushdown) == (40, Pushdown.RESIDUAL)


def test_a_table_has_an_estimate(store):
    source = store.source()
    assert source.estimate(source.plan(ScanRequest(("id",)))) > 0
