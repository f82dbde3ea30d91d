"""Which pipelines a mirror reads little for, and how mirrors share a source with other sinks."""

import threading

import pytest

from headrace.run.mirrors import ranges
from tests.support.projects import multiset, oracle

ROWS = 3_000
NOT_NULL = {"quality": ["not_null(id)"]}


@pytest.fixture
def shop(project, pg):
    pg.execute(
        "CREATE TABLE t (id int PRIMARY KEY, n int, labels text[], at timestamptz, score float8);"
        f"INSERT INTO t SELECT i, i % 7, ARRAY['a', 'b' || i], now(), i FROM generate_series(1, {ROWS}) AS i;"
        "CREATE TABLE u (n int PRIMARY KEY); INSERT INTO u SELECT generate_series(0, 5)"
    )
    project.catalog(shop={"type": "postgres", **pg.options})
    project.source("t", "shop")
    project.source("u", "shop")
    return project


def change(pg):
    pg.execute("DELETE FROM t WHERE id = 8; UPDATE t SET n = 9, labels = '{}' WHERE id = 2000")


def expected(project, sql):
    whole = project.load()
    return multiset(oracle(t=whole.read("t").read_all(), u=whole.read("u").read_all()).sql(sql).to_arrow_table())


@pytest.mark.parametrize(
    ("sql", "keys", "changes", "words"),
    [
        ("SELECT id AS nr, n * 2 AS m FROM t WHERE n % 2 = 1", {}, "compare", "range of id"),
        ("SELECT id, unnest(labels) AS label FROM t", {}, "compare", "range of id"),
        ("SELECT id, label FROM t, unnest(t.labels) AS l(label)", {}, "compare", "range of id"),
        ("SELECT DISTINCT id, n FROM t", {}, "compare", "range of id"),
        ("SELECT id, n FROM t WHERE t.at > now() - INTERVAL 1 DAY", {}, "compare", "range of id"),
        ("SELECT id, n FROM t", NOT_NULL, "compare", "range of id"),
        ("SELECT id, n FROM t", {"quality": ["unique(id)"]}, "whole", "the check unique(id)"),
        ("SELECT id, n FROM t WHERE t.at + to_days(n) > now()", {}, "whole", "now()"),
        ("SELECT id, t.at::DATE <= current_date AS past FROM t", {}, "whole", "current_date"),
        ("SELECT id, n FROM t JOIN u USING (n)", {}, "whole", "a join"),
        ("SELECT id, n FROM t WHERE n IN (SELECT max(n) FROM t)", {}, "whole", "a subquery"),
        ("SELECT id, rank() OVER (ORDER BY n) AS place FROM t", {}, "whole", "a window"),
        ("SELECT DISTINCT ON (n) id, n FROM t ORDER BY n, id", {}, "whole", "a deduplication"),
        ("SELECT id FROM t ORDER BY id LIMIT 10", {}, "whole", "a limit"),
        ("SELECT n, count(*) AS c FROM t GROUP BY n", {}, "whole", "an aggregate"),
        ("SELECT id + 1 AS id FROM t", {}, "whole", "no primary key"),
    ],
)
def test_explain_says_how_changes_are_found_and_a_run_finds_them(shop, pg, sql, keys, changes, words):
    shop.sink("m", sql=sql, write_strategy="mirror", **keys)
    [explained] = shop.load().explain().mirrors
    assert (explained.changes, words in explained.reason) == (changes, True), explained
    shop.load().run()
    change(pg)
    read = sum(scan.rows_read for scan in shop.load().run().scans)
    assert multiset(shop.output("m")) == expected(shop, sql)
    assert changes == "whole" or read < ROWS / 10


@pytest.mark.parametrize("others", [(), ("replace",), ("merge",), ("replace", "merge")], ids="+".join)
def test_mirrors_share_their_source_with_other_sinks(shop, pg, others):
    shop.catalog(mart={"type": "duckdb", "path": "mart.duckdb"})
    shop.source("t", "shop", watermark_columns="id")
    queries = {"low": "SELECT id, n FROM t WHERE n < 3", "high": "SELECT id, score FROM t WHERE n > 4"}
    for name, sql in queries.items():
        shop.sink(name, sql=sql, write_strategy={"mode": "mirror", "chunk_rows": 700})
    if "replace" in others:
        queries["counts"] = "SELECT n, count(*) AS c FROM t GROUP BY n"
        shop.sink("counts", sql=queries["counts"], write_strategy="mirror")
    if "merge" in others:
        shop.sink("merged", "t", "mart", write_strategy={"mode": "merge", "key_columns": "id"})
    [first] = shop.load().run().scans
    change(pg)
    [second] = shop.load().run().scans
    for name, sql in queries.items():
        assert multiset(shop.output(name)) == expected(shop, sql)
    assert "merge" in others or first.rows_read <= ROWS
    assert "replace" in others or second.rows_read < ROWS / 10
    assert shop.load().run("low").scans[0].rows_read == 0


