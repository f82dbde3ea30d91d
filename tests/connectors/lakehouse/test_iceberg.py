"""What only Iceberg has: field ids, delete files, partition transforms and catalogs."""

import os
import re
from datetime import date, datetime
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pyiceberg
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import AddSnapshotUpdate, SetSnapshotRefUpdate
from pyiceberg.transforms import BucketTransform, IdentityTransform, MonthTransform
from pyiceberg.typedef import Record
from pyiceberg.types import LongType, StringType

from headrace.connectors.iceberg import IcebergConnector
from headrace.connectors.iceberg.catalog import KNOWN
from headrace.contract import TableRef
from headrace.errors import Code
from headrace.filters import IsNull
from headrace.secrets import redact
from tests.connectors.database.stores import checkpoint, fails, ledger
from tests.connectors.lakehouse.support import Lake, as_tuples, where


def add_delete_file(iceberg, content: DataFileContent, rows: dict) -> None:
    """A commit of the kind that only other engines make."""
    table, path = iceberg.store.table("t"), iceberg.root / "data/deletes.parquet"
    pq.write_table(pa.table(rows), path)
    facts = {"file_path": str(path), "file_format": FileFormat.PARQUET, "file_size_in_bytes": path.stat().st_size}
    record = DataFile.from_args(content=content, partition=Record(), record_count=1, **facts)
    outputs = [table.io.new_output(f"{iceberg.root}/metadata/{name}.avro") for name in ("deletes", "list")]
    parent, sequence = table.current_snapshot(), table.metadata.next_sequence_number()
    writer = write_manifest(2, table.spec(), table.schema(), outputs[0], 1, "deflate")
    writer.content = lambda: ManifestContent.DELETES
    with writer:
        writer.add(ManifestEntry.from_args(data_file=record))
    with write_manifest_list(2, outputs[1], 1, parent.snapshot_id, sequence, "deflate") as listing:
        listing.add_manifests([writer.to_manifest_file(), *parent.manifests(table.io)])
    snapshot = Snapshot(
        snapshot_id=1, sequence_number=sequence, manifest_list=outputs[1].location, summary=Summary(Operation.DELETE)
    )
    updates = AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=1)
    iceberg.store.client.commit_table(table, (), updates)


def test_position_deletes_are_read_and_kept_by_a_merge(iceberg):
    iceberg.store.put("t", pa.table({"id": range(12), "v": [0] * 12}))
    [later] = iceberg.store.table("t").scan("id > 6").plan_files()
    add_delete_file(iceberg, DataFileContent.POSITION_DELETES, {"file_path": [later.file.file_path] * 2, "pos": [0, 3]})
    assert as_tuples(iceberg.read()[0]) == iceberg.rows()
    assert sorted(iceberg.read(where("id", ">", 7))[0]["id"].to_pylist()) == [8, 10, 11]
    assert iceberg.write({"id": [9, 10], "v": [1, 1]}, "merge", keys=("id",)) == 2
    assert sorted(iceberg.rows()) == [(n, int(n in (9, 10))) for n in range(12) if n != 6]


def test_deleted_rows_stay_away_when_a_new_type_rewrites_the_table(iceberg):
    iceberg.write({"v": [1, 2]})
    [file] = iceberg.store.table("t").scan().plan_files()
    add_delete_file(iceberg, DataFileContent.POSITION_DELETES, {"file_path": [file.file.file_path], "pos": [0]})
    iceberg.write({"v": [0.5]})
    assert sorted(iceberg.rows()) == [(0.5,), (2.0,)]


def test_equality_deletes_are_refused(iceberg):
    iceberg.write({"id": [1, 2]})
    add_delete_file(iceberg, DataFileContent.EQUALITY_DELETES, {"id": [1]})
    for attempt in (iceberg.read, lambda: iceberg.write({"id": [1]}, "merge", keys=("id",))):
        with fails(Code.UNSUPPORTED, "equality delete"):
            attempt()
    iceberg.write({"id": [3]}, "replace")
    assert iceberg.rows() == [(3,)]


