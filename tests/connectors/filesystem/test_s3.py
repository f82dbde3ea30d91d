import gzip
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from headrace.connectors.filesystem import FilesystemConnector
from headrace.connectors.filesystem.sink import bucket
from headrace.contract import Mode, ScanRequest, TableRef, Write
from headrace.errors import Code, RunError
from headrace.filters import Compare
from headrace.secrets import redact
from tests.connectors.filesystem.support import fails, ledger_of, mark, scan, stream
from tests.support.files import S3Store

OLD, NEW = {"k": ["b", "b"], "id": [1, 2]}, {"k": ["a", "a"], "id": [3, 4]}


class Lake(S3Store):
    def connector(self, **options):
        return FilesystemConnector(
            {key: value for key, value in self.catalog.items() if key != "type"} | options, Path()
        )

    def read(self, table, *filters, **request):
        return scan(self.connector().source(TableRef(table)), *filters, **request)

    def ids(self, table="t"):
        return sorted(self.read(table).columns["id"])

    def sink(self, table="t", mode=Mode.APPEND, partition_by=(), **options):
        return self.connector(**options).sink(TableRef(table), Write(mode, partition_by=partition_by))

    def load(self, rows, checkpoint=None, **how):
        with self.sink(**how) as sink:
            sink.recover()
            return sink.commit([sink.stage(stream(rows))], checkpoint)


@pytest.fixture
def lake(s3_server):
    return Lake(s3_server)


def test_folders_globs_stems_and_partitions(lake):
    for name in ("t/zip=01234/a+b.csv", "t/zip=S%C3%A3o%20Paulo/b.csv", "t/_tmp/c.csv", "t2/d.csv"):
        lake.upload(name, b"id\n1\n")
    lake.upload("t/_SUCCESS", b"")
    lake.upload("t/zip=01234/", b"")
    lake.upload("one.jsonl.gz", gzip.compress(b'{"id": 7}'))
    assert lake.read("t").columns == lake.read("t/*/*.csv").columns == {"id": [1, 1], "zip": ["01234", "São Paulo"]}
    assert lake.ids("one") == [7]
    found = lake.read("t", Compare("zip", "=", pa.scalar("01234")), columns=["__file_path", "__file_modification_time"])
    key = "lake/t/zip=01234/a+b.csv"
    modified = lake.server.client.list_objects_v2(Bucket=lake.bucket, Prefix=key)["Contents"][0]["LastModified"]
    assert list(found.columns.values()) == [[f"s3://{lake.bucket}/{key}"], [modified]]
    assert (found.meter.files_read, found.meter.files_skipped) == (1, 1)
    with fails(Code.NO_TABLE, f"s3://{lake.bucket}/lake/t3"):
        lake.read("t3")


def test_a_table_at_the_top_of_a_bucket(lake):
    top = {"path": f"s3://{lake.bucket}/"}
    lake.load(OLD, **top)
    for table in ("t", None, "*/*.parquet"):
        assert scan(lake.connector(**top).source(TableRef(table))).columns == OLD
    with fails(Code.NO_TABLE, "s3://no-such-bucket"):
        lake.connector(path="s3://no-such-bucket").source(TableRef()).schema()
    with fails(Code.WRITE_FAILED, "s3://no-such-bucket/t"):
        lake.load(OLD, path="s3://no-such-bucket")


def test_two_columns_of_lineitem_fetch_under_a_quarter_of_its_bytes(lake, tpch):
    content, columns = tpch["lineitem"].read_bytes(), ["l_orderkey", "l_quantity"]
    lake.upload("lineitem.parquet", content)
    with lake.server.gateway() as gateway:
        found = scan(lake.connector(endpoint_url=gateway.endpoint).source(TableRef("lineitem")), columns=columns)
    assert found.table.to_pydict() == pq.read_table(tpch["lineitem"], columns=columns).to_pydict()
    assert found.meter.bytes_read <= sum(request.bytes_sent for request in gateway.requests) < len(content) / 4


@pytest.mark.parametrize(
    "options",
    [{"path": "s3://"}, {"path": "s3://b/../c"}, {"endpoint_url": "localhost:9000"}, {"access_key_id": None}],
)
def test_bad_settings(lake, options):
    with fails(Code.BAD_SETTING):
        lake.connector(**options)
    assert redact(lake.catalog["secret_access_key"]) == "***"


