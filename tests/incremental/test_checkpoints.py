"""Where the mark lives, and the commands that change it."""

import json
import resource
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import headrace
from headrace.run.fingerprints import fingerprint
from tests.incremental.shop import Shop, at, codes, refused
from tests.support.projects import oracle
from tests.support.stores import PostgresStore


@pytest.fixture
def pg_shop(project, pg) -> Shop:
    return Shop(project, pg, PostgresStore(pg))


def test_a_fresh_checkout_resumes_and_a_dropped_sink_starts_over(pg_shop, tmp_path):
    shop = pg_shop
    shop.add((1, 1), (2, 2))
    shop.run()
    shop.add((3, 3))
    assert headrace.load(shutil.copytree(shop.project.root, tmp_path / "elsewhere")).run().sinks[0].rows_written == 1
    shop.pg.execute("DROP TABLE copy")
    shop.run()
    assert shop.ids() == [1, 2, 3]


def test_a_first_append_to_a_filled_sink_stops_and_offers_three_ways(db_shop):
    shop = db_shop
    shop.add((1, 1), (2, 2))
    shop.store.put("copy", pa.table({"id": [1], "theirs": ["x"]}))
    message = refused(shop.run, "HR-505")
    assert all(way in message for way in ("state set", "--full-refresh", "--allow-duplicates"))
    assert shop.project.command("state", "set", "copy", "at=2025-01-01T01:00:00Z").returncode == 0
    shop.run()
    assert shop.rows("id", "theirs") == [("1", "x"), ("2", None)]
    shop.project.load().reset_state("copy")
    refused(shop.run, "HR-505")
    shop.run(allow_duplicates=True)
    assert shop.ids() == [1, 1, 2, 2]
    shop.run(full_refresh=True)
    shop.run()
    assert shop.ids() == [1, 2]


def test_state_show_tells_the_mark_and_the_filters(shop):
    shop.source(filter="kind = 'a'")
    assert shop.project.command("state", "show").stdout == "copy: no mark\n"
    shop.add((1, 1))
    shop.run()
    [state] = json.loads(shop.project.command("state", "show", "orders", "--json").stdout)["states"]
    assert state["watermark"] == {"at": at(1).isoformat()}
    assert state["history"][0]["filters"] == ["(\"kind\" = 'a')"]
    assert shop.project.command("state", "set", "copy", "yesterday").returncode == 2


@pytest.mark.parametrize(
    "keys", [{"table": "others"}, {"watermark_columns": ["id"]}, {"query": "TABLE others"}], ids=str
)
def test_another_table_or_column_is_an_error_and_not_the_old_mark(shop, keys):
    shop.add((1, 1))
    shop.pg.execute("CREATE TABLE others AS TABLE orders")
    shop.run()
    shop.source(**keys)
    refused(shop.run, "HR-506")
    shop.run(full_refresh=True)
    assert shop.ids() == [1]


def test_a_renamed_source_keeps_its_mark_unless_it_changed_too(shop):
    shop.add((1, 1))
    shop.run()
    (shop.project.root / "sources/orders.yaml").unlink()
    shop.project.source("sales", "shop", "orders", watermark_columns="at", filter="id > 0")
    shop.sink("FROM sales")
    refused(shop.run, "HR-505")
    shop.project.source("sales", "shop", "orders", watermark_columns="at")
    shop.add((2, 2))
    shop.run()
    assert shop.ids() == [1, 2]


def test_two_flows_into_one_table_keep_their_own_marks(db_shop):
    shop = db_shop
    shop.sink("FROM orders WHERE kind = 'a'")
    shop.sink("FROM orders WHERE kind = 'b'", "second", table="copy")
    shop.add((1, 1, "a"), (2, 1, "b"))
    shop.run()
    shop.add((3, 1, "a"), (4, 2, "b"))
    shop.run("second")
    shop.run()
    assert shop.ids() == [1, 2, 3, 4]
    shop.run(full_refresh=True)
    shop.run()
    assert shop.ids() == [1, 2, 3, 4]


