"""DataCoolie, on its Polars engine."""

import json
from pathlib import Path

from benchmarks.contenders.connectorx import partitions
from benchmarks.environments import environment
from benchmarks.task import RESULT, Command, Place, Task, Unable

REQUIREMENTS = (
    "datacoolie[polars-delta,source-db-polars]==0.2.0",
    "polars==2.2.0",
    "connectorx==0.4.6",
    "deltalake==1.7.0",
    "pyarrow==27.0.0",
)
_DRIVER = Path(__file__).parents[1] / "drivers" / "run_datacoolie.py"


def prepare(task: Task, place: Place) -> Command:
    if task.sink == "postgres":
        raise Unable("has no database destination")
    source: dict[str, object] = {"connection_name": "origin", "table": task.table}
    transform: dict[str, object] = {
        "additional_columns": [{"column": name, "expression": sql} for name, sql in task.computed.items()]
    }
    if task.watermark:
        source["watermark_columns"] = [task.watermark]
    if task.reads_database and not (task.downstream or task.is_plain):
        source = {"connection_name": "origin", "query": task.query(task.table)}
    else:
        if task.filter:
            (transform if task.downstream else source)["filter_expression"] = task.filter
        if task.columns:
            transform["select_columns"] = task.columns
    dataflow = {"name": RESULT, "stage": "bench", "source": source, "transform": transform}
    dataflow["destination"] = {"connection_name": "target", "table": RESULT, **_load(task)}
    connections = [{"name": "origin", **_origin(task, place)}, {"name": "target", **_target(task, place)}]
    metadata = place.write("metadata.json", json.dumps({"connections": connections, "dataflows": [dataflow]}, indent=1))
    return Command([environment("datacoolie", REQUIREMENTS) / "bin" / "python", _DRIVER, metadata])


def _origin(task: Task, place: Place) -> dict[str, object]:
    if not task.reads_database:
        options = {"header": "true", "inferSchema": "true", "try_parse_dates": True} if task.source == "csv" else {}
        configure = {"base_path": str(place.source_root), "read_options": options}
        return {"connection_type": "file", "format": task.source, "configure": configure}
    configure = {
        "database_type": "postgresql" if task.source == "postgres" else task.source,
        "url": place.source_url,
        "read_options": {"database_read_engine": "connectorx", **partitions(task)},
    }
    return {"connection_type": "database", "format": "sql", "configure": configure}


def _target(task: Task, place: Place) -> dict[str, object]:
    if task.sink == "delta":
        return {"connection_type": "lakehouse", "format": "delta", "configure": {"base_path": str(place.out)}}
    configure = {"base_path": str(place.out), "write_options": {"compression": "snappy"}}
    return {"connection_type": "file", "format": "parquet", "configure": configure}


def _load(task: Task) -> dict[str, object]:
    if task.key:
        return {"load_type": "merge_upsert", "merge_keys": [task.key]}
    return {"load_type": "append" if task.watermark else "full_load"}
