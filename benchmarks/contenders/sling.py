"""Sling, writing straight into its target, and counting no bytes."""

import json
import socket
from functools import cache
from pathlib import Path

from benchmarks.environments import environment
from benchmarks.task import RESULT, Command, Place, Task
from tests.support.postgres import HOST

REQUIREMENTS = ("sling-linux-amd64==1.4.11",)


def prepare(task: Task, place: Place) -> Command:
    """Copy a whole table of a database."""
    if task.source == "postgres":
        origin, schema = place.source_database.admin_url, "public"
    elif task.source == "sqlite":
        origin, schema = f"sqlite://{place.source_file}", "main"
    else:
        origin, schema = place.source_url, place.source_database.name
    if task.sink == "postgres":
        target, written = place.sink_database.admin_url, f"public.{RESULT}"
    else:
        target, written = "file://", str(place.out / f"{RESULT}.parquet")
    return replication(origin, target, {f"{schema}.{task.table}": {"object": written}}, place.folder)


def replication(origin: str, target: str, streams: dict[str, dict], folder: Path) -> Command:
    """Return the command for a replication between two URLs, in `full-refresh` mode."""
    file = folder / "replication.json"
    defaults = {"mode": "full-refresh"}
    file.write_text(json.dumps({"source": "ORIGIN", "target": "TARGET", "defaults": defaults, "streams": streams}))
    installed = environment("sling", REQUIREMENTS)
    (program,) = installed.glob("lib/*/site-packages/sling_linux_amd64/bin/sling-linux-amd64")
    # No setting stops its check for updates, so that gets a proxy which refuses it.
    proxy = f"http://{HOST}:{_closed_port().getsockname()[1]}"
    settings = {
        "ORIGIN": origin,
        "TARGET": target,
        "SLING_DIRECT_INSERT": "true",
        "SLING_PROCESS_BW": "false",
        # Or else it downloads DuckDB's program to write Parquet with.
        "SLING_DUCKDB_COMPUTE": "false",
        "SLING_HOME_DIR": str(folder),
        "SLING_DISABLE_TELEMETRY": "true",
        "HTTP_PROXY": proxy,
        "HTTPS_PROXY": proxy,
        "NO_PROXY": HOST,
    }
    return Command([program, "run", "--replication", file], settings)


@cache
def _closed_port() -> socket.socket:
    """Return a socket that holds a port for as long as this process lives, and does not listen."""
    held = socket.socket()
    held.bind((HOST, 0))
    return held
