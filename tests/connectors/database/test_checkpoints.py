import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pytest

from headrace.contract import LEDGER_SCHEMA, NewCheckpoint, Stored
from headrace.errors import Code, RunError
from tests.connectors.database.stores import FileStore, checkpoint, fails, ledger


def stored_ledger(sink, version) -> pa.Table:
    return pa.Table.from_batches(sink.ledger(version), LEDGER_SCHEMA).sort_by("fingerprint")


def test_rows_checkpoint_and_ledger_are_committed_together(store):
    document = '{"mark": "O\'Brien \\\\ %s é"}'
    assert store.sink().checkpoint() == Stored(exists=False, has_rows=False)
    store.write({"id": [1]})
    assert store.tables() == ["t"]
    store.write({"id": [2]}, checkpoint=checkpoint(None, "v1", document, entries=3))
    store.write({"id": [9]}, table="other", checkpoint=checkpoint(None, "w1", entries=5))
    assert store.sink(table="T").checkpoint() == Stored(True, True, "v1", document)
    assert stored_ledger(store.sink(), "v1") == ledger(3)
    with fails(Code.CONFLICT):
        store.write({"id": [3]}, checkpoint=checkpoint(None, "v2"))
    with fails(Code.CONFLICT):
        stored_ledger(store.sink(), "v0")
    with fails(Code.LOSSY_WRITE):
        store.write({"id": ["x"]}, checkpoint=checkpoint("v1", "v2"))
    assert (store.rows(), store.sink().checkpoint().version) == ([(1,), (2,)], "v1")


def test_the_new_ledger_may_be_read_from_the_stored_one(store):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=20_000))
    with store.sink() as sink:
        carried = NewCheckpoint(
            "v1", "v2", "{}", lambda: pa.RecordBatchReader.from_batches(LEDGER_SCHEMA, sink.ledger("v1"))
        )
        assert sink.commit([], carried) == 0
    assert stored_ledger(store.sink(), "v2") == ledger(20_000)


def test_what_keeps_and_what_removes_a_checkpoint(store):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=1))
    store.write({"id": [1], "new": [2]})
    assert store.sink().checkpoint().version == "v1"
    store.write({"name": ["a"]}, "replace", checkpoint=checkpoint("v1", "v2"))
    assert store.sink().checkpoint().version == "v2"
    store.write({"name": ["b"]}, "truncate_insert")
    assert store.sink().checkpoint() == Stored(True, True)
    with store.sink("replace") as sink:
        sink.commit([], checkpoint(None, "v3", entries=1))
    with store.sink("replace") as sink:
        sink.commit([], checkpoint("v3", "v4", document=None))
    assert (store.sink().checkpoint(), store.rows(), store.rows("_headrace_ledger")) == (
        Stored(True, True),
        [("b",)],
        [],
    )


def test_a_dropped_table_has_no_checkpoint_even_when_made_again(store):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=2))
    store.sql("DROP TABLE t")
    assert store.sink().checkpoint() == Stored(exists=False, has_rows=False)
    store.sql("CREATE TABLE t (id BIGINT)")
    assert store.sink().checkpoint() == Stored(exists=True, has_rows=False)
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v2", entries=1))
    assert stored_ledger(store.sink(), "v2") == ledger(1)


def test_a_checkpoint_can_be_set_before_the_first_load(store):
    with store.sink() as sink:
        sink.commit([], checkpoint(None, "v1"))
    assert store.sink().checkpoint() == Stored(False, False, "v1", "{}")
    store.write({"id": [1]}, checkpoint=checkpoint("v1", "v2"))
    assert store.sink().checkpoint() == Stored(True, True, "v2", "{}")


def test_of_simultaneous_first_loads_one_wins_each_table(store):
    staged = Barrier(4)

    def load(table):
        with store.sink(table=table) as sink:
            token = sink.stage(pa.table({"id": [1]}).to_reader())
            staged.wait(timeout=60)
            try:
                return sink.commit([token], checkpoint(None, "v1"))
            except RunError as error:
                return error.diagnostics[0].code

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(load, ["new.a", "new.a", "new.b", "new.b"]))
    assert set(outcomes[:2]) == set(outcomes[2:]) == {1, Code.CONFLICT}


def in_another_process(store, root, script: str) -> subprocess.CompletedProcess:
    start = f"""
import os, resource, signal, pyarrow as pa
from pathlib import Path
from headrace.connectors import connector_class
from headrace.contract import *
connector = connector_class({store.kind!r})({store.options!r}, Path({str(root)!r}))
sink = connector.sink(TableRef("t"), Write(Mode.REPLACE))
token = sink.stage(pa.table({{"name": [f"{{n * 2654435761:x}}" for n in range(200_000)]}}).to_reader())
"""
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True)


def test_a_run_killed_inside_its_commit_leaves_nothing(store, tmp_path):
    store.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    script = """
from headrace.connectors.database.modes import write_rows
with sink.writing() as target:
    write_rows(target, sink.staged[token], sink.write)
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert in_another_process(store, tmp_path, script).returncode == -9
    assert store.source().schema().names == ["id"]
    assert store.sink().checkpoint().version == "v1"
    assert (store.rows(), store.tables()) == ([(1,)], ["_headrace_checkpoints", "_headrace_ledger", "t"])


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_file_that_cannot_grow_fails_the_write_and_keeps_the_table(kind, tmp_path):
    store = FileStore(kind, tmp_path)
    store.write({"id": [1]})
    script = "resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000)); sink.commit([token], None)"
    assert f"RunError: error {Code.WRITE_FAILED}" in in_another_process(store, tmp_path, script).stderr
    assert store.rows() == [(1,)]
