"""Incremental loads of child endpoints: each parent has a mark of its own."""

import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest

from headrace.errors import HeadraceError
from headrace.state.checkpoint import Filters, ProcessedInterval, Region, StreamState, decode, encode
from headrace.state.marks import Mark
from headrace.state.parts import for_parts
from headrace.state.transitions import Overlap, advanced, with_interval
from tests.support.api import Reply

BOTH = pytest.mark.parametrize("is_declared", [False, True])


@pytest.fixture
def load(project, tracker):
    """Declares an incremental source on the issues with an appending sink, and loads the project."""

    def loaded(is_declared=False, endpoint=None, **source):
        project.catalog(api=tracker.catalog(is_declared, **(endpoint or {})))
        project.source("issues", "api", **({"watermark_columns": ["updated"]} | source))
        project.sink("stored", "issues", write_strategy="append")
        return project.load()

    return loaded


def ids(rows):
    return sorted(row["id"] for row in rows)


def stored(project, table="stored"):
    return ids(project.output(table).to_pylist())


def test_200_parents_load_from_a_server_that_throttles_and_fails(load, project, tracker):
    for number in range(200):
        tracker.add_repo(f"org/r{number}", *range(100, 104 if number % 10 == 0 else 101))
    mishaps = [Reply(429, {"Retry-After": "0"}), Reply(503), Reply(body=[b'{"rows": ['])]
    refused = set()

    def mishap(request):
        if "7/" in request.path and request.path not in refused:
            refused.add(request.path)
            return mishaps[len(refused) % 3]

    tracker.mishap = mishap
    [scan] = load().run().scans
    assert (stored(project), scan.requests) == (ids(tracker.rows()), len(tracker.server.requests))
    tracker.asked()
    tracker.add_repo("org/late", 1, 2, 3, 4)
    tracker.add_issues("org/r5", 100, 101)
    load().run()
    assert stored(project) == ids(tracker.rows())
    since = {request.path.split("/")[-2]: request.params.get("since") for request in tracker.server.requests}
    assert (since["late"], since["r5"], since["r10"]) == (None, "100", "103")
    tracker.asked()
    load(filter="repo = 'org/r10'").run()
    assert tracker.asked() == {"org/r10"}


@BOTH
def test_parents_come_go_and_lag_for_sinks_at_different_marks(load, project, tracker, is_declared):
    project.catalog(db={"type": "sqlite", "path": "db.sqlite"})
    project.sink("merged", "issues", "db", write_strategy={"mode": "merge", "key_columns": ["id"]})
    project.sink("versions", "issues", "db", write_strategy={"mode": "scd2", "key_columns": ["id"]})
    tracker.add_repo("a", 1, 2)
    tracker.add_repo("b", 50, 50)
    tracker.add_repo("empty")
    loaded = load(is_declared)
    loaded.run()
    away = tracker.repos.pop(1)
    tracker.add_issues("b", 50, 51)
    tracker.add_issues("a", 2, 3)
    tracker.add_issues("empty", 1)
    tracker.add_repo("unmarked", None)
    loaded.run("stored")
    tracker.repos.append(away)
    loaded.run()
    assert stored(project) == ids(tracker.rows())
    with closing(sqlite3.connect(project.root / "db.sqlite")) as database:
        for table in ("merged", "versions"):
            assert [key for (key,) in database.execute(f"SELECT id FROM {table} ORDER BY id")] == stored(project)


def test_a_random_history_loads_each_row_once(load, project, tracker):
    """The filter on the children changes too, so only `replay --missing` can bring the last rows."""
    chance = random.Random(0)
    tracker.add_repo("r0", 1, 1, 1)
    for condition in ["state = 'open'", "repo IN ('r0', 'r2')", "repo <> 'r0' AND state = 'closed'", "true"]:
        tracker.add_repo(f"r{len(tracker.repos)}", *sorted(chance.choices(range(5), k=3)))
        for repo in tracker.repos:
            last = tracker.issues[repo["full_name"]][-1]["updated"]
            tracker.add_issues(repo["full_name"], *sorted(last + chance.randrange(3) for _ in range(3)))
            repo["stars"] += 1
        loaded = load(filter=condition)
        loaded.run()
    loaded.replay(missing=True)
    assert stored(project) == ids(tracker.rows())


def test_a_parent_that_missed_a_replay_gets_the_next(load, project, tracker):
    tracker.add_repo("a", 1, 2, 3)
    tracker.add_repo("b", 1, 2, 3)
    load(True, filter="state = 'open'").run()
    away = tracker.repos.pop()
    load(True).replay(missing=True)
    tracker.repos.append(away)
    load(True).replay(missing=True)
    assert stored(project) == ids(tracker.rows())


def test_a_killed_run_leaves_the_new_parent_new(load, project, tracker, killer):
    tracker.add_repo("a", 10)
    load().run()
    tracker.add_repo("late", 1, 2)
    step = 1
    while killer.run(project.root, at_step=step) == ["killed"]:
        step *= 4
    assert step > 1
    assert stored(project) == ids(tracker.rows())


def test_a_limit_takes_the_oldest_new_rows_of_any_parent(load, project, tracker):
    tracker.add_repo("a", 5, 6, 7)
    load(True, limit=2).run()
    tracker.add_repo("b", 1, 9)
    load(True, limit=2).run()
    assert stored(project) == [1, 2, 3, 4]


def test_the_state_is_shown_set_and_reset(load, project, tracker):
    tracker.add_repo("a", 1, 5)
    tracker.add_repo("b", 2)
    loaded = load(True)
    [state] = loaded.set_state("stored", 3).states
    assert (state.watermark, state.parts) == ({"updated": 3}, 2)
    tracker.add_repo("late", 1)
    loaded.run()
    assert stored(project) == [2, 4]
    [state] = loaded.state().states
    assert (state.watermark, state.next_read_from, state.parts) == ({"updated": 5}, {"updated": 1}, 3)
    assert loaded.reset_state("stored").states[0].watermark == {}


def test_a_key_follows_a_parent_that_is_renamed(load, project, tracker):
    keyed = {"for_each": {"endpoint": "repos", "key": "id"}}
    tracker.add_repo("old", 1, 2)
    load(True, keyed).run()
    tracker.add_repo("new")
    tracker.repos, tracker.issues["new"] = [{"id": 0, "full_name": "new"}], tracker.issues["old"]
    load(True, keyed).run()
    assert stored(project) == [1, 2]
    with pytest.raises(HeadraceError, match=r"for each repos\.id; now it reads .* for each repos\.full_name"):
        load(True).run()
    tracker.repos.append({"id": 0, "full_name": "old"})
    with pytest.raises(HeadraceError, match="Two different rows of 'repos' have id = 0"):
        load(True, keyed).run()


def test_the_marks_of_many_parents_take_little_room():
    chance = random.Random(0)
    state = StreamState(
        id="", sink="s", source="s", table="t", columns={"at": "number"}, parts_by="id", filters=(Filters(),)
    )
    marks = {}
    for _ in range(10_000):
        marks |= for_parts({"at": Mark("number", str(chance.randrange(10**9)))}, [chance.randbytes(8).hex()])
    state = advanced(state, marks, Overlap(), {}, datetime.now(UTC))
    state, _ = with_interval(state, ProcessedInterval(filters=0, region=Region(ceiling=marks)))
    document = encode((state,))
    assert len(document) < 400_000
    assert decode(document, "s").tracks == (state,)
