"""Checks see all rows of their joint, before anything is committed."""

import pytest

import headrace
from tests.incremental.shop import codes, refused

ORDERS = "id,customer,status,amount,day\n1,7,open,5,2001-01-01\n2,8,closed,-1,2001-01-02\n2,,lost,9,2001-01-03\n"


@pytest.fixture
def shop(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/orders.csv", ORDERS)
    project.write("data/customers.csv", "id\n7\n")
    project.source("orders", "lake")
    project.source("customers", "lake")
    project.sink("copy", sql="SELECT id FROM orders WHERE id = 1")
    return project


CASES = [
    ({"type": "not_null", "columns": ["id", "customer"]}, {"columns": ["id"]}, "1 row:\n    id = 2, customer = NULL"),
    ({"type": "unique", "columns": ["id"]}, {"columns": ["id", "status"]}, "id = 2, copies = 2"),
    ({"type": "row_count", "min": 1, "max": 2}, {"max": 3}, "row_count = 3"),
    ({"type": "accepted_values", "column": "customer", "values": [7]}, {"values": [7, 8]}, "customer = 8"),
    ({"type": "expression", "sql": "amount >= 0"}, {"sql": "customer > 0"}, "amount = -1"),
    ({"type": "custom", "sql": "SELECT status FROM __self WHERE id = 2"}, {"sql": "FROM orders LIMIT 0"}, "2 rows"),
    ({"type": "relationship", "column": "customer", "to": "customers.id"}, {"to": "orders"}, "customer = 8"),
    ({"type": "freshness", "column": "day", "max_age": "24h"}, {"max_age": "900 years"}, "newest = 2001-01-03"),
    ({"type": "schema", "columns": {"id": "text"}}, {"columns": {"ID": "int64"}}, "id is BIGINT, not VARCHAR"),
]


@pytest.mark.parametrize(("failing", "mended", "shown"), CASES, ids=[case[0]["type"] for case in CASES])
def test_each_check_fails_with_sample_rows_and_commits_nothing(shop, failing, mended, shown):
    shop.source("orders", "lake", quality={"assertions": [failing]})
    assert shown in refused(shop.load().run, "HR-330")
    assert not list((shop.root / "out").rglob("*.parquet"))
    shop.source("orders", "lake", quality={"assertions": [failing | mended]})
    report = shop.load().run()
    assert (codes(report), report.scans[0].rows_read, shop.output("copy").num_rows) == ([], 3, 1)


def test_checks_stand_in_headers_and_quality_files_and_may_only_warn(shop):
    shop.joint(
        "open",
        """\
        -- rivet:assert: accepted_values(status, values=['open', 'closed'], severity=warning)
        -- rivet:assert: expression(amount > 0 AND status IN ('open', 'lost')) severity=warning
        -- rivet:assert: row_count(min=1)
        SELECT * FROM orders
        """,
    )
    shop.write("quality/open.yaml", "assertions:\n  - {type: unique, columns: [id], severity: warning}\n")
    shop.sink("copy", "open")
    project = shop.load()
    places = [str(found.place) for found in project.run().diagnostics]
    assert places == ["joints/open.sql:1", "joints/open.sql:2", "quality/open.yaml:2"]
    assert shop.output("copy").num_rows == 3
    assert set(project.compile().joints) == {"orders", "customers", "open", "copy"}


def test_a_check_counts_as_a_consumer_and_only_stops_the_sinks_after_it(shop):
    shop.sink("others", "customers")
    assert shop.load().explain("copy").scans[0].filters[0].pushdown == "exact"
    shop.source("orders", "lake", quality={"assertions": ["not_null(customer)"]})
    [scan] = shop.load().explain("copy").scans
    assert (scan.columns, [found.pushdown for found in scan.filters]) == (("id", "customer"), ["residual"])
    with pytest.raises(headrace.RunFailed) as failure:
        shop.load().run()
    assert [sink.sink for sink in failure.value.result.sinks] == ["others"]


def test_a_check_on_a_joint_with_no_sink_still_runs(shop):
    shop.source("customers", "lake", quality={"assertions": ["row_count(min=2)"]})
    refused(shop.load().run, "HR-330")


def test_a_failed_check_leaves_the_mark(shop):
    shop.source("orders", "lake", watermark_columns="day", quality={"assertions": ["not_null(customer)"]})
    refused(shop.load().run, "HR-330")
    shop.write("data/orders.csv", ORDERS.replace(",,", ",7,"))
    assert shop.load().run().sinks[0].rows_written == 1


@pytest.mark.parametrize(
    ("check", "code"),
    [
        ("not_nul(id)", "HR-104"),
        ("not_null()", "HR-104"),
        ("not_null(ident)", "HR-207"),
        ("unique(id, min=1)", "HR-103"),
        ("relationship(customer, to=nobody.id)", "HR-106"),
        ("expression(1; DROP TABLE orders)", "HR-201"),
    ],
)
def test_a_bad_check_is_refused_at_compile_time(shop, check, code):
    shop.write("quality/orders.yaml", f"- {check}")
    assert [(found.code, found.file) for found in shop.load().compile().diagnostics] == [(code, "quality/orders.yaml")]


def test_a_wrong_severity_is_told_the_right_ones(shop):
    shop.write("quality/orders.yaml", "assertions:\n  - {type: unique, columns: [id], severity: warn}\n")
    [problem] = shop.load().compile().diagnostics
    assert problem.hint == "Use one of: error, warning, quarantine."