def test_renamed_widened_and_dropped_columns(iceberg):
    rows = {"a": pa.array([1], pa.int32()), "b": [10], "gone": ["old"], "s": [[{"x": 1, "y": 2}, None]]}
    iceberg.store.append("t", pa.table(rows))
    for change in (
        lambda schema: schema.rename_column("a", "c").rename_column("s.element.x", "z").delete_column("s.element.y"),
        lambda schema: schema.rename_column("b", "a").update_column("c", LongType()).delete_column("gone"),
        lambda schema: schema.add_column("gone", StringType()).add_column(("s", "y"), LongType()),
    ):
        change(iceberg.store.table("t").update_schema()).commit()
    expected = {"c": 1, "a": 10, "s": [{"z": 1, "y": None}, None], "gone": None}
    assert iceberg.read(where("a", "=", 10), where("c", "=", 1), IsNull("gone"))[0].to_pylist() == [expected]
    assert iceberg.read(where("a", "=", 1))[1].files_read == 0
    assert iceberg.write(iceberg.read()[0].set_column(1, "a", [[11]]), "merge", keys=("c",)) == 1
    assert iceberg.store.get("t").to_pylist() == [expected | {"a": 11}]


def test_files_without_field_ids_are_read_by_the_name_mapping(iceberg, tmp_path):
    rows = pa.table({"a": [1], "b": [2]})
    pq.write_table(rows, tmp_path / "plain.parquet")
    table = iceberg.store.client.create_table("default.t", rows.schema)
    table.add_files([str(tmp_path / "plain.parquet")])
    table.update_schema().rename_column("a", "c").commit()
    assert iceberg.read()[0].to_pylist() == [{"c": 1, "b": 2}]
    table.transaction().remove_properties("schema.name-mapping.default").commit_transaction()
    with fails(Code.BAD_FILE, "name mapping"):
        iceberg.read()


def test_partition_transforms_are_written_and_skip_files_without_statistics(iceberg):
    rows = pa.table({"at": [datetime(2025, month, 28) for month in (1, 2, 3)], "k": [1, 2, 3]})
    table = iceberg.store.client.create_table(
        "default.t", rows.schema, properties={"write.metadata.metrics.default": "none"}
    )
    table.update_spec().add_field("at", MonthTransform()).add_field("k", BucketTransform(8)).commit()
    table.append(rows)
    found, meter = iceberg.read(where("at", ">=", datetime(2025, 2, 1)), where("at", "<", datetime(2025, 3, 1)))
    assert (found["k"].to_pylist(), meter.files_read) == ([2], 1)
    iceberg.write({"at": [datetime(2025, 4, 1), None], "k": [2, 4]}, "merge", keys=("k",))
    assert len(iceberg.rows()) == 4
    for condition in ("k = 2", "at >= '2025-04-01T00:00:00'"):
        assert as_tuples(iceberg.store.table("t").scan(condition).to_arrow()) == [(datetime(2025, 4, 1), 2)]


def test_replace_gives_up_an_order_and_keys_whose_columns_it_drops(iceberg):
    rows = pa.table([[1], ["a"]], pa.schema([pa.field("k", pa.int64(), nullable=False), ("v", pa.string())]))
    iceberg.store.append("t", rows, ["k"])
    with iceberg.store.table("t").update_schema() as schema:
        schema.set_identifier_fields("k")
    iceberg.store.table("t").update_sort_order().asc("k", IdentityTransform()).commit()
    iceberg.write({"v": ["b"]}, "replace")
    iceberg.store.append("t", pa.table({"v": ["c"]}))
    assert iceberg.rows() == as_tuples(iceberg.read()[0]) == [("b",), ("c",)]


