"""A commit to S3 arrives and its answer is lost: the run succeeds, or says that the rows may have been written."""

from pathlib import Path

import pyarrow as pa
import pytest

from headrace.connectors import connector_class
from headrace.contract import ScanRequest, TableRef, Write
from headrace.errors import Code
from tests.connectors.database.stores import fails


def append(connector, table, number):
    with connector.sink(TableRef(table), Write()) as sink:
        return sink.commit([sink.stage(pa.table({"id": [number]}).to_reader())], None)


def ids(connector, table):
    with connector.sink(TableRef(table), Write()) as sink:
        sink.recover()
    source = connector.source(TableRef(table))
    plan = source.plan(ScanRequest(tuple(source.schema().names)))
    with source.open() as snapshot:
        batches = [batch for split in snapshot.splits(plan) for batch in snapshot.read(split)]
    return sorted(pa.Table.from_batches(batches)["id"].to_pylist())


@pytest.mark.parametrize(
    ("kind", "table", "commit", "lost", "finds_out"),
    [
        ("filesystem", "t", "/_headrace/state", 1, True),
        ("filesystem", "t", "/_headrace/state", 9, False),
        ("filesystem", "t.parquet", "/t.parquet", 1, False),
        ("filesystem", "t.parquet", "/t.parquet", 9, False),
        ("delta", "t", "01.json", 1, True),
        ("delta", "t", "01.json", 9, False),
    ],
)
def test_a_plain_append(s3_server, kind, table, commit, lost, finds_out):
    options = s3_server.options | {"path": f"s3://{s3_server.create_bucket()}/lake"}
    direct = connector_class(kind)(options, Path())
    append(direct, table, 1)
    losses = iter([True] * lost)

    def loses(request):
        return request.command == "PUT" and request.path.endswith(commit) and next(losses, False)

    with s3_server.gateway(loses=loses) as gateway:
        unlucky = connector_class(kind)(options | {"endpoint_url": gateway.endpoint}, Path())
        if finds_out:
            assert append(unlucky, table, 2) == 1
        else:
            with fails(Code.UNKNOWN_OUTCOME, "may have been written", "twice"):
                append(unlucky, table, 2)
    assert ids(direct, table) == [1, 2]
