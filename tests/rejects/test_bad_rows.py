"""`on_bad_row` records the rows that a source cannot read, within `max`, for every way to declare a load."""

import json
import os

import pytest

import headrace
from tests.rejects.support import TO_REJECTS, codes, failure, ids
from tests.support.projects import cli
from tests.support.stores import open_store

DAY = "id,day\n1,1\n2,1,x\n3,1\n4,2\n"


@pytest.fixture
def shop(project):
    project.catalog(inbox={"type": "filesystem", "path": "inbox"})
    project.write("inbox/orders/1.csv", DAY)
    project.source("orders", "inbox", on_bad_row=TO_REJECTS)
    project.sink("copy", "orders")
    return project


def places(project) -> list[tuple]:
    return sorted((row["file"], row["line"], row["row"]) for row in project.output("rejects").to_pylist())


def test_without_the_key_the_run_fails_and_names_the_line(shop):
    shop.source("orders", "inbox")
    assert all(word in str(failure(shop)) for word in ("orders/1.csv", "line 3", "on_bad_row"))


def test_the_run_warns_and_reports_and_its_history_holds_no_row(shop):
    shop.write("inbox/orders/1.csv", DAY + "5,private\n")
    shop.source("orders", "inbox", on_bad_row=TO_REJECTS, options={"types": {"day": "INTEGER"}})
    assert codes(shop.load().preview("orders")) == ["HR-331"] and not (shop.root / "out").exists()
    report = json.loads(shop.command("run", "--json").stdout)
    assert ([found["code"] for found in report["diagnostics"]], report["scans"][0]["rows_rejected"]) == (["HR-331"], 2)
    assert (ids(shop), places(shop)) == ([1, 3, 4], [("orders/1.csv", 3, "2,1,x"), ("orders/1.csv", 6, "5,private")])
    assert not any("private" in path.read_text() for path in shop.root.glob(".headrace/runs/*"))


def test_the_table_is_there_when_no_row_is_bad(shop):
    shop.write("inbox/orders/1.csv", "id,day\n1,1\n")
    assert not codes(shop.load().run()) and not places(shop)


@pytest.mark.parametrize("pushdown", [True, False])
@pytest.mark.parametrize(("most", "passes"), [("25%", True), ("24%", False), (1, True), (0, False)])
def test_the_max_is_of_all_rows_whatever_the_filter(shop, most, passes, pushdown):
    shop.source("orders", "inbox", filter="id = 1", columns=["id"], on_bad_row=TO_REJECTS | {"max": most})
    if passes:
        assert shop.load().run(pushdown=pushdown).ok and (ids(shop), len(places(shop))) == ([1], 1)
    else:
        assert codes(failure(shop, pushdown=pushdown)) == ["HR-332"] and not list(shop.root.glob("out/**/*.parquet"))


@pytest.mark.parametrize("watermark", ["day", "__file_modification_time"])
def test_old_rows_count_neither_against_the_max_nor_for_it(shop, watermark):
    shop.write("inbox/orders/0.csv", "id,day\n" + "0,0\n" * 100)
    shop.source("orders", "inbox", watermark_columns=[watermark], on_bad_row=TO_REJECTS | {"max": "30%"})
    counts = [shop.load().run().scans[0].rows_rejected for _ in range(2)]
    shop.write("inbox/orders/2.csv", "id,day\n5,3\n2,1,x\n6,3,x\n")
    assert codes(failure(shop)) == ["HR-332"]
    shop.write("inbox/orders/2.csv", "id,day\n5,3\n2,1,x\n6,3\n7,3\n")
    counts += (shop.load().run().scans[0].rows_rejected for _ in range(2))
    assert (counts, places(shop)) == ([1, 0, 1, 0], [("orders/1.csv", 3, "2,1,x"), ("orders/2.csv", 3, "2,1,x")])


