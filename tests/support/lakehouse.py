"""Delta and Iceberg tables, filled and read back by their makers' libraries."""

import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

from tests.support.stores import Store


class DeltaStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "delta"
        self.catalog = {"type": "delta", "path": str(self.folder)}

    def put(self, table: str, rows: pa.Table) -> None:
        """Two files of small row groups, so that statistics have something to skip."""
        self.drop(table)
        for part in _halves(rows):
            self.append(table, part, group_rows=max(len(rows) // 6, 1))

    def append(self, table: str, rows: pa.Table, partition_by: Sequence[str] = (), group_rows: int | None = None):
        properties = WriterProperties(max_row_group_size=group_rows, compression="SNAPPY")
        partitions = list(partition_by) or None
        write_deltalake(self.folder / table, rows, mode="append", partition_by=partitions, writer_properties=properties)

    def get(self, table: str) -> pa.Table:
        found = self.table(table)
        return pa.table(found.scan()).cast(pa.schema(found.schema().to_arrow()))

    def table(self, table: str) -> DeltaTable:
        return DeltaTable(self.folder / table)

    def root(self, table: str) -> Path:
        return self.folder / table

    def files(self, table: str) -> set[Path]:
        return set(map(Path, self.table(table).file_uris()))

    def partitions(self, table: str) -> list[str]:
        return self.table(table).metadata().partition_columns

    def set_properties(self, table: str, properties: dict[str, str]) -> None:
        self.table(table).alter.set_table_properties(properties, raise_if_not_exists=False)

    def drop(self, table: str) -> None:
        shutil.rmtree(self.folder / table, ignore_errors=True)

    def maintain(self, table: str) -> None:
        """Compacts the table, and then removes every file and log entry that its latest version can do without."""
        found = self.table(table)
        found.alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
        found.optimize.compact()
        found.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False, full=True)
        found.create_checkpoint()
        found.cleanup_metadata()


class IcebergStore(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder / "iceberg"
        self.catalog = {"type": "iceberg", "path": str(self.folder)}

    @cached_property
    def client(self) -> SqlCatalog:
        self.folder.mkdir(parents=True, exist_ok=True)
        client = SqlCatalog("default", uri=f"sqlite:///{self.folder}/catalog.db", warehouse=f"file://{self.folder}")
        client.create_namespace_if_not_exists("default")
        return client

    def holding(self, kind: pa.DataType, values: list) -> tuple[pa.DataType, list]:
        return pa.int32() if kind in (pa.int8(), pa.int16()) else kind, values

    def put(self, table: str, rows: pa.Table) -> None:
        """Two files of small row groups, so that statistics have something to skip."""
        self.drop(table)
        properties = {"write.parquet.row-group-limit": str(max(len(rows) // 6, 1))}
        with self.client.create_table_transaction(("default", table), rows.schema, properties=properties) as creation:
            for part in filter(len, _halves(rows)):
                creation.append(part)

    def append(self, table: str, rows: pa.Table, partition_by: Sequence[str] = ()) -> None:
        if not self.client.table_exists(("default", table)):
            with self.client.create_table(("default", table), rows.schema).update_spec() as spec:
                for column in partition_by:
                    spec.add_identity(column)
        self.table(table).append(rows)

    def get(self, table: str) -> pa.Table:
        return self.table(table).scan().to_arrow()

    def table(self, table: str):
        return self.client.load_table(("default", table))

    def root(self, table: str) -> Path:
        return self.folder / "default" / table

    def files(self, table: str) -> set[Path]:
        return {Path(task.file.file_path.removeprefix("file://")) for task in self.table(table).scan().plan_files()}

    def partitions(self, table: str) -> list[str]:
        return [field.name for field in self.table(table).spec().fields]

    def set_properties(self, table: str, properties: dict[str, str]) -> None:
        self.table(table).transaction().set_properties(properties).commit_transaction()

    def drop(self, table: str) -> None:
        """As DROP TABLE does, this leaves the files."""
        if self.client.table_exists(("default", table)):
            self.client.drop_table(("default", table))

    def maintain(self, table: str) -> None:
        """Compacts the table, and then removes every snapshot but the last, and the data files that only they had."""
        found = self.table(table)
        found.overwrite(self.get(table))
        old = [snapshot.snapshot_id for snapshot in found.snapshots() if snapshot != found.current_snapshot()]
        found.maintenance.expire_snapshots().by_ids(old).commit()
        for file in set(self.root(table).glob("data/**/*.parquet")) - self.files(table):
            file.unlink()


LAKEHOUSES = {"delta": DeltaStore, "iceberg": IcebergStore}


def _halves(rows: pa.Table) -> tuple[pa.Table, pa.Table]:
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]
