"""Rows and checkpoint change together, whatever else happens to the run or to the table."""

import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pyarrow as pa
import pytest

from headrace.contract import LEDGER_SCHEMA, NewCheckpoint, Stored
from headrace.errors import Code, RunError
from tests.connectors.database.stores import checkpoint, fails, ledger
from tests.connectors.lakehouse.support import stream

ONE_CHECKPOINT = ["checkpoint", "ledger"]


def version(lake):
    return lake.sink().checkpoint().version


def age(lake):
    for file in lake.root.glob("**/_headrace/**/*"):
        os.utime(file, (0, 0))


def test_looking_creates_nothing(lake, tmp_path):
    with lake.sink() as sink:
        sink.recover()
        assert sink.checkpoint() == Stored(exists=False, has_rows=False)
    with fails(Code.NO_TABLE):
        lake.read()
    assert not list(tmp_path.iterdir())


def test_what_keeps_and_what_removes_a_checkpoint(lake):
    lake.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    lake.write({"id": [1], "new": [2]})
    assert version(lake) == "v1"
    lake.write({"name": ["a"]}, "replace", checkpoint=checkpoint("v1", "v2"))
    assert (version(lake), lake.bookkeeping()) == ("v2", ONE_CHECKPOINT)
    lake.write({"name": ["b"]}, "truncate_insert")
    assert (lake.sink().checkpoint(), lake.bookkeeping()) == (Stored(True, True), [])
    assert lake.sink("replace").commit([], checkpoint(None, "v3")) == 0
    assert (version(lake), lake.rows()) == ("v3", [("b",)])


def test_the_new_ledger_may_be_read_from_the_stored_one(lake):
    lake.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=5))
    with lake.sink() as sink:
        carried = pa.RecordBatchReader.from_batches(LEDGER_SCHEMA, sink.ledger("v1"))
        sink.commit([], NewCheckpoint("v1", "v2", "{}", lambda: carried))
        assert pa.Table.from_batches(sink.ledger("v2")) == ledger(5)


def test_a_checkpoint_can_be_set_before_the_first_load(lake):
    lake.sink().commit([], checkpoint(None, "v1"))
    assert lake.sink().checkpoint() == Stored(False, False, "v1", "{}")
    with fails(Code.NO_TABLE):
        lake.read()
    lake.write({"id": [1], "p": ["a"]}, "merge", keys=("id",), partition_by=("p",), checkpoint=checkpoint("v1", "v2"))
    assert (lake.sink().checkpoint(), lake.rows()) == (Stored(True, True, "v2", "{}"), [(1, "a")])
    assert lake.data_files() == lake.store.files("t")


def test_a_dropped_table_has_no_checkpoint_even_when_made_again(lake):
    lake.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    with lake.sink() as slow:
        token = slow.stage(stream({"id": [2]}))
        lake.store.drop("t")
        assert lake.sink().checkpoint() == Stored(exists=False, has_rows=False)
        lake.store.append("t", pa.table({"id": [7]}))
        with fails(Code.CONFLICT):
            slow.commit([token], checkpoint("v1", "v2"))
    assert (lake.sink().checkpoint(), lake.rows()) == (Stored(True, True), [(7,)])


def test_the_checkpoint_outlives_compaction_vacuum_and_log_clean_up(lake):
    lake.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    lake.write({"id": [2]}, checkpoint=checkpoint("v1", "v2", entries=3))
    lake.store.maintain("t")
    assert len(lake.data_files()) == 1
    assert not list(lake.root.glob("_delta_log/*0001.json"))
    assert pa.Table.from_batches(lake.sink().ledger("v2")) == ledger(3)
    lake.write({"id": [3]}, checkpoint=checkpoint("v2", "v3"))
    assert lake.rows() == [(1,), (2,), (3,)]


def test_a_vacuum_that_takes_staged_files_fails_the_commit(lake):
    lake.write({"id": [1]})
    with lake.sink() as sink:
        token = sink.stage(stream({"id": [2]}))
        lake.store.maintain("t")
        with fails(Code.CONFLICT, "vacuumed"):
            sink.commit([token], None)
    assert lake.rows() == [(1,)]


def at_once(lake, count, load):
    """`load` gives the sink, the rows and the checkpoint of each run. All stage, and then all commit."""
    staged = Barrier(count)

    def run(number):
        sink, rows, mark = load(number)
        with sink:
            token = sink.stage(stream(rows))
            staged.wait(timeout=60)
            try:
                return sink.commit([token], mark)
            except RunError as error:
                return error.diagnostics[0].code

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def test_of_runs_at_once_one_commits(lake):
    for mode, column in (("append", "id"), ("append", "id"), ("replace", "other")):
        before, rows = version(lake), lake.rows() if version(lake) and mode == "append" else []

        def load(number, mode=mode, column=column, before=before):
            return lake.sink(mode), {column: [number]}, checkpoint(before, f"{before}/{number}")

        results = at_once(lake, 4, load)
        assert results.count(Code.CONFLICT) == 3, results
        winner = results.index(1)
        assert (lake.rows(), version(lake)) == (sorted([*rows, (winner,)]), f"{before}/{winner}")
        assert lake.bookkeeping() == ONE_CHECKPOINT


