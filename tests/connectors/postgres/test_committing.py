"""A commit whose answer is lost, and one that waits for another run."""

import threading
from pathlib import Path

import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.connectors.database.stores import Store, checkpoint, fails
from tests.support.proxy import CuttingProxy, SilencingProxy

COMMIT = b"COMMIT\0"


@pytest.fixture(autouse=True)
def table(store):
    store.sql("CREATE TABLE t (id bigint)")


def through(proxy, store, **options):
    return Store("postgres", store.options | {"port": proxy.port, "sslmode": "disable"} | options, Path())


def test_a_commit_whose_answer_is_cut_counts_as_written(store):
    with CuttingProxy(store.options["port"], COMMIT, delivers=True) as proxy:
        assert through(proxy, store).write({"id": [1, 2]}) == 2
    assert store.rows() == [(1,), (2,)]


def test_a_commit_whose_answer_never_comes_counts_as_written(store):
    with SilencingProxy(store.options["port"]) as proxy:
        proxy.silence_at(COMMIT)
        assert through(proxy, store, network_timeout=1).write({"id": [1]}) == 1
    assert store.rows() == [(1,)]


def test_a_commit_that_never_arrives_fails_and_leaves_no_lock(store):
    with CuttingProxy(store.options["port"], COMMIT, delivers=False) as proxy:
        with fails(Code.WRITE_FAILED):
            through(proxy, store).write({"id": [1]})
        store.write({"id": [2]})
    assert store.rows() == [(2,)]


def test_a_commit_that_cannot_be_asked_about_says_so(store, monkeypatch):
    monkeypatch.setattr("headrace.connectors.postgres.commit._PATIENCE", 0.3)
    proxy = CuttingProxy(store.options["port"], COMMIT, delivers=True, for_good=True)
    with proxy, fails(Code.UNKNOWN_OUTCOME, "may have been written", "txid_status"):
        through(proxy, store).write({"id": [1]})


def test_a_wait_for_a_dead_run_names_it_and_ends(store):
    impatient = Store("postgres", store.options | {"lock_timeout": 1.5}, Path())
    with store.sink() as dead, dead.writing():
        with fails(Code.WRITE_FAILED, "waited 1.5 seconds", "application headrace", "'lock_timeout'"):
            impatient.write({"id": [1]})
        with store.sink() as waiting, fails(Code.WRITE_FAILED, "cancel"):
            token = waiting.stage(pa.table({"id": [1]}).to_reader())
            threading.Timer(0.2, waiting.cancel).start()
            waiting.commit([token], None)
    assert store.rows() == []


def test_nothing_stays_in_the_session(store):
    with store.database.statements() as log:
        store.write({"id": [1]}, checkpoint=checkpoint(None, "v1", entries=1))
    statements = [statement for message in log for statement in message.split("; ")]
    temporary = [statement for statement in statements if statement.startswith('CREATE TABLE "pg_temp"')]
    assert [statement.endswith("ON COMMIT DROP") for statement in temporary] == [True, True]


def test_the_time_limits_of_a_role_do_not_end_a_write(store):
    limits = store.sql("SELECT name FROM pg_settings WHERE name ~ '^(statement|transaction|idle_in_tr.*)_timeout'")
    store.sql("ALTER TABLE t ADD CHECK (pg_sleep(0.7) IS NOT NULL)")
    role = store.as_role(
        "GRANT INSERT ON t TO {role}", *(f"ALTER ROLE {{role}} SET {name} = 500" for (name,) in limits)
    )
    assert role.write({"id": [1]}) == 1
