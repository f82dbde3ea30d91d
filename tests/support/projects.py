"""Writes joint projects for tests, runs the real command line on them, and compares rows."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from textwrap import dedent

import duckdb
import pyarrow as pa

import headrace

HEADRACE = str(Path(sys.executable).with_name("headrace"))


class ProjectFiles:
    """Always has the catalog `out`, a folder of Parquet tables."""

    def __init__(self, root: Path, **catalogs: dict) -> None:
        self.root = root
        self.catalogs = {"out": {"type": "filesystem", "path": "out"}}
        self.catalog(**catalogs)

    def catalog(self, **catalogs: dict) -> None:
        self.catalogs |= catalogs
        self.write("profiles.yaml", json.dumps({"default": {"catalogs": self.catalogs}}, indent=1))

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(dedent(text), encoding="utf-8")

    def source(self, name: str, catalog: str, table: str | None = None, **keys) -> None:
        named = {} if "query" in keys else {"table": table or name}
        self.write(f"sources/{name}.yaml", json.dumps({"catalog": catalog, **named, **keys}, indent=1))

    def joint(self, name: str, sql: str) -> None:
        self.write(f"joints/{name}.sql", sql)

    def sink(self, name: str, upstream: str | None = None, catalog: str = "out", **keys) -> None:
        keys = {"catalog": catalog, "table": name, **({"upstream": upstream} if upstream else {}), **keys}
        self.write(f"sinks/{name}.yaml", json.dumps(keys, indent=1))

    def load(self) -> headrace.Project:
        return headrace.load(self.root)

    def output(self, table: str) -> pa.Table:
        """A table of the catalog `out`, read by plain DuckDB."""
        pattern = str(self.root / "out" / table / "**" / "*.parquet")
        return oracle().execute("FROM read_parquet(?, union_by_name = true)", [pattern]).to_arrow_table()

    def cli(self, *arguments: str, **options) -> subprocess.CompletedProcess:
        return cli(*arguments, "-p", str(self.root), **options)


def cli(*arguments: str, **options) -> subprocess.CompletedProcess:
    return subprocess.run([HEADRACE, *arguments], capture_output=True, text=True, timeout=120, **options)


def oracle(**tables: pa.Table) -> duckdb.DuckDBPyConnection:
    """Plain DuckDB, holding the whole tables in memory."""
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'")
    for name, rows in tables.items():
        connection.register("incoming", rows)
        connection.execute(f'CREATE TABLE "{name}" AS FROM incoming')
        connection.unregister("incoming")
    return connection


def multiset(rows: pa.Table) -> Counter:
    """Rows in a form that compares equal whatever their order, with NaN equal to NaN and zero equal to minus zero."""

    def comparable(value):
        if isinstance(value, float):
            return "NaN" if value != value else value
        return repr(value) if isinstance(value, list | dict) else value

    columns = [[comparable(value) for value in column.to_pylist()] for column in rows.columns]
    return Counter(zip(*columns, strict=True))
