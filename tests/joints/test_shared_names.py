"""A sink may have the name of its source."""

import json

import pytest

from headrace.errors import RunError
from tests.support.commands import in_process


@pytest.fixture
def shop(project):
    project.write("in/orders.csv", "id,total\n1,10\n2,20\n")
    project.catalog(files={"type": "filesystem", "path": "in"})
    project.source("orders", "files", "orders.csv", watermark_columns="id")
    project.sink("orders", "orders")
    return project


def test_commands_and_reports_call_both_by_that_name(shop):
    shop.sink("other", "orders")
    status, printed, _ = in_process("run", "orders", "--json", "-p", shop.root)
    report = json.loads(printed)
    assert (status, report["scans"][0]["source"], [sink["sink"] for sink in report["sinks"]]) == (
        0,
        "orders",
        ["orders"],
    )
    for command in (["preview"], ["state", "show"], ["diff"], ["explain"], ["verify"], ["convert", "--to", "sql"]):
        status, printed, errors = in_process(*command, "orders", "-p", shop.root)
        assert status == 0 and ":sink" not in printed + errors, command
    written = {sink.sink: sink.rows_written for sink in shop.load().run("orders:source").sinks}
    assert written == {"orders": 0, "other": 2}


def test_a_mark_stays_when_the_source_gets_another_name(shop):
    shop.load().run()
    (shop.root / "sources/orders.yaml").rename(shop.root / "sources/raw.yaml")
    shop.sink("orders", "raw")
    assert shop.load().run().sinks[0].rows_written == 0


def test_sql_and_a_file_of_checks_mean_the_source(shop):
    shop.sink("orders", sql="SELECT id AS n FROM orders WHERE total < 15", quality=["not_null(n)"])
    shop.load().run()
    assert shop.output("orders").to_pylist() == [{"n": 1}]
    shop.write("in/orders.csv", "id,total\n3,\n4,5\n")
    shop.write("quality/orders.yaml", "- not_null(total)")
    with pytest.raises(RunError, match="fails on 'orders' for"):
        shop.load().run()


def test_other_clashes_and_a_broken_source_are_one_error(shop):
    shop.write("joints/orders.sql", "SELECT 1 AS id")
    assert [found.code for found in shop.load().compile().diagnostics] == ["HR-107"]
    (shop.root / "joints/orders.sql").unlink()
    shop.write("sources/orders.yaml", "catalog: [")
    assert [found.code for found in shop.load().compile().diagnostics] == ["HR-102"]
