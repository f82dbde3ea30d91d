import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.contract import Mode, NewCheckpoint, Stored
from headrace.errors import Code, RunError
from tests.connectors.filesystem.support import everything, fails, ledger_of, load, mark, put, read, sink, stream

OLD = {"k": ["a", "b"], "id": [1, 2]}


def ids(root, table="t"):
    return sorted(read(root, table).columns["id"])


def version(root):
    return sink(root, "t").checkpoint().version


def test_checkpoint_and_ledger_are_kept_with_the_rows(tmp_path):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    load(tmp_path, "t", OLD, checkpoint=mark("1", "2"))
    target = sink(tmp_path, "t")
    assert target.checkpoint() == Stored(True, True, "2", "document 2")
    assert pa.Table.from_batches(target.ledger("2")) == ledger_of("2")
    with fails(Code.CONFLICT):
        list(target.ledger("1"))
    assert len(list(tmp_path.glob("t/_headrace/*"))) == 2


def test_what_a_commit_without_a_checkpoint_does_to_it(tmp_path):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    load(tmp_path, "t", OLD)
    assert version(tmp_path) == "1"
    load(tmp_path, "t", OLD, Mode.REPLACE)
    assert version(tmp_path) is None
    assert [path.name for path in tmp_path.glob("t/_headrace/*")] == ["state"]


@pytest.mark.parametrize("mode", [Mode.APPEND, Mode.REPLACE])
def test_without_tokens_only_the_checkpoint_changes(tmp_path, mode):
    def commit(checkpoint):
        with sink(tmp_path, "t", mode) as target:
            assert target.commit([], checkpoint) == 0
            return target.checkpoint()

    assert commit(mark(None, "1")) == Stored(False, False, "1", "document 1")
    load(tmp_path, "t", OLD, checkpoint=mark("1", "2"))
    assert commit(mark("2", "3")) == Stored(True, True, "3", "document 3")
    assert commit(NewCheckpoint("3", "4", None, ledger_of("4").to_reader)) == Stored(True, True)
    assert ids(tmp_path) == [1, 2]


def test_a_checkpoint_for_a_table_that_another_program_filled(tmp_path):
    pq.write_table(pa.table(OLD), put(tmp_path, "t/old.parquet", ""))
    with sink(tmp_path, "t") as target:
        assert target.checkpoint() == Stored(True, True)
        target.commit([], mark(None, "1"))
    load(tmp_path, "t", {"id": [3]}, checkpoint=mark("1", "2"))
    assert (ids(tmp_path), version(tmp_path)) == ([1, 2, 3], "2")


def test_a_table_whose_files_are_gone_starts_over(tmp_path):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    next(tmp_path.glob("t/*.parquet")).unlink()
    assert sink(tmp_path, "t").checkpoint() == Stored(False, False)
    assert read(tmp_path, "t").columns == {"k": [], "id": []}
    pq.write_table(pa.table({"id": [7]}), tmp_path / "t/other.parquet")
    assert sink(tmp_path, "t").checkpoint() == Stored(True, True)
    load(tmp_path, "t", {"id": [8]}, checkpoint=mark(None, "1"))
    assert read(tmp_path, "t").columns == {"id": [7, 8]}


def test_a_stale_version_changes_nothing(tmp_path):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    before = everything(tmp_path)
    for expected in (None, "0"):
        with fails(Code.CONFLICT):
            load(tmp_path, "t", OLD, checkpoint=mark(expected, "2"))
    assert everything(tmp_path) == before


def test_of_runs_at_once_one_commits(tmp_path):
    def run(number):
        try:
            return load(tmp_path, "t", {"id": [number]}, checkpoint=mark(None, str(number)))
        except RunError as error:
            return error.diagnostics[0].code

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(run, range(6)))
    assert results.count(Code.CONFLICT) == 5
    assert (ids(tmp_path), version(tmp_path)) == ([results.index(1)], str(results.index(1)))


@pytest.mark.parametrize("table", ["t", "t.parquet", "t.csv"])
def test_appends_at_once_all_arrive(tmp_path, table):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda number: load(tmp_path, table, {"id": [number]}), range(12)))
    assert ids(tmp_path, table) == list(range(12))


def test_two_runs_that_create_a_column_with_different_types(tmp_path):
    with sink(tmp_path, "t") as slow:
        token = slow.stage(stream({"id": [0.5]}))
        load(tmp_path, "t", {"id": [1]})
        with fails(Code.CONFLICT):
            slow.commit([token], None)


