"""The commands that copy all of TPC-H into an empty PostgreSQL database. Each gets a folder to work in."""

import json
from pathlib import Path

from benchmarks import ROOT
from benchmarks.contenders import dlt, sling
from benchmarks.contenders.floors import psql_pipe
from benchmarks.environments import environment
from benchmarks.task import Command
from benchmarks.tpch import KEYS, Tpch, add_key
from tests.support.postgres import Database
from tests.support.projects import HEADRACE

_DLT_DRIVER = Path(__file__).parents[1] / "drivers" / "run_dlt_database.py"


def headrace(source: Tpch, target: Database, folder: Path) -> Command:
    return Command([HEADRACE, "mirror", source.database.url, target.url], {"PYTHONPATH": str(ROOT / "src")})


def psql_pipes(source: Tpch, target: Database, folder: Path, *, has_keys: bool) -> Command:
    """Pipe each table from one `psql` into another, all at once."""
    lines = ["set -e -o pipefail"]
    for table, columns in source.definitions.items():
        last = [add_key(table)] if has_keys else []
        lines.append(f"({psql_pipe(source.database, table, target, table, columns, *last)}) & pipes+=($!)")
    lines.append('for pipe in "${pipes[@]}"; do wait $pipe; done')
    return Command(["/usr/bin/env", "bash", "-c", "\n".join(lines)])


def sling_replication(source: Tpch, target: Database, folder: Path) -> Command:
    """Run a replication that writes straight into each table, and then adds its key."""
    streams = {
        f"public.{table}": {"object": f"public.{table}", "target_options": {"post_sql": add_key(table)}}
        for table in KEYS
    }
    return sling.replication(source.database.admin_url, target.admin_url, streams, folder)


def dlt_pipeline(source: Tpch, target: Database, folder: Path, *, file_format: str) -> Command:
    """Run a pipeline that reads and loads its tables side by side, through files of this format."""
    keys = {table: add_key(table) for table in KEYS}
    order = {"origin": source.database.url, "target": target.url, "format": file_format, "keys": keys}
    settings = dlt.SETTINGS | dlt.PARALLEL_LOAD | {"DLT_DATA_DIR": str(folder / "dlt")}
    python = environment("dlt", dlt.REQUIREMENTS) / "bin" / "python"
    return Command([python, _DLT_DRIVER, json.dumps(order)], settings)
