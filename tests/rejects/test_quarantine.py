"""`severity: quarantine` takes the rows that fail a check out of a joint, and records each once."""

import json

import pytest

from headrace.testing.oracle import answer
from tests.rejects.support import COLUMNS, TO_REJECTS, codes, failure, ids, quarantine, rejected
from tests.support.projects import multiset
from tests.support.stores import SINKS, open_store

MERGE = {"mode": "merge", "key_columns": ["id"]}


@pytest.fixture
def shop(project):
    project.catalog(inbox={"type": "filesystem", "path": "inbox"})
    project.write("inbox/orders/1.csv", "id,amount,day\n1,5,1\n2,-1,1\n3,,1\n4,0,2\n4,0,2\n")
    project.source("orders", "inbox", quality=quarantine())
    project.sink("copy", "orders")
    return project


def test_the_rows_that_fail_go_to_the_rejects_and_the_others_on(shop):
    report = shop.load().run()
    rows = f"read_csv('{shop.root}/inbox/orders/1.csv')"
    assert multiset(shop.output("copy")) == multiset(answer(f"FROM {rows} WHERE amount > 0 OR amount IS NULL"))
    rejects = shop.output("rejects")
    assert rejects.column_names == COLUMNS
    assert [json.loads(row) for row in rejects["row"].to_pylist()] == answer(
        f"FROM {rows} WHERE amount <= 0"
    ).to_pylist()
    assert set(zip(*rejects.select(["source", "reason", "run_id"]).to_pydict().values(), strict=True)) == {
        ("orders", "fails the check expression(amount > 0)", report.run_id)
    }
    assert (codes(report), report.scans[0].source, report.scans[0].rows_rejected) == (["HR-331"], "orders", 3)
    assert sorted(shop.load().preview("orders").table["id"].to_pylist()) == [1, 3]
    assert shop.load().verify().ok and shop.load().diff().ok
    assert "severity" in shop.load().convert("orders", "sql")
    compiled = shop.load().compile().joints
    assert {name: joint.type for name, joint in compiled.items()} == {"orders": "source", "copy": "sink"}


def test_a_row_goes_to_the_first_check_that_it_fails_and_other_checks_see_the_rest(shop):
    shop.write("inbox/orders/1.csv", "id,amount\n1,5\n,x\n2,x\n2,-3\n2,7\n")
    shop.write(
        "sources/orders.yaml",
        """
        catalog: inbox
        table: orders
        quality:
          - unique(id)
          - not_null(id, severity=quarantine, catalog=out, table=rejects)
          - expression(TRY_CAST(amount AS INT) IS NOT NULL, severity=quarantine, catalog=out, table=rejects, max=50%)
          - {type: expression, sql: CAST(orders.amount AS INT) > 0, severity: quarantine, catalog: out, table: rejects}
        """,
    )
    assert shop.load().run().scans[0].rows_rejected == 3
    assert shop.output("copy").to_pylist() == [{"id": 1, "amount": "5"}, {"id": 2, "amount": "7"}]
    assert rejected(shop, "amount") == ["-3", "x", "x"]


@pytest.mark.parametrize("joint", ["sql", "python", "sink"])
def test_any_joint_may_have_one_and_the_rejects_have_all_of_its_columns(shop, joint):
    shop.source("orders", "inbox")
    shop.write(f"quality/{'copy' if joint == 'sink' else 'middle'}.yaml", json.dumps(quarantine()))
    if joint == "python":
        shop.write("joints/middle.py", "# rivet:upstream: orders\ndef transform(rows):\n    return rows.to_arrow()")
    else:
        shop.joint("middle", "SELECT * FROM orders")
    shop.sink("copy", sql=f"SELECT {'*' if joint == 'sink' else 'id'} FROM middle")
    assert shop.load().run().scans[0].rows_rejected == 3
    assert (ids(shop), rejected(shop), rejected(shop, "day")) == ([1, 3], [2, 4, 4], [1, 2, 2])


@pytest.mark.parametrize(("to", "kept"), [("known.id", [1, 3]), ("orders.day", [1, 2])])
def test_rows_without_a_partner(shop, to, kept):
    shop.write("inbox/known.csv", "id\n1\n3\n")
    shop.source("known", "inbox", "known.csv")
    shop.source("orders", "inbox", quality=quarantine(type="relationship", column="id", to=to))
    shop.load().run()
    assert (ids(shop), sorted(ids(shop) + rejected(shop))) == (kept, [1, 2, 3, 4, 4])