@pytest.mark.parametrize("table", ["t", "t.csv"])
def test_recovery_leaves_a_live_runs_files(tmp_path, table):
    with sink(tmp_path, table) as live:
        token = live.stage(stream(OLD))
        sink(tmp_path, table).recover()
        live.commit([token], None)
    assert ids(tmp_path, table) == [1, 2]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("state", lambda state: json.dumps(state)[:50], "damaged"),
        ("state", lambda state: json.dumps(state | {"columns": "AAAA"}), "damaged"),
        ("state", lambda state: json.dumps({"layout": 2}), "newer Headrace"),
        (
            "intent",
            lambda state: json.dumps({"layout": 1, "commit": state["commit"], "add": [], "remove": ["../keep.csv"]}),
            "damaged",
        ),
    ],
)
def test_bad_bookkeeping(tmp_path, name, change, message):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    put(tmp_path, "keep.csv", "a\n")
    put(tmp_path, f"t/_headrace/{name}", change(json.loads((tmp_path / "t/_headrace/state").read_text())))
    before = everything(tmp_path)
    for attempt in (lambda: version(tmp_path), lambda: load(tmp_path, "t", OLD), lambda: ids(tmp_path)):
        with fails(Code.BAD_CHECKPOINT, message):
            attempt()
    assert everything(tmp_path) == before


def test_a_damaged_ledger(tmp_path):
    load(tmp_path, "t", OLD, checkpoint=mark(None, "1"))
    next(tmp_path.glob("t/_headrace/ledger-*")).write_text("cut")
    with fails(Code.BAD_CHECKPOINT):
        list(sink(tmp_path, "t").ledger("1"))


def stopped(root, table, action, how):
    """The folders in which a real process was stopped, one for each step, with how it ended."""
    command = [sys.executable, "-m", "tests.connectors.filesystem.crashing", str(root), table, action, how]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return [(root / step, ending) for step, ending in map(str.split, done.stdout.splitlines())]


def check_recovery(root, outcomes):
    """Readers and the checkpoint tell of one outcome before recovery, and the files agree after it."""
    before = everything(root)
    stored = sink(root, "t").checkpoint()
    expected = outcomes[stored.version]
    if expected:
        assert ids(root) == ids(root, ".") == ids(root, "*/*/*.parquet") == expected
        assert ids(root, "t/k=a") == [number for number in expected if number % 2]
        assert pa.Table.from_batches(sink(root, "t").ledger(stored.version)) == ledger_of(stored.version)
    else:
        with fails(Code.NO_TABLE):
            ids(root)
    assert everything(root) == before

    sink(root, "t").recover()
    assert sink(root, "t").checkpoint() == stored
    assert sorted(n for path in root.rglob("*.parquet") for n in pq.read_table(path)["id"].to_pylist()) == expected
    assert len(list(root.glob("t/_headrace/*"))) == (2 if expected else 0)
    assert all(any(path.iterdir()) for path in root.glob("t/*"))
    return stored.version


@pytest.mark.parametrize(
    ("action", "outcomes"),
    [
        ("append", {None: [], "new": [3, 4]}),
        ("append", {"old": [1, 2], "new": [1, 2, 3, 4]}),
        ("replace", {"old": [1, 2], "new": [3, 4]}),
    ],
)
def test_a_run_killed_at_each_step(tmp_path, action, outcomes):
    (tmp_path / "start").mkdir()
    if "old" in outcomes:
        load(tmp_path / "start", "t", OLD, partition_by=("k",), checkpoint=mark(None, "old"))
    versions = [check_recovery(root, outcomes) for root, _ in stopped(tmp_path, "t", action, "kill")]
    assert versions == sorted(versions, key=list(outcomes).index)
    assert min(map(versions.count, outcomes)) > 2


def test_a_recovery_killed_at_each_step(tmp_path):
    load(tmp_path / "start", "t", OLD, partition_by=("k",), checkpoint=mark(None, "old"))
    runs = [(root, version(root)) for root, _ in stopped(tmp_path, "t", "replace", "kill")]
    turn = [found for _, found in runs].index("new")
    for root, found in runs[turn - 1 : turn + 1]:
        again = shutil.copytree(root, tmp_path / found / "start").parent
        for killed, _ in stopped(again, "t", "recover", "kill"):
            assert check_recovery(killed, {"old": [1, 2], "new": [3, 4]}) == found


def test_one_file_killed_at_each_step(tmp_path):
    load(tmp_path / "start", "t.csv", OLD)
    seen = set()
    for root, _ in stopped(tmp_path, "t.csv", "append", "kill"):
        seen.add(tuple(ids(root, ".")))
        sink(root, "t.csv").recover()
        assert list(everything(root)) == ["t.csv"]
    assert seen == {(1, 2), (1, 2, 3, 4)}


@pytest.mark.parametrize("how", ["full", "limit"])
def test_a_disk_that_fills_at_each_step(tmp_path, how):
    load(tmp_path / "start", "t", OLD, partition_by=("k",), checkpoint=mark(None, "old"))
    runs = stopped(tmp_path, "t", "replace", how)
    assert runs[0][1] == "failed"
    for root, ending in runs:
        if ending == "failed":
            assert everything(root) == everything(tmp_path / "start")
        else:
            assert check_recovery(root, {"new": [3, 4]})
