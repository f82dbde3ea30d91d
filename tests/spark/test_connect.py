"""The engine's `remote`: the driver has no JVM of its own."""

import json

import pytest

from headrace.testing.oracle import answer, multiset
from tests.support.projects import cli
from tests.support.spark import connect_server

TOTALS = "SELECT o_orderstatus, count(*) AS orders, sum(o_totalprice) AS total FROM {} GROUP BY o_orderstatus"


@pytest.mark.spark
@pytest.mark.xdist_group("connect")
def test_an_incremental_load_and_an_aggregate_through_spark_connect(project, tpch, tmp_path):
    project.catalog(lake={"type": "filesystem", "path": str(tpch["orders"].parent)})
    project.source("new_orders", "lake", tpch["orders"].name, watermark_columns="o_orderdate")
    project.sink("copy", "new_orders")
    project.source("all_orders", "lake", tpch["orders"].name)
    project.sink("totals", sql=TOTALS.format("all_orders"))
    with connect_server(tmp_path) as url:
        engines = [{"name": "remote", "type": "spark", "remote": url}]
        project.write("profiles.yaml", json.dumps({"default": {"catalogs": project.catalogs, "engines": engines}}))
        done = cli("run", cwd=project.root)
    assert done.returncode == 0, done.stderr
    orders = f"'{tpch['orders']}'"
    assert multiset(project.output("copy")) == multiset(answer(f"FROM {orders}"))
    assert multiset(project.output("totals")) == multiset(answer(TOTALS.format(orders)))
