"""Sinks of different tables load on threads of one process, and a column may have any name."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from headrace.connectors.filesystem import FilesystemConnector
from headrace.connectors.filesystem.sink import disk_commits
from headrace.contract import Mode, TableRef, Write
from tests.connectors.filesystem.support import load, read

NAMES = ["__row", "__file_name", "__FILE_PATH", "__filename", "__fragment_index", "v", "column0"]


def test_tables_share_a_folder_that_does_not_exist_yet(tmp_path):
    tables = [f"new/deep/t{n}{suffix}" for n in range(4) for suffix in ("", "f.csv", "g.parquet")]

    def write(table):
        # A sink that is closed with no commit removes the empty folders that it made.
        with FilesystemConnector({"path": "."}, tmp_path).sink(TableRef(table), Write(Mode.APPEND)) as abandoned:
            abandoned.stage(pa.table({"name": ["lost"]}).to_reader())
        return load(tmp_path, table, {"name": [table]})

    with ThreadPoolExecutor(len(tables)) as pool:
        assert list(pool.map(write, tables)) == [1] * len(tables)
    assert [read(tmp_path, table).columns["name"] for table in tables] == [[table] for table in tables]


def test_a_slow_commit_does_not_time_out_a_file_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_commits, "sync", lambda _: time.sleep(0.2))
    with ThreadPoolExecutor(2) as pool:
        loads = [pool.submit(load, tmp_path, f"{n}.csv", {"a": [1]}, options={"lock_timeout": 0}) for n in range(2)]
    assert [each.result() for each in loads] == [1, 1]


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_a_column_may_have_a_name_that_looks_internal(tmp_path, form):
    rows = {name: [f"{name}!"] for name in NAMES}
    for table, write in ((f"one.{form}", {}), ("many", {"partition_by": ("__row",)})):
        for _ in range(2):
            load(tmp_path, table, rows, options={"format": form}, **write)
        assert read(tmp_path, table).columns == {name: values * 2 for name, values in rows.items()}
