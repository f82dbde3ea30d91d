"""The commands that copy all of TPC-H into an empty PostgreSQL database. Each gets a folder to work in."""

import json
import os
import shlex
import socket
from functools import cache
from pathlib import Path

from benchmarks import ROOT
from benchmarks.contenders import dlt
from benchmarks.data import psql
from benchmarks.environments import environment
from benchmarks.task import Command
from benchmarks.tpch import KEYS, Tpch, add_key
from tests.support.postgres import HOST, Database
from tests.support.projects import HEADRACE

_SLING = ("sling-linux-amd64==1.4.11",)
_DLT_DRIVER = Path(__file__).parents[1] / "drivers" / "run_dlt_database.py"


def headrace(source: Tpch, target: Database, folder: Path) -> Command:
    return Command([HEADRACE, "mirror", source.database.url, target.url], {"PYTHONPATH": str(ROOT / "src")})


def psql_pipes(source: Tpch, target: Database, folder: Path, *, has_keys: bool) -> Command:
    """Pipe each table from one `psql` into another, all at once."""
    lines = ["set -e -o pipefail"]
    for table, columns in source.definitions.items():
        load = [f"CREATE TABLE {table} ({columns})", f"COPY {table} FROM STDIN"]
        if has_keys:
            load.append(add_key(table))
        ends = psql(source.database, f"COPY {table} TO STDOUT"), psql(target, *load)
        lines.append(f"({' | '.join(shlex.join(map(str, end)) for end in ends)}) & pipes+=($!)")
    lines.append('for pipe in "${pipes[@]}"; do wait $pipe; done')
    return Command(["/usr/bin/env", "bash", "-c", "\n".join(lines)])


def sling(source: Tpch, target: Database, folder: Path) -> Command:
    """Run a replication that writes straight into each table, and then adds its key."""
    streams = {f"public.{table}": {"target_options": {"post_sql": add_key(table)}} for table in KEYS}
    defaults = {"mode": "full-refresh", "object": "public.{stream_table}"}
    file = folder / "replication.json"
    file.write_text(json.dumps({"source": "ORIGIN", "target": "TARGET", "defaults": defaults, "streams": streams}))
    (program,) = environment("sling", _SLING).glob("lib/*/site-packages/sling_linux_amd64/bin/sling-linux-amd64")
    # No setting stops its check for updates, so that gets a proxy which refuses it.
    proxy = f"http://{HOST}:{_closed_port().getsockname()[1]}"
    settings = {
        "ORIGIN": source.database.admin_url,
        "TARGET": target.admin_url,
        "SLING_DIRECT_INSERT": "true",
        "SLING_PROCESS_BW": "false",
        "SLING_HOME_DIR": str(folder),
        "SLING_DISABLE_TELEMETRY": "true",
        "HTTP_PROXY": proxy,
        "HTTPS_PROXY": proxy,
        "NO_PROXY": HOST,
    }
    return Command([program, "run", "--replication", file], settings)


def dlt_pipeline(source: Tpch, target: Database, folder: Path, *, file_format: str) -> Command:
    """Run a pipeline that reads and loads its tables side by side, through files of this format."""
    keys = {table: add_key(table) for table in KEYS}
    order = {"origin": source.database.url, "target": target.url, "format": file_format, "keys": keys}
    settings = dlt.SETTINGS | {
        "DLT_DATA_DIR": str(folder / "dlt"),
        "DATA_WRITER__DISABLE_COMPRESSION": "true",
        # This divides no table's count of rows: dlt would then write an empty last file, which ADBC cannot load.
        "DATA_WRITER__FILE_MAX_ITEMS": "700000",
        "NORMALIZE__WORKERS": str(os.cpu_count()),
    }
    python = environment("dlt", dlt.REQUIREMENTS) / "bin" / "python"
    return Command([python, _DLT_DRIVER, json.dumps(order)], settings)


@cache
def _closed_port() -> socket.socket:
    """Return a socket that holds a port for as long as this process lives, and does not listen."""
    held = socket.socket()
    held.bind((HOST, 0))
    return held