def test_one_connection_serves_source_and_sink(shop, pg):
    shop.catalog(shop={"type": "postgres", **pg.options, "max_connections": 1})
    shop.sink("m", "t", "shop", write_strategy={"mode": "mirror", "chunk_rows": 700})
    shop.load().run()
    change(pg)
    [sink] = shop.load().run().sinks
    assert (sink.rows_inserted, sink.rows_updated, sink.rows_deleted) == (0, 1, 1)
    assert pg.execute("TABLE m ORDER BY id") == pg.execute("TABLE t ORDER BY id")


def test_numbers_that_need_a_wider_type_are_not_read_twice_in_each_run(shop, pg):
    pg.execute("ALTER TABLE t ADD share numeric; UPDATE t SET share = id; UPDATE t SET share = 1 / 3.0 WHERE id = 2999")
    shop.sink("m", sql="SELECT id, share FROM t", write_strategy="mirror")
    shop.load().run()
    with pg.statements() as statements:
        change(pg)
        shop.load().run()
    assert sorted(multiset(shop.output("m"))) == pg.execute("SELECT id, share FROM t ORDER BY id")
    assert all("WHERE" in sql for sql in statements if "COPY" in sql)


def test_a_check_that_fails_on_a_changed_row_leaves_the_mirror(shop, pg):
    shop.sink("m", "t", write_strategy="mirror", quality=["expression(n < 9)"])
    shop.load().run()
    before = multiset(shop.output("m"))
    change(pg)
    for _ in range(2):
        assert "HR-330" in shop.command("run").stderr
    assert multiset(shop.output("m")) == before


def test_a_mirror_keeps_the_limit_of_a_source_that_also_has_a_watermark(shop, pg):
    pg.execute("UPDATE t SET n = 0")
    shop.source("t", "shop", watermark_columns="n", limit=2)
    shop.sink("m", "t", write_strategy="mirror")
    shop.sink("merged", "t", "shop", write_strategy={"mode": "merge", "key_columns": "id"})
    for _ in range(2):
        shop.load().run()
        assert shop.output("m").num_rows == 2
    assert pg.execute("SELECT count(*) FROM merged") == [(ROWS,)]


def test_a_new_column_is_added_in_place_to_a_table_that_another_refers_to(shop, pg):
    shop.sink("m", "t", "shop", write_strategy="mirror")
    shop.load().run()
    pg.execute("CREATE TABLE notes (id int REFERENCES m); INSERT INTO notes VALUES (1), (2)")
    untouched = pg.execute("SELECT xmin FROM m WHERE id = 2")
    for number, change in enumerate(["ADD a text", "ADD b int; UPDATE t SET b = 1 WHERE id = 1"]):
        pg.execute(f"ALTER TABLE t {change}")
        [sink] = shop.load().run().sinks
        assert (sink.rows_updated, len(sink.schema_changes)) == (number, 1)
        assert pg.execute("TABLE m ORDER BY id") == pg.execute("TABLE t ORDER BY id")
    assert pg.execute("SELECT xmin FROM m WHERE id = 2") == untouched


def test_checksums_that_are_computed_beside_the_first_read_are_of_its_snapshot(shop, pg, monkeypatch):
    divide = ranges.RangeComparer.divide

    def after_a_change(self, rows):
        assert threading.current_thread().name.startswith("headrace-checksums")
        change(pg)
        return divide(self, rows)

    monkeypatch.setattr(ranges, "_MANY_ROWS", 1)
    monkeypatch.setattr(ranges.RangeComparer, "divide", after_a_change)
    shop.sink("m", "t", "shop", write_strategy="mirror")
    assert shop.load().run().sinks[0].rows_inserted == ROWS
    report = shop.load().run()
    assert (report.sinks[0].rows_updated, report.sinks[0].rows_deleted) == (1, 1)
    assert report.scans[0].rows_read < ROWS / 10
    assert pg.execute("TABLE m ORDER BY id") == pg.execute("TABLE t ORDER BY id")


def test_marked_rows_follow_a_change_of_the_key(shop, pg):
    def run(*keys):
        shop.sink("m", "t", "shop", write_strategy={"mode": "mirror", "key_columns": keys, "on_delete": "mark"})
        shop.load().run()
        return pg.execute("SELECT id, n FROM m WHERE __deleted_at IS NOT NULL ORDER BY id, n")

    run("id", "n")
    pg.execute("UPDATE t SET n = 9 WHERE id IN (1, 2)")
    assert run("id", "n") == [(1, 1), (2, 2)]
    pg.execute("DELETE FROM t WHERE id = 2")
    assert run("id") == [(2, 2), (2, 9)]
    assert pg.execute("SELECT id, n FROM m WHERE id = 1") == [(1, 9)]