@pytest.mark.parametrize("table", ["t.parquet", "t.jsonl.gz"])
def test_one_file(lake, table):
    lake.load(OLD, table=table)
    lake.load(NEW, table=table)
    assert lake.ids(table) == [1, 2, 3, 4]
    lake.load(NEW, table=table, mode=Mode.REPLACE)
    assert (lake.ids(table), lake.names()) == ([3, 4], [table])


def test_of_runs_at_once_one_commits_its_window_and_plain_appends_all_arrive(lake):
    def run(number):
        try:
            return lake.load({"id": [number]}, mark(None, str(number)) if number < 3 else None)
        except RunError as error:
            return error.diagnostics[0].code

    with ThreadPoolExecutor(5) as pool:
        results = list(pool.map(run, range(5)))
    winner = results.index(1)
    assert results.count(Code.CONFLICT) == 2
    assert (lake.ids(), lake.sink().checkpoint().version) == ([winner, 3, 4], str(winner))
    assert len(lake.names()) == 5, "three parts, the state and the ledger"


def test_a_run_cut_off_at_each_write(s3_server):
    """To the bucket, a run whose requests stop arriving is a run that was killed."""
    left, seen = [0], []

    def cut(request):
        left[0] -= request.command in ("PUT", "POST", "DELETE")
        return 403 if left[0] < 0 else None

    outcomes = {"old": [1, 2], "new": [3, 4]}
    with s3_server.gateway(cut) as gateway:
        for step in itertools.count(1):
            lake, left[0] = Lake(s3_server), step
            lake.load(OLD, mark(None, "old"), partition_by=("k",))
            code = None
            try:
                lake.load(
                    NEW, mark("old", "new"), mode=Mode.REPLACE, partition_by=("k",), endpoint_url=gateway.endpoint
                )
            except RunError as error:
                code = error.diagnostics[0].code
            sink = lake.sink()
            before = sink.checkpoint().version
            assert lake.ids() == outcomes[before]
            sink.recover()
            after = sink.checkpoint().version
            assert code in (Code.UNKNOWN_OUTCOME, Code.WRITE_FAILED if after == "old" else None)
            assert sorted(lake.get("t")["id"].to_pylist()) == outcomes[after]
            assert pa.Table.from_batches(sink.ledger(after)) == ledger_of(after)
            assert sum("ledger-" in name for name in lake.names()) == 1
            seen.append((before, after))
            if left[0] >= 0:
                break
    assert list(dict.fromkeys(seen)) == [("old", "old"), ("old", "new"), ("new", "new")]


@pytest.mark.parametrize("padding", [b"", b" " * 2000])
def test_a_state_that_changes_size_while_it_is_fetched(lake, padding):
    lake.load(OLD, mark(None, "1"))
    name = "t/_headrace/state"
    state = lake.download(name)
    waiting = [b" " * 1000 + state]
    lake.upload(name, padding + state)

    def swap(request):
        if request.command == "GET" and request.path.endswith(name) and waiting:
            lake.upload(name, waiting.pop())

    with lake.server.gateway(swap) as gateway:
        assert lake.sink(endpoint_url=gateway.endpoint).checkpoint().version == "1"
    assert not waiting


@pytest.mark.parametrize("header", ["If-Match", "If-None-Match"])
def test_a_server_that_ignores_conditions_is_refused(lake, header):
    seen = set()

    def careless(request):
        """Accepts a write over an object that is there."""
        is_there = request.path in seen
        seen.add(request.path)
        return 200 if is_there and header in request.headers else None

    with lake.server.gateway(careless) as gateway, fails(Code.WRITE_FAILED, f"ignores {header}"):
        lake.load(OLD, endpoint_url=gateway.endpoint)
    assert lake.names() == []


def test_a_server_that_accepts_if_match_for_an_absent_key(lake):
    """As MinIO does."""

    def lenient(request):
        is_there = unquote(request.path).split("/", 2)[-1] in lake.server.keys(lake.bucket)
        return 200 if "If-Match" in request.headers and not is_there else None

    with lake.server.gateway(lenient) as gateway:
        for table, rows in itertools.product(("t", "t.csv"), (OLD, NEW)):
            lake.load(rows, table=table, endpoint_url=gateway.endpoint)
    assert lake.ids("t") == lake.ids("t.csv") == [1, 2, 3, 4]