@pytest.mark.parametrize("most", [2, "59%", "0"])
def test_past_the_max_nothing_is_committed(shop, most):
    shop.source("orders", "inbox", quality=quarantine(max=most))
    error = failure(shop)
    assert codes(error) == ["HR-332"] and "3 rows of 5" in str(error)
    assert not list(shop.root.glob("out/**/*.parquet"))
    shop.source("orders", "inbox", quality=quarantine(max="60%"))
    assert shop.load().run().ok and rejected(shop) == [2, 4, 4]


@pytest.mark.parametrize("mode", ["replace", "mirror", MERGE, "append"], ids=str)
def test_rows_that_are_read_again_are_recorded_again_only_if_the_sink_gets_them_again(shop, mode):
    shop.source("orders", "inbox", columns=["*", {"loaded_at": "now()"}], quality=quarantine())
    store = open_store("duckdb", shop.root, None)
    shop.catalog(db=store.catalog)
    shop.sink("copy", "orders", "db", write_strategy=mode)
    assert [shop.load().run().scans[0].rows_rejected for _ in range(2)] == [3, 3]
    times = 2 if mode == "append" else 1
    assert sorted(store.get("copy")["id"].to_pylist()) == sorted([1, 3] * times)
    assert rejected(shop) == sorted([2, 4, 4] * times)


@pytest.mark.parametrize("kind", [*SINKS, "rejects.csv", "rejects.jsonl"])
def test_a_load_by_watermark_records_each_row_once_in_any_storage(shop, kind, request):
    store = open_store("parquet" if "." in kind else kind, shop.root, request.getfixturevalue)
    table = kind if "." in kind else "rejects"
    shop.catalog(store=store.catalog)
    shop.source("orders", "inbox", watermark_columns=["day"], quality=quarantine(catalog="store", table=table))
    counts = [shop.load().run().scans[0].rows_rejected]
    shop.write("inbox/orders/2.csv", "id,amount,day\n4,0,2\n5,1,3\n6,-1,3\n")
    shop.sink("late", "orders")
    counts += (shop.load().run(name).scans[0].rows_rejected for name in ("copy", "late", "copy"))
    stored = answer(f"FROM '{store.folder / kind}'") if "." in kind else store.get(table)
    assert sorted(json.loads(row)["id"] for row in stored["row"].to_pylist()) == [2, 4, 4, 4, 6]
    assert (ids(shop), ids(shop, "late"), counts) == ([1, 3, 5], [1, 3, 5], [3, 2, 5, 0])


def test_a_row_stays_the_same_when_its_columns_widen(shop):
    shop.write("inbox/orders/1.csv", "id,amount,day,code\n1,-1,2025-01-06,7\n2,-10,2025-01-06,7\n")
    shop.sink("copy", "orders", write_strategy="replace")
    shop.load().run()
    shop.write("inbox/orders/2.csv", "id,amount,day,code\n3,1.5,2025-01-07 10:00:00,x\n2,-1,2025-01-06 00:00:00,7\n")
    shop.load().run()
    assert rejected(shop) == [1, 2, 2]


def test_rejects_never_go_into_what_their_rows_are_read_from(shop):
    shop.source("orders", "inbox")
    shop.sink("copy", "orders", quality=quarantine(catalog="inbox", table="orders"))
    assert "holds other rows" in str(failure(shop))
    for source in ("orders", "orders/*.csv"):
        shop.source("orders", "inbox", source)
        shop.sink("copy", "orders", quality=quarantine(catalog="inbox", table="orders/bad.csv"))
        assert "among the files" in str(failure(shop))
    shop.sink("copy", "orders", write_strategy="replace", quality=quarantine(catalog="inbox", table="orders/_bad.csv"))
    for _ in range(2):
        shop.load().run()
    assert (ids(shop), len((shop.root / "inbox/orders/_bad.csv").read_text().splitlines())) == ([1, 3], 4)


def test_a_sink_that_fails_after_the_rejects_have_committed(shop, pg):
    pg.execute("CREATE TABLE copy (id bigint CHECK (id <> 5), amount bigint, day bigint)")
    shop.catalog(db={"type": "postgres", **pg.options, "max_connections": 1})
    shop.source("orders", "inbox", watermark_columns=["day"], quality=quarantine(catalog="db"))
    shop.sink("copy", "orders", "db")
    shop.load().run()
    shop.write("inbox/orders/2.csv", "id,amount,day\n4,0,2\n5,1,3\n")
    for _ in range(2):
        assert "copy_id_check" in str(failure(shop))
    pg.execute("ALTER TABLE copy DROP CONSTRAINT copy_id_check")
    assert shop.load().run().scans[0].rows_rejected == 1
    assert pg.execute("SELECT (\"row\"::json->>'id')::int FROM rejects ORDER BY 1") == [(2,), (4,), (4,), (4,)]
    assert pg.execute("SELECT id FROM copy ORDER BY 1") == [(1,), (3,), (5,)]


