"""No slot or publication is left on the server without a word."""

import pytest

import headrace
from headrace.connectors.postgres.log.reader import PostgresLog
from headrace.connectors.postgres.log.slots import Slot
from headrace.run import unchanged_mirrors
from tests.logs.postgres.logged import warnings

pytestmark = pytest.mark.postgres


def stop(*_):
    raise KeyboardInterrupt


def remove_as_told(mirror) -> None:
    [found] = [found for found in mirror.run().diagnostics if found.code == "HR-314"]
    mirror.execute(*found.hint.partition("it: ")[2].split("; "))


@pytest.mark.parametrize("step", [(Slot, "create"), (unchanged_mirrors, "unchanged_jobs")])
def test_a_first_run_that_is_interrupted_leaves_nothing(mirror, monkeypatch, step):
    mirror.create()
    monkeypatch.setattr(*step, stop)
    with pytest.raises(KeyboardInterrupt):
        mirror.run()
    assert mirror.slots() == mirror.publications() == []


def test_a_first_run_that_loads_nothing_leaves_nothing(mirror):
    mirror.create()
    mirror.sink("SELECT id, CAST(s AS int) AS s FROM t")
    with pytest.raises(headrace.RunFailed):
        mirror.run()
    assert mirror.slots() == mirror.publications() == []


def test_the_slot_of_a_killed_first_run_is_taken_up_and_announced(mirror, monkeypatch):
    mirror.create()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(unchanged_mirrors, "unchanged_jobs", stop)
        patch.setattr(PostgresLog, "release", lambda *_: None)
        mirror.run()
    [name] = mirror.slots()
    [found] = mirror.run().diagnostics
    assert name in found.message and "disk" in found.message
    assert mirror.slots() == mirror.publications() == [name] and mirror.by_log() == 0


def test_going_back_to_compare_names_what_is_left(loaded):
    loaded.source(changes="compare")
    remove_as_told(loaded)
    assert loaded.slots() == loaded.publications() == warnings(loaded.run()) == []


def test_the_slot_is_dropped_after_its_source_has_gone_back_to_compare(loaded):
    loaded.source(changes="compare")
    loaded.project.load().reset_state(drop_slot=True)
    assert loaded.slots() == loaded.publications() == []


@pytest.mark.parametrize("names_slot", [False, True])
def test_naming_another_in_the_catalog_tells_what_is_left(loaded, names_slot):
    [slot] = [loaded.database.name] if names_slot else loaded.slots()
    loaded.execute("CREATE PUBLICATION ours FOR TABLE t")
    if names_slot:
        loaded.execute(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    loaded.options(publication="ours", **{"slot": slot} if names_slot else {})
    remove_as_told(loaded)
    assert (loaded.slots(), loaded.publications(), loaded.by_log()) == ([slot], ["ours"], 0)
