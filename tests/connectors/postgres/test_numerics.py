"""A `numeric` with no precision is read with every digit, and with no setting."""

from decimal import Decimal

import pytest

from headrace.errors import Code
from tests.connectors.database.stores import fails

LONG = "0.1234567890123456789012345678901234567890123"


@pytest.fixture(autouse=True)
def catalog(pg, project):
    project.catalog(db={"type": "postgres", **pg.options})


def read(project, name="t"):
    return project.load().read(name).read_all()["v"].to_pylist()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT avg(x) AS v FROM (VALUES (1), (2), (2)) AS t(x)",
        "SELECT unnest(ARRAY[1 / 1.08, 1.5, NULL, -12345678901 / 7.0]) AS v",
        "SELECT 1e33 + 0.5 AS v",
        "SELECT ARRAY[1 / 3.0, NULL] AS v",
    ],
)
def test_a_read_has_every_digit(pg, project, query):
    project.source("t", "db", query=query)
    assert read(project) == [value for (value,) in pg.execute(query)]


def test_a_joint_computes_on_every_digit(project):
    project.source("t", "db", query="SELECT 1 / 1.08 AS v")
    project.joint("more", "SELECT v + 1 AS v FROM t")
    assert read(project, "more") == [Decimal("1.92592592592592592593")]
    assert project.load().verify().ok


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT v FROM a UNION ALL SELECT v FROM b",
        "SELECT sum(v) AS v FROM (SELECT v FROM b UNION SELECT v FROM a) AS both_tables",
        "SELECT coalesce(v, w) AS v FROM a",
        "SELECT sum(CASE WHEN w > 1 THEN v ELSE w END) AS v FROM a",
        "SELECT least(v, w) AS v FROM a",
        "SELECT coalesce(v * w, 0) AS v FROM a",
    ],
)
def test_a_column_with_few_digits_does_not_round_one_that_it_is_mixed_with(pg, project, sql):
    pg.execute("CREATE TABLE a AS SELECT 1 / 1.08 AS v, 1.5 AS w; CREATE TABLE b AS SELECT 0.9259259259 AS v")
    project.source("a", "db")
    project.source("b", "db")
    project.sink("mixed", catalog="db", sql=sql)
    assert project.load().run().diagnostics == ()
    assert sorted(pg.execute("TABLE mixed")) == sorted(pg.execute(sql))
    assert sorted(read(project, "mixed")) == sorted(value for (value,) in pg.execute(sql))


@pytest.mark.parametrize(("v", "w"), [("1 / 1.08", "1e25"), ("1 / 1.08", "1::numeric(38, 2)"), ("1e-10", "1e30")])
def test_a_column_with_no_room_for_the_digits_of_another_is_reported(project, v, w):
    project.source("t", "db", query=f"SELECT {v} AS v, {w} AS w")
    project.sink("mixed", sql="SELECT coalesce(v, w) AS v FROM t")
    (found,) = project.load().run().diagnostics
    assert (found.code, "'w'" in found.message) == (Code.BAD_VALUE, True)


@pytest.mark.parametrize("value", [LONG, "NaN"])
def test_a_value_that_no_decimal_holds_is_text_unless_something_computes_on_it(project, value):
    project.source("t", "db", query=f"SELECT unnest('{{1.5, {value}}}'::numeric[]) AS v")
    project.joint("most", "SELECT max(v) AS v FROM t")
    assert read(project) == ["1.5", value]
    with fails(Code.BAD_VALUE, "'v'", "types:"):
        read(project, "most")


def test_a_copy_to_postgres_gains_no_zeros(pg, project):
    pg.execute("CREATE TABLE t AS SELECT v, ARRAY[v] AS l FROM unnest('{1.5, 100, 0, -0.0000001}'::numeric[]) AS v")
    project.source("t", "db")
    project.sink("copied", "t", "db")
    project.load().run()
    texts = "SELECT v::text, l::text FROM {} ORDER BY 1"
    assert pg.execute(texts.format("copied")) == pg.execute(texts.format("t"))


@pytest.mark.parametrize("columns", [["id"], ["id", "v"]])
@pytest.mark.parametrize("condition", ["v = 0.33333333333333333333", "v > 0.333333333335", "v < 0.333333333335"])
def test_a_filter_compares_every_digit(pg, project, condition, columns):
    pg.execute("CREATE TABLE t AS SELECT id, id / 3.0 AS v FROM generate_series(1, 3) AS id")
    project.source("t", "db", filter=condition, columns=columns)
    found = project.load().read("t").read_all()["id"].to_pylist()
    assert found == [number for (number,) in pg.execute(f"SELECT id FROM t WHERE {condition}")]


@pytest.mark.parametrize("value", ["1 / 1.08", LONG, "'NaN'"])
def test_a_run_loads_every_digit(pg, project, value):
    pg.execute(f"CREATE TABLE t AS SELECT unnest(ARRAY[1.5, {value}]) AS v; CREATE TABLE old (v numeric)")
    project.source("t", "db")
    project.sink("new", "t", "db")
    project.sink("old", "t", "db")
    project.sink("file", "t")
    report = project.load().run()
    assert [sink.rows_written for sink in report.sinks] == [2, 2, 2]
    texts = "SELECT v::text FROM {} ORDER BY v"
    assert pg.execute(texts.format("new")) == pg.execute(texts.format("old")) == pg.execute(texts.format("t"))
    assert len(project.output("file")) == 2


def test_runs_that_need_different_types_append_each_row_once(pg, project):
    pg.execute("CREATE TABLE t (id int, v numeric)")
    project.source("t", "db", watermark_columns=["id"], watermark={"lookback": "2"})
    project.sink("copied", "t", "db")
    for number, value in enumerate(["1.5", "1 / 1.08", "2.5", LONG, "3.5", "4.5", "5.5", "6.5"]):
        pg.execute(f"INSERT INTO t VALUES ({number}, {value})")
        project.load().run()
        assert pg.execute("TABLE copied ORDER BY id") == pg.execute("TABLE t ORDER BY id")


def test_each_chunk_of_a_replay_has_every_digit(pg, project):
    pg.execute("CREATE TABLE t AS SELECT id, id / 7.0 AS v FROM generate_series(1, 3) AS id")
    project.source("t", "db", watermark_columns=["id"])
    project.sink("copied", "t", "db", write_strategy={"mode": "merge", "key_columns": ["id"]})
    project.load().replay("copied", start="1", end="4", chunk="1")
    assert pg.execute("TABLE copied ORDER BY id") == pg.execute("TABLE t ORDER BY id")


def test_a_merge_sees_a_change_that_comes_with_another_type(pg, project):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id, 0.0 AS v")
    project.source("t", "db", watermark_columns=["id"], watermark={"lookback": "2"})
    project.sink("copied", "t", "db", write_strategy={"mode": "merge", "key_columns": ["id"]})
    for value in ["1.5", "1.500000000001", "1.5", LONG, "0.1234567890", "1 / 1.08"]:
        pg.execute(f"UPDATE t SET v = {value}")
        project.load().run()
        assert pg.execute("TABLE copied") == pg.execute("TABLE t")