def test_a_table_of_other_rows_takes_no_rejects(shop, pg):
    pg.execute("CREATE TABLE rejects AS SELECT 1 AS id")
    shop.catalog(db={"type": "postgres", **pg.options})
    shop.source("orders", "inbox", quality=quarantine(catalog="db"))
    assert "'rejects'" in str(failure(shop)) and pg.execute("SELECT * FROM rejects") == [(1,)]


def test_no_sink_commits_unless_its_rejects_have(shop):
    shop.write("out/rejects", "in the way")
    assert "rejects" in str(failure(shop))
    assert not list(shop.root.glob("out/**/*.parquet"))


@pytest.mark.parametrize("columns", ["*", "id, amount"])
def test_a_merge_keeps_the_last_good_version_of_a_key(shop, columns):
    shop.write("inbox/orders/1.csv", "id,amount,day\n1,5,1\n1,-5,2\n2,-1,1\n2,6,2\n2,7,3\n")
    shop.source("orders", "inbox", watermark_columns=["day"], quality=quarantine())
    shop.catalog(db={"type": "duckdb", "path": "store.duckdb"})
    shop.sink("copy", catalog="db", sql=f"SELECT {columns} FROM orders", write_strategy=MERGE)
    assert codes(shop.load().run()) == ["HR-331"]
    assert open_store("duckdb", shop.root, None).get("copy").sort_by("id")["amount"].to_pylist() == [5, 7]
    assert rejected(shop, "amount") == [-5, -1]


def test_a_replay_restores_the_rows_that_a_check_now_passes(shop):
    shop.source("orders", "inbox", watermark_columns=["day"], quality=quarantine())
    shop.load().run()
    shop.source("orders", "inbox", watermark_columns=["day"], quality=quarantine(sql="amount >= 0"))
    assert "HR-507" in codes(shop.load().run())
    shop.load().replay(missing=True)
    assert (ids(shop), rejected(shop)) == ([1, 3, 4, 4], [2, 4, 4])


def test_a_replicated_table_is_still_compared_by_ranges(project, pg):
    pg.execute("CREATE TABLE t AS SELECT n AS id, n % 1000 AS amount FROM generate_series(1, 20000) n")
    pg.execute("ALTER TABLE t ADD PRIMARY KEY (id)")
    project.catalog(db={"type": "postgres", **pg.options})
    project.write("replications/shop.yaml", json.dumps({"from": "db", "to": "out", "quality": quarantine(max="0.2%")}))
    project.load().run()
    pg.execute("UPDATE t SET amount = -1 WHERE id BETWEEN 1 AND 5")
    assert project.load().run().scans[0].rows_read < 10_000
    assert [(n,) for n in ids(project, "t")] == pg.execute("SELECT id FROM t WHERE amount > 0 ORDER BY 1")
    assert [(n,) for n in rejected(project)] == pg.execute("SELECT id FROM t WHERE amount <= 0 ORDER BY 1")


def test_jobs_that_run_at_once_share_a_table(shop):
    for name in "abcd":
        shop.source(name, "inbox", "orders", quality=quarantine())
        shop.sink(f"{name}_copy", name)
    shop.load().run(jobs=4)
    assert sorted(shop.output("rejects")["source"].to_pylist()) == sorted([*"abcd", "orders"] * 3)


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ({"type": "unique", "columns": ["id"]}, "does not judge each row"),
        ({"type": "row_count", "min": 1}, "does not judge each row"),
        ({"type": "custom", "sql": "FROM __self"}, "does not judge each row"),
        ({"sql": "random() < 0.5"}, "could both pass and fail"),
        ({"catalog": "oot"}, "no catalog 'oot'"),
        ({"table": None}, "'table'"),
        ({"table": "copy"}, "holds other rows"),
        ({"table": "copy/bad"}, "holds other rows"),
        ({"max": "few"}, "neither a number of rows nor a percentage"),
        ({"sql": "amout > 0"}, "'amout'"),
        ({"severity": "error"}, "'catalog'"),
    ],
)
def test_mistakes(shop, check, said):
    shop.source("orders", "inbox", quality=quarantine(**check))
    error = failure(shop)
    assert said in str(error) and "unchecked" not in str(error)
    assert not (shop.root / "out").exists()


def test_a_source_that_cannot_go_on_past_a_row_says_so(project, pg):
    pg.execute("CREATE TABLE t AS SELECT 1 AS id")
    project.catalog(db={"type": "postgres", **pg.options})
    project.source("t", "db", on_bad_row=TO_REJECTS)
    project.sink("copy", "t")
    assert codes(project.load().run()) == ["HR-113"] and ids(project) == [1]