@pytest.mark.parametrize("case", ["creation", "append", "new column", "new columns alone", "checkpoint alone"])
def test_a_commit_that_is_overtaken_at_the_last_moment(lake, case):
    """The ledger is asked for after the stored version was compared, so the other run commits in between."""
    before = None if case == "creation" else "v1"
    if before:
        lake.write({"id": [1]}, checkpoint=checkpoint(None, before))

    def overtake():
        lake.write({"id": [2]}, checkpoint=checkpoint(before, "winner"))
        return ledger(1).to_reader()

    rows = {"new column": {"id": [9], "new": [9]}, "new columns alone": {"new": [9]}}.get(case, {"id": [9]})
    with lake.sink("replace" if case == "new columns alone" else "append") as sink, fails(Code.CONFLICT):
        tokens = [] if case == "checkpoint alone" else [sink.stage(stream(rows))]
        sink.commit(tokens, NewCheckpoint(before, "loser", "{}", overtake))
    assert (lake.rows(), version(lake)) == ([(1,)] * bool(before) + [(2,)], "winner")
    assert lake.bookkeeping() == ONE_CHECKPOINT


def test_merges_at_once_without_a_checkpoint_all_arrive(lake):
    results = at_once(lake, 3, lambda n: (lake.sink("merge", keys=("k",)), {"k": [-1, n], "v": [n, n]}, None))
    assert results == [2] * 3
    assert [key for key, _ in lake.rows()] == [-1, 0, 1, 2]


def test_two_runs_that_create_a_column_with_different_types(lake):
    with lake.sink() as slow:
        token = slow.stage(stream({"id": [0.5]}))
        lake.write({"id": [1]})
        with fails(Code.CONFLICT):
            slow.commit([token], None)
    assert lake.data_files() == lake.store.files("t")


def test_copies_stage_and_the_original_commits(lake):
    script = """
import pickle, sys, pyarrow as pa
sink = sys.stdin.buffer.read()
def stage(number):
    with pickle.loads(sink) as copy:
        return copy.stage(pa.table({"id": [number], "p": ["a"]}).to_reader())
pickle.dump([stage(1), stage(2), stage(2)], sys.stdout.buffer)
"""
    with lake.sink(partition_by=("p",)) as sink:
        sink.recover()
        done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(sink), capture_output=True, check=True)
        first, _, retried = pickle.loads(done.stdout)
        assert sink.commit([first, retried], checkpoint(None, "v1")) == 2
    assert lake.rows() == [(1, "a"), (2, "a")]
    assert (lake.data_files(), lake.bookkeeping()) == (lake.store.files("t"), ONE_CHECKPOINT)


def test_recovery_leaves_recent_files_and_removes_abandoned_ones(lake):
    lake.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    lake.sink().stage(stream({"id": [9]}))
    [stored] = lake.root.glob("**/_headrace/*ledger")
    stored.with_name(re.sub(r"\d(?=.ledger)", "", stored.name)).touch()
    age(lake)
    with lake.sink() as live:
        token = live.stage(stream({"id": [2]}))
        lake.sink().recover()
        live.commit([token], None)
    assert (lake.rows(), version(lake)) == ([(1,), (2,)], "v1")
    assert (lake.data_files(), lake.bookkeeping()) == (lake.store.files("t"), ONE_CHECKPOINT)


@pytest.mark.parametrize(
    ("kind", "content", "words"),
    [
        ("checkpoint", '{"layout": 1, "vers', "damaged"),
        ("checkpoint", '{"layout": 2}', "newer Headrace"),
        ("checkpoint", None, "missing"),
        ("ledger", "cut", "damaged"),
        ("ledger", None, "missing"),
    ],
)
def test_bad_bookkeeping(delta, kind, content, words):
    delta.write({"id": [1]}, checkpoint=checkpoint(None, "v1"))
    [file] = delta.root.glob(f"_headrace/*.{kind}")
    file.unlink() if content is None else file.write_text(content)
    with fails(Code.BAD_CHECKPOINT, words):
        list(delta.sink().ledger("v1"))


def test_a_merge_killed_at_each_step(lake, tmp_path):
    lake.write({"k": [0], "v": [0]}, checkpoint=checkpoint(None, "0"))
    command = [sys.executable, "-m", "tests.connectors.lakehouse.crashing", lake.kind, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    committed, steps = [], 0
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], text=True, **pipes) as program:
        for steps in map(int, program.stdout):
            committed += [steps] * (version(lake) == str(steps))
            expected = [(0, int(version(lake))), *((step, step) for step in committed)]
            assert sorted(row[:2] for row in lake.rows()) == expected
            assert not list(lake.sink().ledger(version(lake))) or not committed
            print(file=program.stdin, flush=True)
    assert program.returncode == 0
    assert 2 < len(committed) < steps - 5
    rows = lake.rows()
    age(lake)
    lake.sink().recover()
    assert (lake.rows(), lake.bookkeeping()) == (rows, ONE_CHECKPOINT)