@pytest.mark.parametrize("keys", [{"watermark_columns": ["day"]}, {"filter": "day > 0"}])
def test_a_file_whose_good_rows_lack_a_filtered_column_still_has_its_bad_ones(shop, keys):
    shop.write("inbox/events/1.jsonl", '{"id": 1, "day": 1}\n')
    shop.source("orders", "inbox", "events", on_bad_row=TO_REJECTS, **keys)
    shop.load().run()
    shop.write("inbox/events/2.jsonl", '{"id": 2, "day": 2\n')
    shop.load().run()
    assert places(shop) == [("events/2.jsonl", 1, '{"id": 2, "day": 2')]


def test_a_file_that_grows_or_shifts_adds_only_its_new_bad_rows(shop):
    shop.source("orders", "inbox", watermark_columns=["day"], on_bad_row=TO_REJECTS)
    shop.load().run()
    shop.write("inbox/orders/1.csv", DAY.replace("\n", "\n5,3\n", 1) + "2,1,x\n")
    shop.load().run()
    assert (ids(shop), [line for _, line, _ in places(shop)]) == ([1, 3, 4, 5], [3, 7])


def test_a_file_that_is_delivered_again_has_its_bad_rows_again(shop):
    shop.source("orders", "inbox", watermark_columns=["__file_modification_time"], on_bad_row=TO_REJECTS)
    for time in (1_000, 1_000, 2_000, 2_000):
        os.utime(shop.root / "inbox/orders/1.csv", (time, time))
        shop.load().run()
    assert (ids(shop), len(places(shop))) == ([1, 1, 3, 3, 4, 4], 2)


def test_postgresql_takes_a_row_with_any_bytes(shop, pg):
    (shop.root / "inbox/orders/1.csv").unlink()
    (shop.root / "inbox/orders/1.jsonl").write_bytes(b'{"id": 1}\n{"id": \0\xff\n')
    shop.catalog(db={"type": "postgres", **pg.options})
    shop.source("orders", "inbox", on_bad_row={"catalog": "db", "table": "rejects"})
    shop.sink("copy", "orders", write_strategy="replace")
    for _ in range(2):
        shop.load().run()
    assert pg.execute('SELECT line, left("row", 8) FROM rejects') == [(2, '{"id": ␀')]


def test_in_a_dataflow_file(shop):
    connection = {"connection_type": "file", "configure": {"base_path": "inbox"}}
    source = {"connection_name": "inbox", "table": "orders", "on_bad_row": TO_REJECTS | {"max": 1}}
    flows = {
        "connections": [
            connection | {"name": "inbox", "format": "csv"},
            connection | {"name": "out", "format": "parquet", "configure": {"base_path": "out"}},
        ],
        "dataflows": [{"name": "flow", "source": source, "destination": {"connection_name": "out", "table": "copy"}}],
    }
    seen = {"connection_name": "out", "table": "seen"}
    flows["dataflows"].insert(0, {"name": "reader", "source": seen | {"table": "rejects"}, "destination": seen})
    shop.write("flows.json", json.dumps(flows))
    assert headrace.load(shop.root / "flows.json").run().scans[0].rows_rejected == 1
    assert (ids(shop), shop.output("rejects")["source"].to_pylist()) == ([1, 3, 4], ["flow"])
    assert shop.output("seen") == shop.output("rejects")


@pytest.mark.parametrize("arguments", [("copy", "inbox/orders"), ("mirror", "inbox")])
def test_in_one_line(shop, arguments):
    command = (*arguments, "store.duckdb", "--rejects", "bad", "--max-rejected")
    assert [cli(*command, most, cwd=shop.root).returncode for most in ("0", "25%")] == [1, 0]
    store = open_store("duckdb", shop.root, None)
    assert (len(store.get("orders")), store.get("bad")["row"].to_pylist()) == (3, ["2,1,x"])


@pytest.mark.parametrize(
    ("keys", "said"),
    [("skip", "must name the table"), ({"table": "rejects"}, "'catalog'"), (TO_REJECTS | {"maximum": 1}, "'max'")],
)
def test_mistakes(shop, keys, said):
    shop.source("orders", "inbox", on_bad_row=keys)
    assert said in str(failure(shop))
