"""Splits and sinks, as the executors of a cluster use them."""

import pickle
import subprocess
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from headrace.connectors.filesystem import FilesystemConnector
from headrace.contract import ScanRequest, TableRef, Write
from tests.connectors.filesystem.support import mark, scan, source
from tests.support.files import S3Store

EXECUTOR = """
import pickle, sys, pyarrow as pa
tokens = []
for copy, number in pickle.load(sys.stdin.buffer):
    with pickle.loads(copy) as sink:
        tokens.append(sink.stage(pa.table({"id": [number]}).to_reader()))
pickle.dump(tokens, sys.stdout.buffer)
"""


def test_a_large_file_gives_several_splits(tmp_path):
    pq.write_table(pa.table({"id": pa.arange(0, 1_500_000)}), tmp_path / "t.parquet", row_group_size=100_000)
    opened = source(tmp_path, "t")
    opened.schema()
    with opened.open() as snapshot:
        splits = snapshot.splits(opened.plan(ScanRequest(("id",))))
        total = sum(pc.sum(batch["id"]).as_py() for split in splits for batch in snapshot.read(split))
    assert (len(splits), total, snapshot.meter.files_read) == (3, sum(range(1_500_000)), 1)


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_copies_stage_in_another_process_and_the_original_commits(tmp_path, request, place):
    store = S3Store(request.getfixturevalue("s3_server")) if place == "s3" else None
    options = {key: value for key, value in store.catalog.items() if key != "type"} if store else {"path": "."}
    connector = FilesystemConnector(options, tmp_path)
    with connector.sink(TableRef("t"), Write(incremental=True)) as original:
        original.recover()
        work = pickle.dumps([(pickle.dumps(original), number) for number in (1, 2, 2)])
        done = subprocess.run([sys.executable, "-c", EXECUTOR], input=work, capture_output=True, check=True)
        connector.sink(TableRef("t"), Write()).recover()
        assert not original.checkpoint().exists
        assert original.commit(pickle.loads(done.stdout)[:2], mark(None, "1")) == 2
    assert scan(connector.source(TableRef("t"))).columns == {"id": [1, 2]}
    names = store.names() if store else [path.name for path in tmp_path.rglob("*") if path.is_file()]
    assert len(names) == 4, "two parts, the state and the ledger"
