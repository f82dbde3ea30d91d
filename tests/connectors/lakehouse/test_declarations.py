"""A sink changes its table's rows, and keeps what the table declares about itself and the columns that stay."""

import json
from datetime import datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from deltalake import Schema as DeltaSchema
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform, MonthTransform
from pyiceberg.types import IntegerType, LongType, NestedField, StringType, StructType, TimestampType

from headrace.errors import Code
from tests.connectors.database.stores import fails
from tests.connectors.lakehouse.support import as_tuples

NOON = datetime(2025, 1, 1, 12)
ROWS = {"k": pa.array([1], pa.int32()), "p": ["a"], "s": [{"x": 1}]}
CHANGES = {
    "the same columns": ROWS,
    "one more at the end": ROWS | {"new": [NOON]},
    "one more in front": {"new": [NOON]} | ROWS,
    "a wider key": ROWS | {"k": [1]},
    "other types": ROWS | {"k": ["1"], "p": [1], "s": [{"x": "1", "y": 2}]},
}


def delta_field(name, kind, nullable=False, **notes):
    return {"name": name, "type": kind, "nullable": nullable, "metadata": {"comment": f"About {name}", **notes}}


def create_delta(delta, **notes):
    inner = {"type": "struct", "fields": [delta_field("x", "long")]}
    fields = [delta_field("k", "integer", **notes), delta_field("p", "string"), delta_field("s", inner, nullable=True)]
    schema = DeltaSchema.from_json(json.dumps({"type": "struct", "fields": fields}))
    settings = {"delta.logRetentionDuration": "interval 9 days"}
    DeltaTable.create(delta.root, schema, partition_by=["p"], name="t", description="Ours", configuration=settings)
    delta.write(ROWS)


def declared_in_delta(delta):
    table = delta.store.table("t")
    fields = {field["name"]: field for field in json.loads(table.schema().to_json())["fields"]}
    columns = [fields["k"], fields["p"], fields["s"], fields["s"]["type"]["fields"][0]]
    about = table.metadata()
    return (
        [(own["nullable"], own["metadata"]) for own in columns],
        about.id,
        about.name,
        about.description,
        about.configuration,
    )


@pytest.mark.parametrize("change", CHANGES)
def test_replace_on_delta(delta, change):
    create_delta(delta, scale=0)
    before, rows = declared_in_delta(delta), pa.table(CHANGES[change])
    delta.write(rows, "replace")
    assert (declared_in_delta(delta), delta.store.partitions("t")) == (before, ["p"])
    assert delta.store.get("t").to_pylist() == delta.read()[0].to_pylist() == rows.to_pylist()
    assert ("timestampNtz" in (delta.store.table("t").protocol().reader_features or ())) == ("new" in rows.column_names)


@pytest.mark.parametrize("mode", ["replace", "truncate_insert"])
def test_other_partitions_on_delta(delta, mode):
    create_delta(delta)
    before = declared_in_delta(delta)
    delta.write(ROWS | {"new": [1]}, mode, partition_by=("k",))
    assert (declared_in_delta(delta), delta.store.partitions("t")) == (before, ["k"])


def test_other_partitions_on_delta_are_refused_where_they_would_change_metadata(delta):
    create_delta(delta, scale=0)
    with fails(Code.UNSUPPORTED, "metadata that is not text"):
        delta.write(ROWS, "replace", partition_by=("k",))


def create_iceberg(iceberg):
    inner = StructType(NestedField(4, "x", LongType(), True, "About x"))
    kinds = {"k": IntegerType(), "p": StringType(), "s": inner}
    fields = (
        NestedField(n, name, kind, name != "s", f"About {name}") for n, (name, kind) in enumerate(kinds.items(), 1)
    )
    table = iceberg.store.client.create_table(
        "default.t", Schema(*fields, identifier_field_ids=[1]), properties={"a": "b"}
    )
    table.update_spec().add_identity("p").commit()
    table.update_sort_order().desc("k", IdentityTransform()).commit()
    iceberg.write(ROWS)
    table.refresh().manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audited").commit()
    return table


def declared_in_iceberg(iceberg):
    table = iceberg.store.table("t")
    schema, name = table.schema(), table.schema().find_column_name
    return (
        [(field.required, field.doc) for field in map(schema.find_field, ("k", "p", "s", "s.x"))],
        schema.identifier_field_names(),
        [(name(part.source_id), part.transform, part.direction, part.null_order) for part in table.sort_order().fields],
        [(name(part.source_id), part.transform, part.name) for part in table.spec().fields],
        (table.metadata.table_uuid, table.properties, {ref: own for ref, own in table.refs().items() if ref != "main"}),
    )


@pytest.mark.parametrize("change", CHANGES)
def test_replace_on_iceberg(iceberg, change):
    create_iceberg(iceberg)
    before, rows = declared_in_iceberg(iceberg), pa.table(CHANGES[change])
    iceberg.write(rows, "replace")
    assert declared_in_iceberg(iceberg) == before
    assert iceberg.store.get("t").to_pylist() == iceberg.read()[0].to_pylist() == rows.to_pylist()


def test_widening_keeps_what_a_table_declares(lake):
    forms = {"delta": (create_delta, declared_in_delta), "iceberg": (create_iceberg, declared_in_iceberg)}
    create, declared = forms[lake.kind]
    create(lake)
    before = declared(lake)
    for change in ({"s": [{"x": 1, "y": 2}]}, {"k": [2**40]}, {"s": [{"x": 0.5}]}):
        lake.write(ROWS | change)
        assert declared(lake) == before
    assert len(lake.rows()) == 4


def test_a_branch_keeps_its_rows_or_the_write_is_refused(iceberg):
    table = create_iceberg(iceberg)
    branch = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_branch(branch, "audit").commit()
    for rows in (CHANGES["other types"], {"k": ROWS["k"], "p": ["b"]}):
        with fails(Code.UNSUPPORTED, "the branch 'audit'"):
            iceberg.write(rows, "replace")
    iceberg.write(ROWS | {"k": [2], "new": [1]}, "replace")
    assert table.refresh().refs()["audit"].snapshot_id == branch
    assert table.scan(snapshot_id=branch).to_arrow().to_pylist() == pa.table(ROWS).to_pylist()


@pytest.mark.parametrize("partition_by", [(), ("at",)])
def test_a_partition_transform_stays(iceberg, partition_by):
    table = iceberg.store.client.create_table("default.t", Schema(NestedField(1, "at", TimestampType())))
    table.update_spec().add_field("at", MonthTransform()).commit()
    iceberg.write({"new": [1], "at": [NOON]}, "replace", partition_by=partition_by)
    assert iceberg.store.table("t").spec() == table.spec()
    with fails(Code.UNSUPPORTED, "month"):
        iceberg.write({"at": ["text"]}, "replace", partition_by=partition_by)
    assert iceberg.rows() == as_tuples(iceberg.read()[0]) == [(1, NOON)]


@pytest.mark.parametrize("nulls", [{"k": pa.array([None], pa.int64())}, {"s": [{"x": None, "y": 1}]}])
def test_replace_does_not_lift_not_null(lake, nulls):
    {"delta": create_delta, "iceberg": create_iceberg}[lake.kind](lake)
    with fails(Code.LOSSY_WRITE, "cannot hold these values"):
        lake.write(ROWS | nulls, "replace")
    assert lake.store.get("t").to_pylist() == pa.table(ROWS).to_pylist()
