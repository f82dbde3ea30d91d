"""What only Delta has: its protocol features, and tables on S3."""

import json
import struct
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from headrace.connectors.delta import DeltaConnector
from headrace.contract import TableRef
from headrace.errors import Code, RunError
from tests.connectors.database.stores import checkpoint, fails
from tests.connectors.lakehouse.support import Lake, as_tuples, stream, where

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def logged(delta, action: str) -> list[dict]:
    lines = (line for file in sorted(delta.root.glob("_delta_log/*.json")) for line in file.read_text().splitlines())
    return [entry[action] for entry in map(json.loads, lines) if action in entry]


def log(delta, *actions: dict) -> None:
    """A commit of the kind that only other engines make."""
    version = delta.store.table("t").version() + 1
    (delta.root / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def inline_vector(positions: list[int]) -> dict:
    content = struct.pack("<I", 1681511377) + BitMap64(positions).serialize()
    words = struct.iter_unpack(">I", content + bytes(-len(content) % 4))
    text = "".join(Z85[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(content), "cardinality": len(positions)}


def with_deleted_rows(delta) -> pa.Table:
    """Make a table of the returned rows, of which a deletion vector hides 0, 4 and 7."""
    rows = pa.table({"id": range(10), "p": ["a b%"] * 10})
    delta.store.append("t", rows, ["p"], group_rows=3)
    [added] = logged(delta, "add")
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    log(
        delta,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": added | {"deletionVector": inline_vector([0, 4, 7])}},
    )
    return rows


def test_a_mirror_rewrites_a_table_with_deletion_vectors(delta):
    with_deleted_rows(delta)
    delta.write({"id": [10], "p": ["c"]})
    with delta.sink("merge", keys=("id",)) as sink:
        sink.commit([sink.stage_changes(stream({"id": [1], "p": ["b"]}), stream({"id": [2]}))], None)
    assert sorted(delta.rows()) == [(1, "b"), *((n, "a b%") for n in (3, 5, 6, 8, 9)), (10, "c")]


def test_deletion_vectors_are_read(delta):
    rows = with_deleted_rows(delta)
    assert as_tuples(delta.read()[0]) == delta.rows() == [(n, "a b%") for n in (1, 2, 3, 5, 6, 8, 9)]
    assert delta.read(where("id", ">", 5))[0]["id"].to_pylist() == [6, 8, 9]
    assert delta.read(columns=("p",))[0].num_rows == 7
    with fails(Code.UNSUPPORTED, "deletion vector"):
        delta.write({"id": [1], "p": ["b"]}, "merge", keys=("id",))
    assert delta.write({"id": [4], "p": ["b"]}, "merge", keys=("id",)) == 1
    assert len(delta.rows()) == 8
    delta.write(rows[:1], "replace")
    assert delta.rows() == [(0, "a b%")]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_is_read_and_refuses_writes(delta, mode):
    rows = pa.table({"a": [1, 2], "b": [10, 20], "s": [{"x": 1}, None], "p": ["x", "y"]})
    write_deltalake(delta.root, rows, partition_by=["p"], configuration={"delta.columnMapping.mode": mode})
    [metadata] = logged(delta, "metaData")
    schema = json.loads(metadata["schemaString"])
    a, b, nested, _ = schema["fields"]
    a["name"], b["name"], nested["type"]["fields"][0]["name"] = "b", "a", "renamed"
    log(delta, {"metaData": metadata | {"schemaString": json.dumps(schema)}})
    found, meter = delta.read(where("a", "<", 15))
    assert (found.to_pylist(), meter.files_read) == ([{"b": 1, "a": 10, "s": {"renamed": 1}, "p": "x"}], 1)
    with fails(Code.UNSUPPORTED, "column mapping"):
        delta.write({"a": [1]})


def with_feature(delta, feature: str, kind: str) -> None:
    """Gives the first column another type."""
    [metadata] = logged(delta, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["type"] = kind
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [feature], "writerFeatures": [feature]}
    log(delta, {"protocol": protocol}, {"metaData": metadata | {"schemaString": json.dumps(schema)}})


def test_a_widened_type_is_read(delta):
    delta.write({"id": pa.array([1], pa.int32())})
    with_feature(delta, "typeWidening", "long")
    assert delta.read(where("id", "=", 1))[0] == pa.table({"id": [1]})


@pytest.mark.parametrize(("feature", "kind"), [("variantType", "variant"), ("fromTheFuture", "long")])
def test_other_reader_features_are_refused_by_name(delta, feature, kind):
    delta.write(pa.table({"id": [1]})[:0])
    with_feature(delta, feature, kind)
    with pytest.raises(RunError, match=feature.removesuffix("Type")):
        delta.read()


@pytest.mark.parametrize(
    ("setting", "value", "mode", "words"),
    [
        ("delta.appendOnly", "true", "replace", "appendOnly"),
        ("delta.enableChangeDataFeed", "true", "merge", "change data feed"),
        ("delta.constraints.positive", "id > 0", "append", "CHECK"),
        ("delta.setTransactionRetentionDuration", "interval 1 days", "append", "Retention"),
    ],
)
def test_rules_of_the_table_that_a_write_would_break(delta, setting, value, mode, words):
    delta.write({"id": [1]})
    log(delta, {"metaData": logged(delta, "metaData")[0] | {"configuration": {setting: value}}})
    with fails(Code.UNSUPPORTED, words):
        delta.write({"id": [-1]}, mode, keys=("id",) * (mode == "merge"), incremental=True)


def test_files_that_other_engines_name_in_their_own_way(delta):
    delta.write({"id": [1]})
    pq.write_table(pa.table({"id": [2]}), delta.root / "é.parquet")
    added = {"size": 1, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    log(delta, {"add": added | {"path": "é.parquet"}})
    assert as_tuples(delta.read(where("id", ">", 1))[0]) == [(2,)]
    with fails(Code.UNSUPPORTED, "spelling"):
        delta.write({"id": [2]}, "delete_insert", keys=("id",))
    log(delta, {"add": added | {"path": (delta.root / "é.parquet").as_uri()}})
    with fails(Code.UNSUPPORTED, "shallow clone"):
        delta.read()


def test_the_statistics_that_are_written_hold_for_any_reader(delta):
    amount = Decimal("12345678901234567890.01")
    delta.write({"at": [datetime(2025, 1, 1, 0, 0, 0, 500)] * 2, "d": [amount, None], "f": [1.0, float("nan")]})
    assert json.loads(logged(delta, "add")[0]["stats"], parse_float=Decimal) == {
        "numRecords": 2,
        "minValues": {"at": "2025-01-01T00:00:00.000", "d": amount},
        "maxValues": {"at": "2025-01-01T00:00:00.001", "d": amount},
        "nullCount": {"at": 0, "d": 1, "f": 0},
    }


def test_decimal_bounds_that_passed_through_a_double(delta):
    amount = Decimal("1234567890123456.78")
    delta.write({"d": [amount]})
    [added] = logged(delta, "add")
    bounds = {"d": float(amount)}
    log(delta, {"add": added | {"stats": json.dumps({"numRecords": 1, "minValues": bounds, "maxValues": bounds})}})
    assert as_tuples(delta.read(where("d", "=", amount))[0]) == [(amount,)]
    assert delta.read(where("d", "=", amount + 1000))[1].files_read == 0


def test_where_a_table_is(tmp_path):
    def location(path, *ref):
        return DeltaConnector({"path": path}, tmp_path).source(TableRef(*ref)).location

    assert location("lake", "t", "sales") == location("lake", "sales/t") == location("lake/sales/t")
    assert location("lake/sales/t") == str(tmp_path / "lake/sales/t")
    for path in ("gs://bucket", "a%20b"):
        with fails(Code.BAD_SETTING):
            location(path)


def test_on_s3(s3_server, tmp_path):
    bucket = s3_server.create_bucket()
    lake = Lake("delta", tmp_path, path=f"s3://{bucket}/my lake", **s3_server.options)
    with fails(Code.NO_TABLE):
        lake.read()
    lake.write({"k": [1, 2], "p": ["a/b", "c"], "v": [0, 0]}, partition_by=("p",), checkpoint=checkpoint(None, "v1"))
    with lake.sink() as slow:
        token = slow.stage(stream({"k": [9]}))
        rows = {"k": [1, 3], "p": ["a/b", None], "v": [1, 1]}
        assert lake.write(rows, "merge", keys=("k",), checkpoint=checkpoint("v1", "v2", entries=2)) == 2
        with fails(Code.CONFLICT):
            slow.commit([token], checkpoint("v1", "v3"))
    assert sum(map(len, lake.sink().ledger("v2"))) == 2
    options = s3_server.options | {"allow_http": "true"}
    table = DeltaTable(f"s3://{bucket}/my lake/t", storage_options=options)
    assert as_tuples(pa.table(table.scan())) == [(1, "a/b", 1), (2, "c", 0), (3, None, 1)]
    assert sum(key.endswith(".parquet") for key in s3_server.keys(bucket)) == 4
    with s3_server.gateway() as gateway:
        options = s3_server.options | {"endpoint_url": gateway.endpoint}
        watched = Lake("delta", tmp_path, path=f"s3://{bucket}/my lake", **options)
        assert as_tuples(watched.read(where("k", "=", 2))[0]) == [(2, "c", 0)]
    assert len({request.target for request in gateway.requests if request.target.endswith(".parquet")}) == 1
    assert not list(tmp_path.iterdir())