@pytest.mark.parametrize("is_outrun", [False, True])
def test_a_file_that_is_too_large_for_one_request(lake, monkeypatch, is_outrun):
    """S3's limit of 5 GB is scaled down to 11 MB."""
    monkeypatch.setattr(bucket, "_LARGEST_REQUEST", 11 << 20)
    monkeypatch.setattr(bucket, "_PART_BYTES", 5 << 20)
    rows = {"id": range(1_500_000), "noise": pc.random(1_500_000)}

    def limited(request):
        size = int(request.headers.get("X-Amz-Decoded-Content-Length") or request.headers.get("Content-Length", 0))
        if "X-Amz-Copy-Source" in request.headers and "X-Amz-Copy-Source-Range" not in request.headers:
            owner, _, key = unquote(request.headers["X-Amz-Copy-Source"]).partition("/")
            size = lake.server.client.head_object(Bucket=owner, Key=key)["ContentLength"]
        elif is_outrun and "X-Amz-Copy-Source-Range" in request.headers:
            lake.upload("t.parquet", b"theirs")
        return 400 if size > 11 << 20 else None

    with lake.server.gateway(limited) as gateway:
        if is_outrun:
            with fails(Code.CONFLICT):
                lake.load(rows, table="t.parquet", endpoint_url=gateway.endpoint)
            assert lake.download("t.parquet") == b"theirs"
            assert not lake.server.client.list_multipart_uploads(Bucket=lake.bucket).get("Uploads")
            return
        for table, mode in (("t.parquet", Mode.REPLACE), ("t.parquet", Mode.APPEND), ("t", Mode.APPEND)):
            lake.load(rows, table=table, mode=mode, endpoint_url=gateway.endpoint)
    once = pa.table(rows)
    assert pq.read_table(pa.BufferReader(lake.download("t.parquet"))) == pa.concat_tables([once, once])
    assert lake.get("t") == once


def test_a_rebuild_undoes_a_commit_whose_staged_file_is_gone(lake):
    lake.load(OLD, mark(None, "old"), partition_by=("k",))

    def cut(request):
        return 403 if "X-Amz-Copy-Source" in request.headers and "/ledger-" in request.path else None

    with lake.server.gateway(cut) as gateway, fails(Code.UNKNOWN_OUTCOME):
        lake.load(NEW, mark("old", "new"), partition_by=("k",), endpoint_url=gateway.endpoint)
    for key in lake.server.keys(lake.bucket):
        if key.endswith(".staged"):
            lake.server.client.delete_object(Bucket=lake.bucket, Key=key)
    with fails(Code.BAD_CHECKPOINT, "--full-refresh"):
        lake.sink().recover()
    with lake.connector().sink(TableRef("t"), Write(Mode.REPLACE, afresh=True)) as sink:
        sink.recover()
        sink.commit([sink.stage(stream({"id": [5]}))], mark(sink.checkpoint().version, "rebuilt"))
    assert (lake.get("t").to_pydict(), lake.sink().checkpoint().version) == ({"id": [5]}, "rebuilt")


def test_an_object_that_is_replaced_during_the_run(lake):
    lake.upload("t.csv", b"id\n1\n")
    opened = lake.connector().source(TableRef("t"))
    opened.schema()
    with opened.open() as snapshot:
        [split] = snapshot.splits(opened.plan(ScanRequest(("id",))))
        lake.upload("t.csv", b"id\n22\n")
        with fails(Code.READ_FAILED, "changed or removed"):
            next(snapshot.read(split))


def test_a_refused_read_is_not_taken_for_a_bad_file(lake):
    lake.put("t", pa.table(OLD))
    with (
        lake.server.gateway(lambda request: 403 if "Range" in request.headers else None) as gateway,
        fails(Code.READ_FAILED, "0.parquet cannot be read.*permissions"),
    ):
        lake.connector(endpoint_url=gateway.endpoint).source(TableRef("t")).schema()
