"""dlt, with Arrow batches from end to end, so that it normalises no row."""

import json
import os
from pathlib import Path

from benchmarks.contenders.connectorx import partitions
from benchmarks.environments import environment
from benchmarks.task import RESULT, Command, Place, Task

REQUIREMENTS = (
    "dlt[sql_database,postgres,parquet,deltalake]==1.31.0",
    "connectorx==0.4.6",
    "adbc-driver-postgresql==1.13.0",
    "deltalake==1.7.0",
    "duckdb==1.4.4",
    "numpy==2.4.6",
    "pyarrow==27.0.0",
    "pymysql==1.2.4",
    "sqlalchemy==2.1.10",
)
_DRIVER = Path(__file__).parents[1] / "drivers" / "run_dlt.py"
SETTINGS = {"RUNTIME__DLTHUB_TELEMETRY": "false", "LOAD__DELETE_COMPLETED_JOBS": "true"}
PARALLEL_LOAD = {
    "DATA_WRITER__DISABLE_COMPRESSION": "true",
    # This divides no table's count of rows: dlt would then write an empty last file, which ADBC cannot load.
    "DATA_WRITER__FILE_MAX_ITEMS": "700000",
    "NORMALIZE__WORKERS": str(os.cpu_count()),
}
"""The settings with which dlt loads a database from several files at once."""


def prepare(task: Task, place: Place, backend: str | None = None, file_format: str = "parquet") -> Command:
    is_declared = task.reads_database and not (task.downstream or task.is_plain)
    order = {
        "source": task.source,
        "origin": place.source_url if task.reads_database else str(place.source_file.parent),
        "table": task.table,
        "backend": backend,
        "split": partitions(task) if backend == "connectorx" else {},
        "columns": task.columns if is_declared else None,
        "filter": task.filter if is_declared else None,
        "transform": None if is_declared or task.is_plain else task.query("batch"),
        "watermark": task.watermark,
        "key": task.key,
        "sink": task.sink,
        "target": place.sink_database.url if task.sink == "postgres" else str(place.folder),
        "dataset": "public" if task.sink == "postgres" else place.out.name,
        "format": file_format,
        "result": RESULT,
    }
    python = environment("dlt", REQUIREMENTS) / "bin" / "python"
    settings = SETTINGS | {"DLT_DATA_DIR": str(place.folder / "dlt")}
    if task.source == task.sink == "postgres":
        settings |= PARALLEL_LOAD
    return Command([python, _DRIVER, place.write("order.json", json.dumps(order, indent=1))], settings)
