"""Python between sources and sinks."""

import json

import pytest

from tests.incremental.shop import refused


@pytest.fixture
def shop(project):
    project.catalog(lake={"type": "filesystem", "path": "data"}, db={"type": "sqlite", "path": "out.db"})
    project.write("data/orders.csv", "id,big\n1,9007199254740993\n2,\n")
    project.source("orders", "lake")
    return project


@pytest.mark.parametrize("form", ["rows", "rows.to_arrow()", "rows.to_polars()", "rows.to_pandas()"])
def test_a_python_file_gets_its_upstream_in_any_form(shop, form):
    shop.write("joints/same.py", f"# rivet:upstream: orders\ndef transform(rows):\n    return {form}\n")
    shop.sink("copy", "same")
    shop.load().run()
    assert shop.output("copy").to_pydict() == {"id": [1, 2], "big": [9007199254740993, None]}


def test_several_upstreams_come_by_name_and_nothing_is_pushed_through(shop):
    shop.write(
        "joints/helpers.py",
        "def both(inputs):\n    print('noise')\n    return [m.to_arrow() for m in inputs.values()]\n",
    )
    shop.write("joints/twice.yaml", "type: python\nfunction: joints.helpers:both\nupstream: [orders, first]\n")
    shop.joint("first", "FROM orders WHERE id = 1")
    shop.sink("copy", sql="SELECT id FROM twice WHERE id = 1")
    report = json.loads(shop.cli("run", "--json").stdout)
    assert (report["scans"][0]["rows_read"], shop.output("copy").to_pydict()) == (2, {"id": [1, 1]})
    assert shop.load().compile().joints["twice"].type == "python"
    assert shop.load().verify().ok


def test_a_failure_names_its_line_and_writes_nothing(shop):
    shop.write("joints/bad.py", "# rivet:upstream: orders\ndef transform(rows):\n    return 1 / 0\n")
    shop.sink("copy", "bad")
    assert "joints/bad.py:3: ZeroDivisionError" in refused(shop.load().run, "HR-303")
    assert not list(shop.root.rglob("*.parquet"))


def test_incremental_loads_pass_through_python(shop):
    shop.write("joints/same.py", "# rivet:upstream: orders\ndef transform(rows):\n    return rows\n")
    shop.sink("own", "same", write_strategy={"mode": "incremental_append", "watermark_column": "ID"})
    assert [shop.load().run().sinks[0].rows_written for _ in range(2)] == [2, 0]
    (shop.root / "sinks/own.yaml").unlink()
    shop.source("orders", "lake", watermark_columns="id")
    shop.sink("copy", "same", "db", write_strategy={"mode": "merge", "key_columns": "id"})
    assert [shop.load().run().sinks[0].rows_written for _ in range(2)] == [2, 0]
    assert "Python" in refused(lambda: shop.load().replay(missing=True), "HR-511")
    shop.sink("copy", "same", "db", write_strategy={"mode": "delete_insert", "partition_by": "id"})
    refused(shop.load().run, "HR-503")


def test_the_latest_row_of_a_key_wins_after_python(shop):
    shop.write("data/log.csv", "id,version\n1,3\n1,1\n2,2\n")
    shop.source("log", "lake", watermark_columns=["version"])
    shop.write("joints/same.py", "# rivet:upstream: log\ndef transform(rows):\n    return rows\n")
    shop.write(
        "sinks/kept.yaml", "{catalog: db, table: kept, upstream: same, write_strategy: {mode: merge, key_columns: id}}"
    )
    shop.load().run()
    shop.source("back", "db", "kept")
    rows = shop.load().read("back").read_all().sort_by("id")
    assert rows.to_pydict() == {"id": [1, 2], "version": [3, 2]}
