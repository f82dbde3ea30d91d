"""Headrace as a library in someone else's process. Each test starts a fresh one."""

import subprocess
import sys

import pyarrow as pa
import pytest

from tests.support.projects import ProjectFiles
from tests.support.stores import open_store

HOST = """
import gc, logging, os, signal, sys, threading
from concurrent.futures import ThreadPoolExecutor

def settings():
    loggers = map(logging.getLogger, ["", "sqlglot", "SQLQueryContextLogger", "DataFrameQueryContextLogger"])
    return (
        sys.getrecursionlimit(), threading.stack_size(), gc.isenabled(), dict(os.environ), list(sys.path),
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
        [(logger.level, logger.disabled, list(logger.handlers), list(logger.filters)) for logger in loggers],
    )

before = settings()
import headrace
"""
IMPORTS = """
import headrace.api, headrace.cli, headrace.spark.execution, headrace.sql.native
assert settings() == before
"""
FIRST_RUNS = """
sys.setswitchinterval(1e-5)
together = threading.Barrier(len(sys.argv) - 1)

def run(root):
    together.wait()
    project = headrace.load(root)
    together.wait(60)
    project.run()

with ThreadPoolExecutor(together.parties) as pool:
    list(pool.map(run, sys.argv[1:]))
assert settings() == before
"""
DEEP_SQL = """
def read_deep():
    project = headrace.load(sys.argv[1])
    project.run()
    project.convert("t", "sql")
    reader = project.read("deep")
    # Another command ends while the stream is open.
    project.compile()
    return reader.read_all().to_pylist()

with ThreadPoolExecutor(1) as pool:
    assert pool.submit(read_deep).result() == [{"total": 882}]
assert settings() == before
"""


def in_fresh_process(script: str, *projects: ProjectFiles) -> None:
    command = [sys.executable, "-c", HOST + script, *(str(project.root) for project in projects)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def test_importing_changes_nothing():
    in_fresh_process(IMPORTS)


@pytest.mark.postgres
def test_first_runs_on_threads_all_work(tmp_path, request):
    projects = []
    for number, kind in enumerate(["parquet", "duckdb", "delta", "iceberg", *["sqlite", "postgres"] * 2]):
        (folder := tmp_path / str(number)).mkdir()
        store = open_store(kind, folder, request.getfixturevalue)
        store.put("t", pa.table({"id": [1, 2, 3]}))
        projects.append(project := ProjectFiles(folder / "project", shop=store.catalog))
        key = "native_filter" if kind in ("duckdb", "sqlite", "postgres") else "filter"
        project.source("t", "shop", **{key: "id > 1"})
        project.sink("copy", "t")

    projects.append(project := ProjectFiles(tmp_path / "function", code={"type": "function"}))
    project.write("feed.py", "def fetch():\n    return [{'id': 2}, {'id': 3}]")
    project.write("sources/t.yaml", "catalog: code\nfunction: feed:fetch")
    project.sink("copy", "t")

    projects.append(project := ProjectFiles(tmp_path / "python", lake={"type": "filesystem", "path": "data"}))
    project.write("data/t.csv", "id\n2\n3\n")
    project.source("t", "lake", "t.csv")
    project.write("joints/same.py", "# rivet:upstream: t\ndef transform(material):\n    return material.to_arrow()")
    project.sink("copy", "same")

    in_fresh_process(FIRST_RUNS, *projects)
    assert [sorted(project.output("copy")["id"].to_pylist()) for project in projects] == [[2, 3]] * len(projects)


def test_sql_near_the_limits_works_on_a_thread(project):
    project.catalog(lake={"type": "filesystem", "path": "data"})
    project.write("data/t.csv", "id\n1\n2\n")
    project.source("t", "lake", "t.csv", filter=f"id{' + 1' * 880} > 881")
    project.joint("deep", f"SELECT id{' + 1' * 880} AS total FROM t WHERE {'abs(' * 190}id{')' * 190} > 0")
    project.sink("copy", "deep")
    in_fresh_process(DEEP_SQL, project)
    assert project.output("copy").to_pylist() == [{"total": 882}]
