"""A drop folder, and a project that loads it."""

import gzip
import io
import json
import os
import sqlite3
from contextlib import closing

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace
from tests.support.files import save_workbook
from tests.support.projects import ProjectFiles

TIME = "__file_modification_time"
START = 1_700_000_000
MERGE = {"write_strategy": {"mode": "merge", "key_columns": ["id"]}}
SUFFIXES = ["csv", "csv.gz", "jsonl", "json", "parquet", "avro", "xlsx"]


class Drop(ProjectFiles):
    """The source `orders` reads the folder `in/orders`. The sinks are tables of SQLite."""

    def __init__(self, root, **source):
        super().__init__(root, inbox={"type": "filesystem", "path": "in"}, db={"type": "sqlite", "path": "db.sqlite"})
        self.folder = root / "in" / "orders"
        self.folder.mkdir(parents=True)
        self.reads(**source)
        self.into("copy")

    def reads(self, watermark_columns=(TIME,), **keys):
        self.source(
            "orders", "inbox", **keys, **({"watermark_columns": watermark_columns} if watermark_columns else {})
        )

    def into(self, name, upstream="orders", **keys):
        self.sink(name, upstream, "db", **keys)

    def drop(self, name, content, second=0):
        """Write a file that was modified this long after START. `content` is its text, or its rows."""
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        if name.endswith(".xlsx"):
            save_workbook(path, rows=[list(content[0]), *(list(row.values()) for row in content)])
        else:
            data = content.encode() if isinstance(content, str) else encoded(name.removesuffix(".gz"), content)
            path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        os.utime(path, (START + second,) * 2)
        return path

    def spoil(self):
        """Make every file unreadable, with the size and the time that it had."""
        for path in filter(os.path.isfile, self.folder.rglob("*")):
            before = path.stat()
            path.write_bytes(b"\0" * before.st_size)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def clear(self):
        for path in self.folder.iterdir():
            path.unlink()

    def run(self, *names, **options):
        return self.load().run(*names, **options)

    def failure(self, *names, **options):
        with pytest.raises(headrace.HeadraceError) as raised:
            self.run(*names, **options)
        return str(raised.value)

    def rows(self, columns="id", table="copy"):
        with closing(sqlite3.connect(self.root / "db.sqlite")) as database:
            found = database.execute(f"SELECT {columns} FROM {table} ORDER BY id, rowid").fetchall()
        return [row[0] if len(row) == 1 else row for row in found]


def encoded(name, rows):
    if name.endswith(".csv"):
        return "".join(",".join(map(str, row)) + "\n" for row in (rows[0], *(row.values() for row in rows))).encode()
    if name.endswith(".jsonl"):
        return "".join(json.dumps(row) + "\n" for row in rows).encode()
    if name.endswith(".json"):
        return json.dumps(rows).encode()
    data = io.BytesIO()
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), data)
    else:
        kinds = {int: "long", float: "double", str: "string"}
        fields = [{"name": key, "type": kinds[type(value)]} for key, value in rows[0].items()]
        fastavro.writer(data, {"type": "record", "name": "row", "fields": fields}, rows)
    return data.getvalue()
