"""Graphs whose paths are too many to follow one by one."""

import pyarrow as pa
import pytest

from headrace.plan.graph import Graph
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


def test_a_walk_of_the_graph_visits_only_what_it_reaches():
    class Counting(dict):
        visits = 0

        def __getitem__(self, name):
            self.visits += 1
            return super().__getitem__(name)

        def __iter__(self):
            self.visits += len(self)
            return super().__iter__()

    upstream = Counting({f"in{n}": () for n in range(100)} | {f"out{n}": (f"in{n}",) for n in range(100)})
    graph = Graph(upstream, {}, (), {})
    for n in range(100):
        assert graph.ancestry([f"out{n}"]) == graph.descendants([f"in{n}"]) == [f"in{n}", f"out{n}"]
    assert upstream.visits <= 5 * len(upstream)
