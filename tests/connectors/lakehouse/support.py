"""A lakehouse behind one face: its maker's library in `store`, and Headrace through the contract."""

import re
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from threading import Barrier, BrokenBarrierError

import pyarrow as pa

from headrace.connectors import connector_class
from headrace.contract import Meter, Mode, ScanRequest, Sink, Source, TableRef, Write
from headrace.filters import Compare
from tests.connectors.database.stores import checkpoint, ordered
from tests.support.lakehouse import LAKEHOUSES


class Lake:
    def __init__(self, kind: str, folder: Path, **options) -> None:
        self.kind = kind
        self.store = LAKEHOUSES[kind](folder)
        self.root = self.store.root("t")
        self.connector = connector_class(kind)(options or {"path": kind}, folder)

    def source(self, table: str = "t") -> Source:
        return self.connector.source(TableRef(table))

    def sink(self, mode: str = "append", *, table: str = "t", **write) -> Sink:
        return self.connector.sink(TableRef(table), Write(Mode(mode), **write))

    def write(self, rows: pa.Table | dict, mode: str = "append", *, checkpoint=None, **write) -> int:
        with self.sink(mode, **write) as sink:
            sink.recover()
            return sink.commit([sink.stage(stream(rows))], checkpoint)

    def rows(self) -> list[tuple]:
        """As the maker's library reads them."""
        return as_tuples(self.store.get("t"))

    def read(self, *filters, **request) -> tuple[pa.Table, Meter]:
        """As Headrace reads them, with nothing applied afterwards."""
        source = self.source()
        schema = source.schema()
        columns = request.pop("columns", tuple(schema.names))
        plan = source.plan(ScanRequest(columns, filters, **request))
        with source.open() as snapshot:
            batches = [batch for split in snapshot.splits(plan) for batch in snapshot.read(split)]
        return pa.Table.from_batches(batches, pa.schema(map(schema.field, columns))), snapshot.meter

    def data_files(self) -> set[Path]:
        """All that are on disk, whether the table has them or not."""
        return {file for file in self.root.rglob("*.parquet") if "_delta_log" not in file.parts}

    def bookkeeping(self) -> list[str]:
        files = (file for file in self.root.glob("**/_headrace/**/*") if file.is_file())
        return sorted(re.split("[.-]", file.name)[-1] for file in files)


def stream(rows: pa.Table | dict) -> pa.RecordBatchReader:
    return pa.table(rows).to_reader(max_chunksize=50_000)


def as_tuples(rows: pa.Table) -> list[tuple]:
    return ordered(zip(*(column.to_pylist() for column in rows.columns), strict=True))


def where(column: str, operator: str, value, kind: pa.DataType | None = None) -> Compare:
    return Compare(column, operator, pa.scalar(value, kind))


def load_side_by_side(lake: Lake) -> list[str]:
    """Create tables in a new catalog and then merge into them, each step on all threads at once. Returns the names."""
    tables = [f"t{number}" for number in range(6)]
    barrier = Barrier(len(tables), timeout=60)

    def load(table: str) -> None:
        for rows, version in (({"id": [1], "v": ["old"]}, None), ({"id": [1, 2], "v": [table] * 2}, "v1")):
            with lake.sink("merge", table=table, keys=("id",)) as sink:
                barrier.wait()
                sink.recover()
                token = sink.stage(stream(rows))
                barrier.wait()
                sink.commit([token], checkpoint(version, "v2" if version else "v1"))

    with ThreadPoolExecutor(len(tables)) as pool:
        results = [pool.submit(load, table) for table in tables]
        wait(results, return_when=FIRST_EXCEPTION)
        barrier.abort()
        for result in sorted(results, key=lambda result: isinstance(result.exception(), BrokenBarrierError)):
            result.result()
    return tables
