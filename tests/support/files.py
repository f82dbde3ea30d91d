"""Stores of files in other formats and places, filled and read back without Headrace."""

import io
import json
from base64 import b64decode
from pathlib import Path

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.projects import oracle
from tests.support.s3 import S3Server
from tests.support.stores import InferredStore, Store


class S3Store(Store):
    """Parquet in a bucket of its own."""

    def __init__(self, server: S3Server) -> None:
        self.server, self.bucket = server, server.create_bucket()
        self.catalog = {"type": "filesystem", "path": f"s3://{self.bucket}/lake", **server.options}

    def put(self, table: str, rows: pa.Table) -> None:
        half = len(rows) // 2
        for number, part in enumerate((rows[:half], rows[half:])):
            content = io.BytesIO()
            pq.write_table(part, content, row_group_size=max(half // 3, 1))
            self.upload(f"{table}/{number}.parquet", content.getvalue())

    def get(self, table: str) -> pa.Table:
        names = (name for name in self.names() if name.startswith(f"{table}/") and name.endswith(".parquet"))
        files = (pq.read_table(pa.BufferReader(self.download(name))) for name in names)
        return pa.concat_tables(files, promote_options="default")

    def names(self) -> list[str]:
        return [key.removeprefix("lake/") for key in self.server.keys(self.bucket)]

    def upload(self, name: str, content: bytes) -> None:
        self.server.client.put_object(Bucket=self.bucket, Key=f"lake/{name}", Body=content)

    def download(self, name: str) -> bytes:
        return self.server.client.get_object(Bucket=self.bucket, Key=f"lake/{name}")["Body"].read()


class JsonLinesStore(Store):
    """JSON records no types, so `put` declares them in the catalog."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder / "lines"
        self.catalog = {"type": "filesystem", "path": str(self.folder), "format": "jsonl"}

    def put(self, table: str, rows: pa.Table) -> None:
        path = self.folder / table / "0.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with oracle(filling=rows) as connection:
            connection.execute(f"COPY filling TO '{path}' (FORMAT json)")
            types = {name: kind for name, kind, *_ in connection.execute("DESCRIBE filling").fetchall()}
        path.write_bytes(path.read_bytes() or b"\n")
        self.catalog = self.catalog | {"types": types}

    def get(self, table: str) -> pa.Table:
        lines = (line for path in (self.folder / table).glob("*.jsonl") for line in path.read_bytes().splitlines())
        rows = [json.loads(line, parse_int=str, parse_float=str, parse_constant=_refuse) for line in lines if line]
        names = dict.fromkeys(name for row in rows for name in row) or self._recorded_columns(table)
        return pa.table({name: [row.get(name) for row in rows] for name in names})

    def _recorded_columns(self, table: str) -> list[str]:
        state = json.loads((self.folder / table / "_headrace" / "state").read_text())
        return pa.ipc.read_schema(pa.py_buffer(b64decode(state["columns"]))).names


def _refuse(word: str) -> None:
    raise AssertionError(f"{word} is not JSON")


class InferredJsonStore(JsonLinesStore, InferredStore):
    """A table must have rows, as JSON has no other way to tell its columns."""

    def put(self, table: str, rows: pa.Table) -> None:
        super().put(table, rows)
        del self.catalog["types"]

    def get(self, table: str) -> pa.Table:
        lines = (self.folder / table / "0.jsonl").read_text().splitlines()
        return pa.Table.from_pylist([json.loads(x, parse_int=str, parse_float=str, parse_constant=str) for x in lines])


class AvroStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "avro"
        self.catalog = {"type": "filesystem", "path": str(self.folder)}

    def put(self, table: str, rows: pa.Table) -> None:
        (self.folder / table).mkdir(parents=True, exist_ok=True)
        fields = [{"name": field.name, "type": ["null", _avro_type(field.type)]} for field in rows.schema]
        with (self.folder / table / "0.avro").open("wb") as file:
            schema = {"type": "record", "name": "row", "fields": fields}
            fastavro.writer(file, schema, rows.to_pylist(), codec="deflate", sync_interval=200)


def _avro_type(kind: pa.DataType) -> str | dict:
    if pa.types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    if pa.types.is_timestamp(kind):
        return {"type": "long", "logicalType": "timestamp-micros" if kind.tz else "local-timestamp-micros"}
    return {
        pa.bool_(): "boolean",
        pa.int32(): "int",
        pa.int64(): "long",
        pa.float32(): "float",
        pa.float64(): "double",
        pa.string(): "string",
        pa.binary(): "bytes",
        pa.date32(): {"type": "int", "logicalType": "date"},
        pa.time64("us"): {"type": "long", "logicalType": "time-micros"},
    }[kind]


def save_workbook(path: Path, **sheets: list) -> None:
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
