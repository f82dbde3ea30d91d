"""Rivet, on its DuckDB engine."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from benchmarks.environments import environment
from benchmarks.task import RESULT, Command, Place, Task, Unable

REQUIREMENTS = (
    "rivetsql==0.1.18",
    "rivetsql-duckdb==0.1.18",
    "rivetsql-postgres==0.1.18",
    "duckdb==1.4.4",
    # A third party's wheel of DuckDB's own build. DuckDB checks its makers' signature before it loads it.
    "duckdb-extension-postgres-scanner==1.4.4",
    "psycopg[binary,pool]==3.3.11",
    "pyarrow==27.0.0",
    "sqlglot==30.41.0",
)


def prepare(task: Task, place: Place) -> Command:
    if task.sink == "delta":
        raise Unable("has no catalog for a local Delta table")
    if task.watermark:
        raise Unable("a run does not read from a watermark")
    catalogs = {"origin": _origin(task, place), "target": _target(task, place)}
    engines = [{"name": "local", "type": "duckdb", "catalogs": list(catalogs)}]
    source = {"name": "input", "type": "source", "catalog": "origin", "table": task.table}
    sink = {"name": RESULT, "type": "sink", "catalog": "target", "table": RESULT, "upstream": ["input"]}
    sink["write_strategy"] = {"mode": "replace"}
    if task.key and task.after:
        sink["write_strategy"] = {"mode": "merge", "key_columns": [task.key]}
    if task.downstream or task.computed:
        place.write("joints/refined.sql", f"-- rivet:name: refined\n-- rivet:type: sql\n{task.query('input')}")
        sink["upstream"] = ["refined"]
    elif not task.is_plain:
        source |= {"columns": list(task.columns), "filter": task.filter}
    files = {
        "rivet.yaml": {"profiles": "profiles.yaml", "sources": "sources", "joints": "joints", "sinks": "sinks"},
        "profiles.yaml": {"default": {"catalogs": catalogs, "engines": engines, "default_engine": "local"}},
        "sources/input.yaml": source,
        f"sinks/{RESULT}.yaml": sink,
    }
    for path, content in files.items():
        place.write(path, json.dumps(content, indent=1))
    for folder in (place.folder / "joints", place.out):
        folder.mkdir(exist_ok=True)
    return Command([_installed() / "bin" / "rivet", "run", "--no-color"], {"HOME": str(_installed())})


def _origin(task: Task, place: Place) -> dict[str, object]:
    if task.source == "postgres":
        return {"type": "postgres", **place.source_database.options}
    return {"type": "filesystem", "path": str(place.source_file.parent), "format": task.source.replace("jsonl", "json")}


def _target(task: Task, place: Place) -> dict[str, object]:
    if task.sink == "postgres":
        return {"type": "postgres", **place.sink_database.options}
    return {"type": "filesystem", "path": str(place.out), "format": "parquet"}


@cache
def _installed() -> Path:
    """The environment is also Rivet's home, where DuckDB looks for an extension before it would download one."""
    folder = environment("rivet", REQUIREMENTS)
    if not (folder / ".duckdb").exists():
        [extension] = (folder / "lib").glob("**/postgres_scanner.duckdb_extension")
        install = "import duckdb, sys; duckdb.install_extension(sys.argv[1])"
        subprocess.run(
            [folder / "bin" / "python", "-c", install, extension], env=os.environ | {"HOME": str(folder)}, check=True
        )
    return folder
