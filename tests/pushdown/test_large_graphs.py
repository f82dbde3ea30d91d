"""Graphs whose paths are too many to follow one by one."""

import pyarrow as pa
import pytest

from tests.support.projects import multiset, oracle
from tests.support.stores import ParquetStore


@pytest.mark.parametrize("right", ["k, x", "x AS k, k AS x"])
def test_chain_of_thirty_diamonds(project, tmp_path, right):
    rows = pa.table({"k": range(100), "x": [i % 40 for i in range(100)]})
    store = ParquetStore(tmp_path)
    store.put("base", rows)
    project.catalog(db=store.catalog)
    project.source("d0", "db", "base")
    plain = oracle(d0=rows)
    for n in range(1, 31):
        joints = {
            f"l{n}": f"SELECT k, x FROM d{n - 1} WHERE k <> {n}",
            f"r{n}": f"SELECT {right} FROM d{n - 1} WHERE x <> {n}",
            f"d{n}": f"FROM l{n} UNION FROM r{n}",
        }
        for name, sql in joints.items():
            project.joint(name, sql)
            plain.execute(f"CREATE TABLE {name} AS {sql}")
    project.sink("result", sql="FROM d30 WHERE k < 50 AND x < 50")
    [scan] = project.load().run().scans
    assert multiset(project.output("result")) == multiset(
        plain.sql("FROM d30 WHERE k < 50 AND x < 50").to_arrow_table()
    )
    assert scan.rows_read <= 50