def deleted_by_the_last_commit(iceberg) -> set[str]:
    table = iceberg.store.table("t")
    snapshot = table.current_snapshot()
    manifests = snapshot.manifests(table.io)
    entries = [(own, entry) for own in manifests for entry in own.fetch_manifest_entry(table.io, discard_deleted=False)]
    deleted = [(own, entry) for own, entry in entries if entry.status == ManifestEntryStatus.DELETED]
    assert all(entry.snapshot_id == snapshot.snapshot_id for _, entry in deleted)
    assert all(own.content == min(entry.data_file.content, 1) for own, entry in deleted)
    return {entry.data_file.file_path.removeprefix("file://") for _, entry in deleted}


@pytest.mark.parametrize("mode", ["replace", "truncate_insert"])
def test_emptying_records_each_file_as_deleted(iceberg, mode):
    iceberg.store.put("t", pa.table({"id": range(4)}))
    before = set(map(str, iceberg.store.files("t")))
    add_delete_file(iceberg, DataFileContent.POSITION_DELETES, {"file_path": [f"file://{min(before)}"], "pos": [0]})
    iceberg.write({"id": [7]}, mode)
    assert deleted_by_the_last_commit(iceberg) == before | {str(iceberg.root / "data/deletes.parquet")}
    iceberg.write({"id": [8]})
    assert (deleted_by_the_last_commit(iceberg), iceberg.rows()) == (set(), [(7,), (8,)])


def test_the_summary_of_a_replace_counts_what_it_deleted(iceberg):
    iceberg.write({"id": [1, 2, 3], "p": ["a", "a", "b"]}, partition_by=("p",))
    iceberg.write({"id": [7]}, "replace")
    summary = iceberg.store.table("t").current_snapshot().summary
    counts = [summary[name] for name in ("deleted-data-files", "deleted-records", "total-data-files", "total-records")]
    assert (summary.operation, counts, iceberg.rows()) == (Operation.OVERWRITE, ["2", "3", "1", "1"], [(7,)])


def test_files_are_only_in_data_and_metadata(iceberg):
    iceberg.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    assert sorted(folder.name for folder in iceberg.root.iterdir()) == ["data", "metadata"]


def test_a_renamed_table_keeps_its_checkpoint_beside_a_new_one_of_the_old_name(iceberg):
    iceberg.write({"id": [1]}, checkpoint=checkpoint(None, "old", entries=2))
    iceberg.store.client.rename_table("default.t", "default.renamed")
    for before, after in ((None, "new"), ("new", "newer")):
        iceberg.write({"id": [2]}, checkpoint=checkpoint(before, after))
        for file in iceberg.root.rglob("*"):
            os.utime(file, (0, 0))
        iceberg.sink(table="renamed").recover()
        iceberg.sink().recover()
    assert iceberg.sink().checkpoint().version == "newer"
    assert sum(map(len, iceberg.sink(table="renamed").ledger("old"))) == 2


def test_a_checkpoint_of_release_0_1_opens_and_is_followed(iceberg):
    iceberg.store.append("t", pa.table({"id": [1]}))
    (iceberg.root / "_headrace").mkdir()
    (iceberg.root / "_headrace/4711.checkpoint").write_text('{"layout":1,"version":"v1","document":"{}"}')
    pq.write_table(ledger(3), iceberg.root / "_headrace/4711.ledger")
    iceberg.store.table("t").transaction().set_properties({"headrace.checkpoint": "4711"}).commit_transaction()
    assert pa.Table.from_batches(iceberg.sink().ledger("v1")) == ledger(3)
    iceberg.write({"id": [2]}, checkpoint=checkpoint("v1", "v2"))
    assert (iceberg.sink().checkpoint().version, iceberg.bookkeeping()) == ("v2", ["checkpoint", "ledger"])


@pytest.mark.parametrize("role", ["source", "sink"])
def test_mistyped_properties_give_a_warning(project, role):
    Lake("iceberg", project.root).store.put("t", pa.table({"id": [1]}))
    project.write("t.csv", "id\n1\n")
    options = {"s3.endpont": "x", "catalog-name": "a", "s3.region": "r", "header.X-Team": "t"}
    project.catalog(lake={"type": "iceberg", "path": "iceberg", **options}, files={"type": "filesystem", "path": "."})
    project.source("t", "lake" if role == "source" else "files")
    project.sink("copy", "t", "lake" if role == "sink" else "files")
    found = project.load().run().diagnostics
    assert [warning.code for warning in found] == [Code.NO_EFFECT] * 2
    assert re.search("'s3.endpont'.*'s3.endpoint'.*'catalog-name'.*'catalog_name'", str([own.message for own in found]))


