"""Headrace, with default settings."""

import json

from benchmarks.task import RESULT, Command, Place, Task
from tests.support.projects import HEADRACE, ProjectFiles


def prepare(task: Task, place: Place, flags: tuple[str, ...] = ()) -> Command:
    project = ProjectFiles(place.folder, origin=origin(task, place), target=_target(task, place))
    is_downstream = task.downstream or task.sql
    declared: dict[str, object] = {"watermark_columns": [task.watermark]} if task.watermark else {}
    if not (is_downstream or task.is_plain):
        declared["sql"] = task.query("__self")
    project.source("input", "origin", task.table, **declared)
    if is_downstream:
        project.joint("refined", task.query("input"))
    # Only one file has an order.
    table = f"{RESULT}.parquet" if task.sorted_by else RESULT
    project.sink(RESULT, "refined" if is_downstream else "input", "target", table=table, write_strategy=_mode(task))
    limit = ["--memory-limit", f"{place.memory_limit // 1_000_000}MB"] if place.memory_limit else []
    return Command([HEADRACE, "run", "--json", *limit, *flags])


def prepare_dataflow(task: Task, place: Place) -> Command:
    """From PostgreSQL to Parquet, with the filter and the columns as transforms."""
    url, out = {"url": place.source_database.url}, {"base_path": str(place.out)}
    connections = [
        {"name": "origin", "connection_type": "database", "format": "sql", "configure": url},
        {"name": "target", "connection_type": "file", "format": "parquet", "configure": out},
    ]
    dataflow = {
        "name": RESULT,
        "source": {"connection_name": "origin", "table": task.table},
        "transform": {"filter_expression": task.filter, "select_columns": task.columns},
        "destination": {"connection_name": "target", "table": RESULT, "load_type": "full_load"},
    }
    file = place.write("flows.json", json.dumps({"connections": connections, "dataflows": [dataflow]}, indent=1))
    return Command([HEADRACE, "run", "--json", "--project", file])


def origin(task: Task, place: Place) -> dict[str, object]:
    if task.reads_server:
        return {"type": task.source, **place.source_database.options}
    if task.source == "sqlite":
        return {"type": "sqlite", "path": str(place.source_file)}
    return {"type": "filesystem", "path": str(place.source_root)}


def _target(task: Task, place: Place) -> dict[str, object]:
    if task.sink == "postgres":
        return {"type": "postgres", **place.sink_database.options}
    return {"type": "delta" if task.sink == "delta" else "filesystem", "path": str(place.out)}


def _mode(task: Task) -> object:
    if task.key:
        return {"mode": "merge", "key_columns": [task.key]}
    return "append" if task.watermark else "replace"
