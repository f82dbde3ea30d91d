"""The keys of a small input filter the read of a large table."""

import pyarrow as pa
import pytest

from headrace.plan.coercion import members
from headrace.run import execution
from tests.support.projects import multiset, oracle


@pytest.fixture(scope="module")
def million(postgres_server):
    database = postgres_server.create_database()
    database.execute(
        "CREATE UNLOGGED TABLE events AS "
        "SELECT i AS id, i % 100000 AS customer, 'c' || i % 100000 AS code FROM generate_series(1, 1000000) AS i"
    )
    database.execute("ANALYZE")
    return database


@pytest.fixture
def joined(project, million):
    project.catalog(db={"type": "postgres", **million.options}, files={"type": "filesystem", "path": "."})
    project.write("wanted.csv", "customer,code,tier\n" + "".join(f"{i * 7},c{i * 7},{i % 5}\n" for i in range(50)))
    project.source("wanted", "files", "wanted.csv")
    project.source("events", "db")
    return project


def rows_read(project):
    return {scan.source: scan.rows_read for scan in project.load().run().scans}["events"]


@pytest.mark.parametrize(
    ("sql", "step"),
    [
        ("SELECT id FROM events JOIN wanted USING (customer)", 7),
        ("SELECT id FROM events AS e, wanted AS w WHERE e.code = w.code", 7),
        ("SELECT id FROM wanted LEFT JOIN events USING (customer)", 7),
        ("SELECT id FROM events WHERE customer IN (SELECT customer FROM wanted)", 7),
        ("SELECT id FROM events AS e WHERE EXISTS (FROM wanted AS w WHERE w.customer = e.customer)", 7),
        ("SELECT id FROM events JOIN wanted USING (customer) WHERE tier = 0", 35),
    ],
)
def test_fifty_keys_read_only_the_matching_rows_of_a_million(joined, million, sql, step):
    joined.sink("matches", sql=sql)
    expected = million.execute(f"SELECT id FROM events WHERE customer < 350 AND mod(customer, {step}) = 0")
    assert rows_read(joined) == len(expected)
    assert sorted(multiset(joined.output("matches")).elements()) == sorted(expected)


def test_many_keys_are_sent_as_a_range(joined, million, monkeypatch):
    monkeypatch.setattr(execution, "MOST_KEYS", 10)
    joined.sink("matches", sql="SELECT id FROM events JOIN wanted USING (customer)")
    assert rows_read(joined) == million.execute("SELECT count(*) FROM events WHERE customer <= 343")[0][0]
    assert len(joined.output("matches")) == 500


def test_explain_names_the_keys(joined):
    joined.sink("matches", sql="SELECT id FROM events JOIN wanted ON events.customer = wanted.customer")
    scan = next(scan for scan in joined.load().explain().scans if scan.source == "events")
    assert scan.keys_from == ("wanted.customer",)
    assert [(f.pushdown, "'wanted' is read first" in f.reason) for f in scan.filters] == [("superset", True)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id, tier FROM large LEFT JOIN small USING (k)",
        "SELECT id FROM large WHERE k NOT IN (SELECT k FROM small)",
        "SELECT id FROM large ANTI JOIN small USING (k)",
        "SELECT id FROM large WHERE k IN (SELECT k FROM small) OR id + 0 = 3",
        "SELECT id FROM large JOIN small ON large.k IS NOT DISTINCT FROM small.k",
        "SELECT id FROM large JOIN small ON large.code = small.k",
        "SELECT id FROM (FROM large ORDER BY id + 0 LIMIT 9) JOIN small USING (k)",
    ],
)
def test_keys_do_not_filter_rows_that_are_needed_without_a_match(project, pg, sql):
    tables = {
        "large": pa.table({"id": range(100), "k": [i % 10 or None for i in range(100)], "code": ["07", "8"] * 50}),
        "small": pa.table({"k": [7, 2], "tier": ["a", "b"]}),
    }
    project.catalog(db={"type": "postgres", **pg.options})
    for name, rows in tables.items():
        pg.load(name, rows)
        project.source(name, "db")
    pg.execute("ANALYZE")
    project.sink("result", sql=sql)
    assert {scan.source: scan.rows_read for scan in project.load().run().scans}["large"] == 100
    assert multiset(project.output("result")) == multiset(oracle(**tables).sql(sql).to_arrow_table())


def test_keys_of_another_integer_type_are_kept_if_the_column_can_hold_them():
    ranges = {pa.type_for_alias(f"int{n}"): range(-(2 ** (n - 1)), 2 ** (n - 1)) for n in (8, 32, 64)}
    ranges |= {pa.type_for_alias(f"uint{n}"): range(2**n) for n in (8, 32, 64)}
    edges = sorted({edge + step for held in ranges.values() for edge in (held[0], held[-1]) for step in (-1, 0, 1)})
    for theirs, given in ranges.items():
        keys = [edge for edge in edges if edge in given]
        for ours, held in ranges.items():
            assert members(ours, pa.array(keys, theirs)) == pa.array([key for key in keys if key in held], ours)