def test_a_class_from_outside_pyiceberg_may_read_any_property(tmp_path):
    connector = IcebergConnector({"path": ".", "py-io-impl": "acme.FileIO", "acme.level": 1}, tmp_path)
    assert not connector.source(TableRef("t")).ignored_options()


def test_the_known_properties_are_those_in_the_source_of_pyiceberg():
    files = [file for part in ("io", "catalog") for file in Path(pyiceberg.__file__).parent.glob(f"{part}/**/*.py")]
    texts = set(re.findall(r'"([\w./-]+)"', "".join(file.read_text("utf-8") for file in files)))
    prefixed = {text for text in texts if re.match(r"(s3|client|rest|glue|dynamodb|hive|gcp|gcs|adls)\.", text)}
    assert prefixed <= KNOWN <= texts


def test_a_table_of_format_version_1(iceberg):
    rows = pa.table({"k": [1, 2], "day": [date(2025, 1, 1)] * 2})
    iceberg.store.client.create_table("default.t", rows.schema, properties={"format-version": "1"}).append(rows)
    assert iceberg.write({"k": [2, 3]}, "merge", keys=("k",)) == 2
    assert iceberg.rows() == as_tuples(iceberg.read()[0]) == [(1, date(2025, 1, 1)), (2, None), (3, None)]


def test_a_uuid_is_read_as_text(iceberg):
    iceberg.store.append("t", pa.table({"u": pa.array([UUID(int=7).bytes, None], pa.uuid())}))
    assert as_tuples(iceberg.read(where("u", "=", str(UUID(int=7))))[0]) == [(str(UUID(int=7)),)]
    with fails(Code.UNSUPPORTED, "uuid", "'u'"):
        iceberg.write({"u": ["x"]})


@pytest.mark.parametrize("folder", ["plain", "a b?#%41"])
def test_relative_uri_and_warehouse_start_at_the_project(tmp_path, folder):
    options = {"uri": "sqlite:///state/c.db", "warehouse": "tables", "catalog_name": "lake"}
    lake = Lake("iceberg", tmp_path / folder, **options)
    lake.write({"id": [1]}, table="sales.orders")
    assert len(list((tmp_path / folder).glob("tables/sales/orders/data/*.parquet"))) == 1
    (tmp_path / folder / "state/c.db").rename(tmp_path / "c.db")
    client = SqlCatalog("lake", uri=f"sqlite:///{tmp_path}/c.db")
    assert client.load_table("sales.orders").scan().to_arrow().to_pylist() == [{"id": 1}]


def test_a_new_table_is_made_where_its_rows_were_staged(iceberg, tmp_path):
    with iceberg.sink() as sink:
        token = sink.stage(pa.table({"id": [1]}).to_reader())
        iceberg.store.client.update_namespace_properties("default", updates={"location": str(tmp_path / "other")})
        sink.commit([token], None)
    assert (iceberg.rows(), iceberg.store.files("t")) == ([(1,)], iceberg.data_files())


def test_options(tmp_path):
    for options in ({}, {"path": "a", "uri": "sqlite:///b"}, {"uri": "sqlite://"}, {"path": "s3://bucket"}):
        with fails(Code.BAD_SETTING):
            IcebergConnector(options, tmp_path)
    secrets = {"credential": "me:wren-Gneiss-1", "s3.secret-access-key": "wren-Gneiss-2"}
    IcebergConnector({"path": "lake", "auth": {"basic": {"password": "wren-Gneiss-3"}}, **secrets}, tmp_path)
    assert redact("wren-Gneiss-1 wren-Gneiss-2 wren-Gneiss-3") == "*** *** ***"