def test_from_merge_to_append_adds_no_row_again(pg_shop):
    shop = pg_shop
    shop.sink(write_strategy={"mode": "merge", "key_columns": "id"})
    shop.add((1, 1))
    shop.run()
    shop.sink()
    shop.add((2, 2))
    shop.run()
    assert shop.ids() == [1, 2]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("left(document, 40)", "is damaged"),
        ("replace(document, '2025-01-01T', 'soon')", "is damaged"),
        ("""replace(document, '"format":2', '"format":3,"new":true')""", "newer Headrace"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_stops_the_run(pg_shop, damage, words):
    shop = pg_shop
    shop.add((1, 1))
    shop.run()
    shop.add((2, 2))
    shop.pg.execute(f"UPDATE _headrace_checkpoints SET document = {damage}")
    before = shop.pg.execute("TABLE _headrace_checkpoints")
    assert words in refused(shop.run, "HR-404")
    assert (shop.ids(), shop.pg.execute("TABLE _headrace_checkpoints")) == ([1], before)
    assert codes(shop.project.load().explain()) == ["HR-404"]
    shop.run(full_refresh=True)
    assert shop.ids() == [1, 2]


def test_format_1_stays_readable(pg_shop):
    """The stored text is frozen. If this fails, users' checkpoints need a migration."""
    shop = pg_shop
    shop.add((1, 1), (2, 2, "b"), (3, 2))
    shop.run()
    shop.pg.execute("DELETE FROM copy WHERE id = 2; DELETE FROM _headrace_ledger")
    frozen = json.loads(Path(__file__).with_name("format_1.json").read_text())
    shop.pg.execute("UPDATE _headrace_checkpoints SET document = %s", [json.dumps(frozen["document"])])
    for entry in frozen["ledger"]:
        shop.pg.execute("INSERT INTO _headrace_ledger VALUES ('copy', %s, %s, %s, %s, %s)", entry)
    shop.add((4, 2))
    assert codes(shop.run()) == ["HR-507"]
    assert shop.ids() == [1, 3, 4]
    shop.replay(missing=True)
    assert shop.ids() == [1, 2, 3, 4]


def test_fingerprints_are_the_md5_of_plain_json():
    rows = (
        oracle()
        .sql(
            "SELECT 2.50 AS a, 1e21 AS b, 'é\"' AS c, NULL::INT AS d, TIMESTAMPTZ '2025-01-01' AS e, 100.0::DOUBLE "
            "AS f, TIMESTAMP '2025-01-01 10:00:00.5' AS g, [1, NULL] AS h, 'a'::BLOB AS i, true AS j"
        )
        .to_arrow_table()
    )
    text = r'["2.5","1e+21","é\"",null,"2025-01-01","100","2025-01-01 10:00:00.5","[1, NULL]","a","true"]'
    [(found, expected)] = oracle(t=rows).execute(f"SELECT {fingerprint(rows.schema)}, md5(?) FROM t", [text]).fetchall()
    assert found == expected


def test_after_a_lost_connection_the_next_run_completes_the_load(shop):
    shop.pg.execute("CREATE TABLE failing AS SELECT false AS now")
    cut = "id = 3 AND (TABLE failing) AND pg_terminate_backend(pg_backend_pid())"
    shop.source(query=f"SELECT id, at, CASE WHEN {cut} THEN 0 END AS cut FROM orders")
    shop.add((1, 1))
    shop.run()
    shop.add((2, 2), (3, 3))
    shop.pg.execute("UPDATE failing SET now = true")
    refused(shop.run, "HR-303")
    assert (shop.ids(), shop.mark()) == ([1], at(1))
    shop.pg.execute("UPDATE failing SET now = false")
    shop.run()
    assert shop.ids() == [1, 2, 3]


@pytest.mark.parametrize("boundary", ["inclusive", "strict"], ids=["under the spool", "under the sink"])
def test_after_a_full_disk_the_next_run_completes_the_load(shop, boundary):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    shop.source(watermark={"boundary": boundary})
    shop.add((0, 1))
    shop.run()
    shop.pg.execute("INSERT INTO orders SELECT n, %s, md5(n::text) FROM generate_series(1, 20000) n", [at(2)])
    done = shop.project.cli("run", preexec_fn=little_room)
    assert done.returncode == 1 and "HR-401" in done.stderr, done.stderr
    assert (shop.ids(), shop.mark()) == ([0], at(1))
    shop.run()
    assert shop.ids() == list(range(20_001))
