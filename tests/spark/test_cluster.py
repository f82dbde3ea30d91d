"""A master and two workers, each a process of its own."""

import json
import subprocess
import sys

import pytest

from headrace.testing.oracle import answer, multiset
from tests.support.lakehouse import DeltaStore
from tests.support.spark import SMALL, Cluster

WITNESS = """
import os, signal, pathlib
from headrace.connectors.postgres.snapshot import PostgresSnapshot

def watch(folder, read=PostgresSnapshot.read):
    def watched(snapshot, split):
        for batch in read(snapshot, split):
            pathlib.Path(folder, "read by " + os.environ["WORKER_NAME"]).touch()
            yield batch
            if os.environ["WORKER_NAME"] == "two" and pathlib.Path(folder, "kill").exists():
                pathlib.Path(folder, "kill").rename(pathlib.Path(folder, "killed"))
                executor = int(pathlib.Path(f"/proc/{os.getppid()}/stat").read_text().rpartition(")")[2].split()[1])
                os.kill(executor, signal.SIGKILL)
                os._exit(1)
    PostgresSnapshot.read = watched

watch(os.path.dirname(__file__))
from pyspark.worker import main
"""
"""The executors' Python worker: notes who reads, and when told to, kills its own executor in the middle of a read."""

DRIVER = """
import sys, headrace
for line in sys.stdin:
    print(headrace.load(sys.argv[1]).run(line.strip()).sinks[0].rows_written, flush=True)
"""


@pytest.mark.spark
@pytest.mark.xdist_group("cluster")
def test_both_workers_read_and_a_killed_executor_loses_nothing(project, pg, tpch, tmp_path):
    pg.load("orders", tpch["orders"])
    pg.execute("ANALYZE orders")
    delta = DeltaStore(tmp_path)
    (tmp_path / "witness").mkdir()
    (tmp_path / "witness/pyspark_witness.py").write_text(WITNESS)
    project.catalog(db={"type": "postgres", **pg.options, "split_rows": 1000}, delta=delta.catalog)
    project.source("orders", "db", watermark_columns="o_orderdate")
    project.sink("parquet", "orders")
    project.source("files", "out", "parquet", filter="o_totalprice > 100000")
    project.sink("lake", "files", "delta")
    conf = SMALL | {
        "spark.executor.memory": "600m",
        "spark.executorEnv.PYTHONPATH": str(tmp_path / "witness"),
        "spark.python.worker.module": "pyspark_witness",
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "120s",
        "spark.cores.max": 2,
    }
    with Cluster(tmp_path) as cluster:
        engines = [{"name": "cluster", "type": "spark", "master": cluster.url, "conf": conf}]
        project.write("profiles.yaml", json.dumps({"default": {"catalogs": project.catalogs, "engines": engines}}))
        command, pipe = [sys.executable, "-c", DRIVER, str(project.root)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as driver:

            def run(name: str) -> int:
                print(name, file=driver.stdin, flush=True)
                return int(driver.stdout.readline())

            whole = answer(f"FROM '{tpch['orders']}'")
            assert run("parquet") == len(whole)
            assert {path.name for path in tmp_path.glob("witness/read by *")} == {"read by one", "read by two"}
            assert multiset(project.output("parquet")) == multiset(whole)
            run("lake")
            large = [price > 100000 for price in whole["o_totalprice"].to_pylist()]
            assert multiset(delta.get("lake")) == multiset(whole.filter(large))

            pg.execute(
                "UPDATE orders SET o_orderdate = (SELECT max(o_orderdate) FROM orders), o_orderkey = -o_orderkey"
            )
            (tmp_path / "witness/kill").touch()
            assert run("parquet") == len(whole)
            assert (tmp_path / "witness/killed").exists()
    keys = whole["o_orderkey"].to_pylist()
    assert sorted(project.output("parquet")["o_orderkey"].to_pylist()) == sorted(keys + [-key for key in keys])
