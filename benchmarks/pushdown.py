"""Rows and bytes that each TPC-H query reads, as SQL joints over bare sources."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.data import Data
from benchmarks.results import PushdownResult, Reading
from tests.support.projects import multiset, oracle
from tests.support.tpch import TABLES
from tests.support.tpch_project import QUERIES, tpch_project


def measure_pushdown(data: Data, scale: float) -> PushdownResult:
    files = {table: data.file(table, scale) for table in TABLES}
    [database] = {data.database(table, scale) for table in TABLES}
    plain = oracle(**{table: pq.read_table(file) for table, file in files.items()})
    answers = {name: multiset(plain.sql(sql).to_arrow_table()) for name, sql in QUERIES.items()}
    catalogs = {
        "PostgreSQL": {"type": "postgres", **database.options},
        "Parquet": {"type": "filesystem", "path": str(files["lineitem"].parents[1])},
    }
    return PushdownResult(scale, {storage: _readings(catalog, answers) for storage, catalog in catalogs.items()})


def _readings(catalog: dict[str, object], answers: dict[str, object]) -> dict[str, Reading]:
    readings = {}
    with tempfile.TemporaryDirectory() as folder:
        files = tpch_project(Path(folder), catalog, TABLES)
        project = files.load()
        # Without pushdown a table is read whole, whichever query asks, so one run gives the figures for all.
        whole = {scan.source: scan for scan in project.run(pushdown=False).scans}
        for name, answer in answers.items():
            scans = project.run(name).scans
            readings[name] = Reading(
                rows=sum(scan.rows_read for scan in scans),
                bytes=sum(scan.bytes_read or 0 for scan in scans),
                whole_rows=sum(whole[scan.source].rows_read for scan in scans),
                whole_bytes=sum(whole[scan.source].bytes_read for scan in scans),
                is_right=multiset(files.output(f"{name}_out")) == answer,
            )
    return readings
