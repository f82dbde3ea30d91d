"""Iceberg tables in the REST catalog of SeaweedFS, which takes only Iceberg's own kinds of file in a table's folder."""

import itertools
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from headrace.errors import Code
from headrace.testing import SinkConformance, SourceConformance
from tests.connectors.database.stores import checkpoint, fails, ledger
from tests.connectors.lakehouse.support import Lake, as_tuples, load_side_by_side, stream
from tests.support.lakehouse import IcebergStore
from tests.support.s3 import S3Server
from tests.support.s3_servers import REGION

_NUMBERS = itertools.count(1)


class RestStore(IcebergStore):
    """A table bucket of its own."""

    def __init__(self, server: S3Server) -> None:
        access, bucket = server.access, f"tables{next(_NUMBERS)}"
        access.client("s3tables").create_table_bucket(name=bucket)
        self.options = {
            "uri": access.iceberg_uri,
            "prefix": bucket,
            "s3.endpoint": access.plain_endpoint,
            "rest.sigv4-enabled": "true",
            "rest.signing-name": "s3",
            "client.region": REGION,
            **{f"client.{name.replace('_', '-')}": value for name, value in access.loader.items()},
        }
        self.catalog = {"type": "iceberg", **self.options}

    @cached_property
    def client(self) -> RestCatalog:
        client = RestCatalog("default", **self.options)
        client.create_namespace_if_not_exists("default")
        return client

    def put(self, table: str, rows: pa.Table) -> None:
        name = table.lower()  # A table bucket refuses capitals.
        self.drop(name)
        self.append(name, rows)


@pytest.fixture(scope="module", params=[True, False], ids=["staged create", "no staged create"])
def seaweedfs(request):
    with S3Server("seaweedfs", stages_tables=request.param) as server:
        yield server


@pytest.fixture
def lake(seaweedfs):
    storage = RestStore(seaweedfs)
    lake = Lake("iceberg", Path(), **storage.options)
    lake.store = storage
    return lake


class InRestCatalog:
    types = ("BOOLEAN",)

    @pytest.fixture
    def storage(self, seaweedfs):
        return RestStore(seaweedfs)


class TestReading(InRestCatalog, SourceConformance):
    pass


class TestWriting(InRestCatalog, SinkConformance):
    pass


def test_partitions_checkpoints_and_other_columns(lake):
    rows = pa.table({"k": [1, 2, 3], "1st part": ["", "a/b", None]})
    lake.write(rows, partition_by=("1st part",), checkpoint=checkpoint(None, "v1"))
    with lake.sink() as slow:
        token = slow.stage(stream({"k": [9]}))
        lake.write(
            {"k": [1], "1st part": [""], "new": [5]}, "merge", keys=("k",), checkpoint=checkpoint("v1", "v2", entries=2)
        )
        with fails(Code.CONFLICT):
            slow.commit([token], checkpoint("v1", "v3"))
    assert lake.rows() == as_tuples(lake.read()[0]) == [(1, "", 5), (2, "a/b", None), (3, None, None)]
    assert pa.Table.from_batches(lake.sink().ledger("v2")) == ledger(2)
    lake.write({"k": ["text"], "1st part": ["c"]}, "replace")
    assert (lake.rows(), lake.store.partitions("t")) == ([("text", "c")], ["1st part"])


def test_a_checkpoint_can_be_set_before_the_first_load(lake):
    lake.sink().commit([], checkpoint(None, "v1"))
    lake.write({"id": [1]}, checkpoint=checkpoint("v1", "v2"))
    assert (lake.rows(), lake.sink().checkpoint().version) == ([(1,)], "v2")


def test_a_first_load_that_does_not_commit_leaves_the_table_missing(lake, request):
    with lake.sink() as sink:
        sink.stage(stream({"id": ["text"]}))
    assert lake.store.client.table_exists("default.t") != request.node.callspec.params["seaweedfs"]
    with fails(Code.NO_TABLE):
        lake.read()
    lake.write({"id": [1]})
    assert lake.rows() == [(1,)]


def test_incremental_runs_over_tls(seaweedfs, project):
    """In processes of their own: PyIceberg's S3 client takes the SSL_CERT_FILE that was set when Arrow was imported."""
    store = RestStore(seaweedfs)
    catalog = store.catalog | {"s3.endpoint": seaweedfs.access.endpoint}
    project.catalog(files={"type": "filesystem", "path": "."}, lake=catalog)
    project.source("numbers", "files", "numbers.csv")
    project.sink("t", "numbers", "lake", write_strategy={"mode": "incremental_append", "watermark_column": "id"})
    for rows in ("1\n2", "1\n2\n3"):
        project.write("numbers.csv", f"id\n{rows}\n")
        run = project.cli("run")
        assert run.returncode == 0, run.stdout + run.stderr
    assert as_tuples(store.get("t")) == [(1,), (2,), (3,)]


def test_a_commit_whose_answer_is_lost_is_not_called_a_failure(seaweedfs, lake):
    def is_commit(request):
        return request.command == "POST" and request.path.endswith("/tables/t")

    lake.write({"id": [1]})
    with seaweedfs.gateway(loses=is_commit, endpoint=seaweedfs.access.iceberg_uri) as gateway:
        unlucky = Lake("iceberg", Path(), **lake.store.options | {"uri": gateway.endpoint})
        with fails(Code.UNKNOWN_OUTCOME, "may have been written"):
            unlucky.write({"id": [2]})
    assert lake.rows() == [(1,), (2,)]


def test_tables_are_created_and_merged_side_by_side(lake):
    for table in load_side_by_side(lake):
        assert as_tuples(lake.store.get(table)) == [(1, table), (2, table)]


def test_old_snapshots_expire_and_small_files_are_joined(lake):
    """A compaction and 29 loads are 30 commits."""
    for number in range(29):
        lake.write({"id": [number]})
    assert len(lake.store.table("t").snapshots()) == 20
    assert (len(lake.rows()), len(lake.store.files("t"))) == (29, 10)
