"""Drives the connector through the contract, as a run does."""

import pickle
from dataclasses import dataclass

import pyarrow as pa
import pytest

from headrace.connectors.filesystem import FilesystemConnector
from headrace.contract import LEDGER_SCHEMA, Meter, Mode, NewCheckpoint, ScanRequest, TableRef, Write, is_hidden
from headrace.errors import HeadraceError


@dataclass
class Result:
    table: pa.Table
    meter: Meter
    warnings: str
    text: str

    @property
    def columns(self):
        return self.table.to_pydict()


def source(root, table, **options):
    return FilesystemConnector({"path": "."}, root).source(TableRef(table, options=options))


def scan(opened, *filters, columns=None, schema=None, **request):
    schema = schema or opened.schema()
    names = tuple(field.name for field in schema if not is_hidden(field)) if columns is None else tuple(columns)
    opened = pickle.loads(pickle.dumps(opened))
    plan = opened.plan(ScanRequest(names, filters, **request))
    with opened.open() as snapshot:
        splits = pickle.loads(pickle.dumps(snapshot.splits(plan)))
        batches = [batch for split in splits for batch in snapshot.read(split)]
    table = pa.Table.from_batches(batches, pa.schema([schema.field(name) for name in names]))
    return Result(table, snapshot.meter, "\n".join(map(str, snapshot.warnings)), plan.text)


def read(root, table, *filters, options=None, **request):
    return scan(source(root, table, **options or {}), *filters, **request)


def sink(root, table, mode=Mode.APPEND, *, options=None, **write):
    return FilesystemConnector({"path": ".", **(options or {})}, root).sink(TableRef(table), Write(mode, **write))


def stream(rows):
    return pa.table(rows).to_reader()


def load(root, table, rows, mode=Mode.APPEND, *, checkpoint=None, **write):
    with sink(root, table, mode, **write) as target:
        target.recover()
        return target.commit([pickle.loads(pickle.dumps(target.stage(stream(rows))))], checkpoint)


def ledger_of(version):
    return pa.table([["s"], [1], [version], ["m"], ["new"]], schema=LEDGER_SCHEMA)


def mark(expected, version):
    return NewCheckpoint(expected, version, f"document {version}", ledger_of(version).to_reader)


def put(root, name, content):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def everything(root):
    """Each file with its content, and each folder."""
    return {str(path.relative_to(root)): path.is_file() and path.read_bytes() for path in root.rglob("*")}


def fails(code, match=""):
    return pytest.raises(HeadraceError, match=f"(?s){code}.*{match}")
