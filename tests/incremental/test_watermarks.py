"""What a run reads, and where the mark goes."""

import os
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.incremental.shop import at, codes, refused
from tests.support.stores import open_store


def test_a_late_tie_arrives_once_and_twins_are_counted(db_shop):
    shop = db_shop
    shop.add((1, 1), (2, 2), (2, 2))
    assert shop.run().sinks[0].watermark == {"at": "2025-01-01T02:00:00+00:00"}
    shop.add((2, 2), (3, 2))
    report = shop.run()
    assert (report.scans[0].rows_read, report.sinks[0].rows_written) == (4, 2)
    shop.add((4, 3))
    assert [shop.run().sinks[0].rows_written for _ in range(2)] == [1, 0]
    assert shop.ids() == [1, 2, 2, 2, 3, 4]


def test_every_storage_is_an_incremental_source(store, project):
    project.catalog(shop=store.catalog)
    project.source("t", "shop", watermark_columns=["n"], filter="id % 10 <> 9")
    project.sink("copy", "t")
    for count in (0, 4, 6, 10):
        store.put("t", pa.table({"id": pa.arange(0, count), "n": pa.array([i // 3 for i in range(count)], pa.int64())}))
        [sink] = project.load().run().sinks
    assert sink.watermark == {"n": 2}
    assert sorted(project.output("copy")["id"].to_pylist()) == list(range(9))


def test_a_transaction_that_commits_late_is_not_lost(shop):
    with shop.pg.connect() as slow:
        slow.execute("INSERT INTO orders VALUES (1, now())")
        shop.pg.execute("INSERT INTO orders VALUES (2, now())")
        assert [shop.run().sinks[0].rows_written for _ in range(2)] == [1, 0]
    assert [shop.run().sinks[0].rows_written for _ in range(2)] == [1, 0]
    assert shop.run().scans[0].rows_read == 1
    assert shop.ids() == [1, 2]


def test_a_role_that_cannot_see_other_transactions_gets_one_warning(shop):
    role = f"reader_{shop.pg.name}"
    shop.pg.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'pw'; GRANT SELECT ON orders TO {role}")
    shop.project.catalog(shop={"type": "postgres", **shop.pg.options, "user": role, "password": "pw"})
    [warning] = shop.run().diagnostics
    assert warning.code == "HR-501" and "GRANT pg_read_all_stats" in warning.hint


def test_a_lookback_finds_late_rows_and_lengthens_only_as_the_mark_moves(shop):
    shop.source(watermark={"lookback": "2 hours"})
    shop.add((1, 5), (2, 9), (3, 10))
    shop.run()
    shop.add((4, 8), (5, 7.9))
    assert shop.run().scans[0].rows_read == 3
    shop.source(watermark={"lookback": "1 day"})
    assert codes(shop.run()) == ["HR-510"]
    assert shop.ids() == [1, 2, 3, 4]


def test_a_strict_boundary_reads_no_tie(shop):
    shop.source(watermark={"boundary": "strict"})
    shop.add((1, 1))
    shop.run()
    shop.add((2, 1), (3, 2))
    assert shop.run().scans[0].rows_read == 1
    assert shop.ids() == [1, 3]


def test_with_several_columns_any_one_brings_a_row(shop):
    shop.source(watermark_columns=["at", "amount"])
    shop.add((1, 5, "a", 1), (2, None, "a", 7), (0, 1, "a", 1))
    assert shop.run().sinks[0].watermark == {"at": at(5).isoformat(), "amount": 7}
    shop.add((3, 6, "a", None), (4, 1, "a", 8), (5, 1, "a", 7), (6, 4, "a", 6))
    assert shop.run().scans[0].rows_read == 5
    assert shop.ids() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("kind", "values", "mark"),
    [
        (pa.timestamp("ns"), [1_700_000_000_000_000_001, 1_700_000_000_000_000_002], "2023-11-14T22:13:20.000000002"),
        (pa.timestamp("us", "UTC"), [1_762_061_400_000_001, 1_762_065_000_000_001], "2025-11-02T06:30:00.000001+00:00"),
        (pa.decimal128(38, 20), [Decimal("1.00000000000000000001"), Decimal("1.00000000000000000002")], None),
        (pa.int64(), [2**53, 2**53 + 1], 2**53 + 1),
        (pa.float32(), [0.1, 0.2], "0.20000000298023224"),
        (pa.date32(), [0, 1], "1970-01-02"),
        (pa.string(), ["Z", "é"], "é"),
    ],
    ids=str,
)
def test_a_mark_is_stored_and_compared_exactly(project, kind, values, mark):
    store = open_store("parquet", project.root, None)
    project.catalog(shop=store.catalog)
    project.source("t", "shop", watermark_columns="w")
    project.sink("copy", "t")
    store.put("t", pa.table({"id": [1, 2], "w": pa.array(values, kind)}))
    assert project.load().run().sinks[0].watermark == {"w": mark or str(values[1])}
    store.put("t", pa.table({"id": [1, 2, 3, 4], "w": pa.array(values * 2, kind)}))
    assert project.load().run().scans[0].rows_read == 2
    assert sorted(project.output("copy")["id"].to_pylist()) == [1, 2, 4]


def test_a_text_watermark_compares_by_bytes_and_takes_a_lookback(shop):
    shop.pg.execute('ALTER TABLE orders ALTER kind TYPE text COLLATE "en-US-x-icu"')
    shop.source(watermark_columns=["kind"])
    shop.add((1, 0, "Banana"))
    shop.run()
    shop.add((2, 0, "apple"))
    assert shop.run().sinks[0].watermark == {"kind": "apple"}
    shop.pg.execute("TRUNCATE orders")
    shop.source(watermark_columns=["kind"], watermark={"lookback": "1 hour"})
    shop.add((3, 0, "2025-01-01 10:00:00"))
    shop.run(full_refresh=True)
    shop.add((4, 0, "2025-01-01 09:00:00"), (5, 0, "2025-01-01 08:59:59"))
    shop.run()
    assert shop.ids() == [3, 4]


@pytest.mark.parametrize("pushdown", [True, False])
def test_rows_that_a_downstream_filter_drops_move_the_mark(shop, pushdown):
    shop.sink("SELECT id FROM orders WHERE kind = 'a'")
    shop.add((1, 1), (2, 2, "b"), (3, 3, "b"), (4, 4, "b"))
    [explained] = shop.project.load().explain().scans
    assert [found.pushdown for found in explained.filters] == ["superset"]
    assert shop.run(pushdown=pushdown).scans[0].rows_read == (2 if pushdown else 4)
    assert (shop.mark(), shop.ids()) == (at(4), [1])
    shop.add((5, 4), (6, 5, "b"))
    shop.run(pushdown=not pushdown)
    assert (shop.mark(), shop.ids()) == (at(5), [1, 5])


def test_the_mark_moves_when_the_sql_asks_for_no_row(shop):
    shop.sink("SELECT id FROM orders WHERE false")
    shop.add((1, 1))
    shop.run()
    assert shop.mark() == at(1)


def test_the_mark_never_moves_back_and_an_empty_read_leaves_it(shop):
    shop.source(watermark={"lookback": "1 day"})
    shop.add((1, 1), (2, 2))
    shop.run()
    for statement in ("DELETE FROM orders WHERE id = 2", "TRUNCATE orders"):
        shop.pg.execute(statement)
        shop.run()
        assert shop.mark() == at(2)


def test_null_watermarks_arrive_on_the_first_run_only(shop):
    shop.run()
    shop.add((1, None))
    assert codes(shop.run()) == ["HR-508"]
    shop.add((2, None), (3, 1))
    assert codes(shop.run()) == []
    assert shop.ids() == [1, 3]


def test_a_mark_in_the_future_is_warned_of_and_can_be_set_back(shop):
    shop.pg.execute("ALTER TABLE orders ALTER at TYPE timestamp")
    shop.pg.execute("INSERT INTO orders VALUES (1, '2025-01-01'), (2, '2099-01-01')")
    [warning] = shop.run().diagnostics
    assert warning.code == "HR-509" and "headrace state set copy at=" in warning.hint
    shop.project.load().set_state("copy", "2025-01-01")
    shop.pg.execute("INSERT INTO orders VALUES (3, '2025-02-01')")
    shop.run()
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("condition", ["kind = 'a'", "lower(kind) = 'a'"])
def test_a_limit_takes_the_oldest_new_rows_and_their_ties(shop, condition):
    shop.source(limit=2, filter=condition)
    shop.add((0, 0, "b"), (1, 1), (2, 2), (3, 2), (4, 3), (5, 4), (6, 5))
    report = shop.run()
    assert (shop.ids(), report.scans[0].rows_read) == ([1, 2, 3], 7 if "lower" in condition else 3)
    shop.add((7, 2))
    assert [shop.run().sinks[0].rows_written for _ in range(3)] == [3, 1, 0]
    assert shop.ids() == [1, 2, 3, 4, 5, 6, 7]


def test_several_sinks_share_one_read_from_the_lowest_mark(shop):
    shop.pg.execute("CREATE TABLE kinds AS SELECT 'a' AS kind, 'A' AS label")
    shop.project.source("kinds", "shop")
    shop.project.joint("labelled", "SELECT id, label FROM orders LEFT JOIN kinds USING (kind)")
    shop.sink("FROM labelled")
    shop.sink("FROM labelled", "other")
    shop.add((1, 1), (2, 2))
    shop.run()
    shop.add((3, 3))
    shop.run("copy")
    shop.add((4, 4))
    report = shop.run()
    assert {scan.source: scan.rows_read for scan in report.scans} == {"orders": 3, "kinds": 1}
    assert {sink.sink: sink.rows_written for sink in report.sinks} == {"copy": 1, "other": 2}
    assert shop.rows("id", "label") == shop.rows("id", "label", table="other") == [(n, "A") for n in "1234"]


def test_two_sources_in_a_union_keep_a_mark_each(shop):
    shop.project.source("big", "shop", "orders", watermark_columns="id", filter="amount > 1")
    shop.source(filter="amount = 1")
    shop.sink("FROM orders UNION ALL FROM big")
    shop.add((1, 1))
    shop.run()
    shop.add((2, 0, "a", 5), (3, 2))
    assert shop.run().sinks[0].watermark == {"at": at(2).isoformat(), "id": 2}
    shop.run()
    assert shop.ids() == [1, 2, 3]


def test_a_small_increment_gives_its_keys_to_a_large_lookup(shop):
    shop.pg.execute("CREATE TABLE names AS SELECT n AS id, 'n' || n AS name FROM generate_series(1, 20000) n; ANALYZE")
    shop.project.source("names", "shop")
    shop.sink("SELECT id, name FROM orders JOIN names USING (id)")
    shop.add((7, 1), (8, 2))
    assert {scan.source: scan.rows_read for scan in shop.run().scans} == {"orders": 2, "names": 2}
    assert shop.rows("name") == [("n7",), ("n8",)]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE orders ADD note text DEFAULT 'x'",
        "ALTER TABLE orders ALTER amount TYPE numeric(12, 2)",
        "ALTER TABLE orders DROP kind",
        {"columns": ["id"]},
    ],
    ids=["added", "widened", "dropped", "declared"],
)
def test_the_overlap_is_not_delivered_twice_when_columns_change(shop, change):
    shop.add((1, 1), (2, 1))
    shop.run()
    shop.source(**change) if isinstance(change, dict) else shop.pg.execute(change)
    assert shop.run().sinks[0].rows_written == 0
    shop.pg.execute("INSERT INTO orders (id, at) VALUES (3, %s)", [at(1)])
    assert shop.run().sinks[0].rows_written == 1


def test_a_late_tie_that_cannot_be_told_apart_is_an_error(shop):
    shop.add((1, 1))
    shop.run()
    shop.add((2, 1))
    shop.pg.execute("ALTER TABLE orders DROP kind")
    assert "'kind', which is gone" in refused(shop.run, "HR-306")


def test_file_modification_time_reads_new_and_changed_files(project):
    def save(name: str, number: int, second: int) -> None:
        project.write(f"in/t/{name}.csv", f"id\n{number}\n")
        os.utime(project.root / f"in/t/{name}.csv", (1e9 + second, 1e9 + second))

    project.catalog(lake={"type": "filesystem", "path": "in"})
    project.source("t", "lake", watermark_columns="__file_modification_time", watermark={"lookback": "10 seconds"})
    project.sink("copy", "t")
    save("a", 1, 0), save("b", 2, 50), save("c", 3, 100)
    project.load().run()
    save("a", 4, 200), save("old", 5, 95)
    assert project.load().run().scans[0].files_skipped == 2
    assert project.output("copy").sort_by("id").to_pydict() == {"id": [1, 2, 3, 4, 5]}


@pytest.mark.parametrize("other", ["a.csv", "c.csv"])
def test_a_column_that_turns_from_text_to_numbers_or_back_repeats_no_row(project, other):
    project.catalog(lake={"type": "filesystem", "path": "in"})
    project.source("t", "lake", columns=["id", {"price": "CAST(price AS VARCHAR)"}], watermark_columns="id")
    project.sink("copy", "t")
    project.write("in/t/a.csv", f"id,price\n1,{'none' if other == 'a.csv' else 1}\n")
    project.write("in/t/b.csv", "id,price\n2,1.50\n")
    project.load().run()
    (project.root / "in/t/a.csv").unlink()
    project.write("in/t/c.csv", f"id,price\n3,{'none' if other == 'c.csv' else 1}\n")
    assert [project.load().run().sinks[0].rows_written for _ in range(2)] == [1, 0]
    assert sorted(project.output("copy")["id"].to_pylist()) == [1, 2, 3]


def test_many_ties_leave_the_checkpoint_small(shop):
    shop.pg.execute("INSERT INTO orders SELECT n, %s, 'a', 1 FROM generate_series(1, 150000) n", [at(1)])
    assert [shop.run().sinks[0].rows_written for _ in range(2)] == [150_000, 0]
    assert (shop.store.folder / "copy" / "_headrace" / "state").stat().st_size < 3_000


def test_a_run_with_nothing_new_reads_the_ties_and_writes_nothing(shop):
    shop.pg.execute(
        "INSERT INTO orders SELECT n, timestamptz '2025-01-01' + n / 3 * interval '1 s' "
        "FROM generate_series(0, 999998) n; CREATE INDEX ON orders (at); ANALYZE orders"
    )
    shop.run()
    files = {path: path.stat().st_mtime_ns for path in shop.store.folder.rglob("*") if path.is_file()}
    request = shop.project.load().explain().scans[0].request
    assert "Index" in str(shop.pg.execute(f"EXPLAIN {request}"))
    report = shop.run()
    assert (report.scans[0].rows_read, report.sinks[0].rows_written) == (3, 0)
    assert {path: path.stat().st_mtime_ns for path in shop.store.folder.rglob("*") if path.is_file()} == files


@pytest.mark.parametrize(
    ("sql", "reads"),
    [
        ("SELECT id, orders.at AS w, now() AS loaded FROM orders", 3),
        (
            "SELECT id, o.at AS w FROM orders o WHERE id < 3 UNION ALL SELECT id, o.at FROM orders o WHERE id >= 3",
            3,
        ),
        ("SELECT id, orders.at + INTERVAL 1 DAY AS w, uuid() AS u FROM orders", 4),
    ],
)
def test_incremental_append_adds_the_rows_past_the_sinks_mark(shop, sql, reads):
    shop.source(watermark_columns=None)
    shop.sink(sql, write_strategy={"mode": "incremental_append", "watermark_column": "w"})
    shop.add((1, 1), (2, 2))
    shop.run()
    shop.add((3, 2), (4, 3))
    assert shop.run().scans[0].rows_read == reads
    shop.sink(name="whole", write_strategy="replace")
    shop.run()
    assert shop.ids() == shop.ids("whole") == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT kind, count(*) AS n FROM orders GROUP BY kind",
        "SELECT id, rank() OVER (ORDER BY id) AS n FROM orders",
        "SELECT a.id FROM orders a JOIN orders b USING (kind)",
        "SELECT id FROM range(3) r(id) LEFT JOIN orders USING (id)",
        "SELECT id FROM orders WHERE amount = (SELECT max(amount) FROM orders)",
        "SELECT id FROM orders LIMIT 1",
        "SELECT max(COLUMNS('id')) FROM orders",
    ],
)
def test_sql_that_needs_all_rows_is_refused_unless_it_is_per_batch(shop, sql):
    shop.add((1, 1), (2, 2))
    shop.sink(sql)
    assert "per_batch" in refused(shop.run, "HR-503")
    shop.sink(sql, per_batch=True)
    assert shop.run().scans[0].rows_read == 2


@pytest.mark.parametrize(
    "keys",
    [
        {"watermark_columns": ["nope"]},
        {"watermark_columns": ["later"], "columns": [{"later": "__self.at + INTERVAL 1 DAY"}]},
        {"watermark_columns": ["at", "id"], "limit": 5},
        {"watermark": {"lookback": "soon"}},
        {"watermark": {"lookback": 5}},
        {"watermark_columns": None, "watermark": {"lookback": "1 day"}},
        {"query": "SELECT id FROM orders"},
        {"query": "SELECT id > 1 AS at FROM orders"},
    ],
    ids=str,
)
def test_a_bad_watermark_is_refused_at_compile_time(shop, keys):
    shop.source(**keys)
    assert codes(shop.project.load().compile()) == ["HR-502"]


def test_an_incremental_source_into_replace_is_a_warning(shop):
    shop.sink(write_strategy="replace")
    assert [(d.code, d.severity) for d in shop.project.load().compile().diagnostics] == [("HR-504", "warning")]
