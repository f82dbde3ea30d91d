"""Writes a joint project for a test."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from textwrap import dedent

import pyarrow as pa

from headrace.api import Project, load
from headrace.run.control import Control
from headrace.run.mirrors.stored_rows import StoredTable, open_stored
from headrace.run.session import Session
from headrace.sql.quoting import quote_text
from headrace.testing.oracle import answer


class ScratchProject:
    """A joint project in a folder. It always has the catalog `out`, a folder of Parquet tables."""

    def __init__(self, root: Path, **catalogs: Mapping[str, object]) -> None:
        self.root = root
        self.catalogs: dict[str, Mapping[str, object]] = {"out": {"type": "filesystem", "path": "out"}}
        self.catalog(**catalogs)

    def catalog(self, **catalogs: Mapping[str, object]) -> None:
        self.catalogs |= catalogs
        self.write("profiles.yaml", json.dumps({"default": {"catalogs": self.catalogs}}, indent=1))

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(dedent(text), encoding="utf-8")

    def source(self, name: str, catalog: str, table: str | None = None, **keys: object) -> None:
        named = {} if "query" in keys else {"table": table or name}
        self.write(f"sources/{name}.yaml", json.dumps({"catalog": catalog, **named, **keys}, indent=1))

    def joint(self, name: str, sql: str) -> None:
        self.write(f"joints/{name}.sql", sql)

    def sink(self, name: str, upstream: str | None = None, catalog: str = "out", **keys: object) -> None:
        keys = {"catalog": catalog, "table": name, **({"upstream": upstream} if upstream else {}), **keys}
        self.write(f"sinks/{name}.yaml", json.dumps(keys, indent=1))

    def load(self) -> Project:
        return load(self.root)

    def output(self, table: str) -> pa.Table:
        """A table of the catalog `out`, read by plain DuckDB."""
        pattern = str(self.root / "out" / table / "**" / "*.parquet")
        return answer(f"FROM read_parquet({quote_text(pattern)}, union_by_name = true)")

    @contextmanager
    def stored(self, sink: str, rows: pa.Schema) -> Iterator[StoredTable]:
        """The table of a sink as a mirror reads it, for rows of this schema."""
        with Session(self.load().pipeline, Control()) as session:
            joint = session.targets.sink_joints[sink]
            with session.storage.sink(joint) as opened:
                table = open_stored(session, joint, opened, rows)
                assert table is not None
                yield table
