"""A transaction arrives once it is visible, whenever it began."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.connectors.postgres.log import positions, slots
from headrace.connectors.postgres.log.reader import PostgresLog
from tests.logs.postgres.logged import warnings

pytestmark = pytest.mark.postgres


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(slots, "SECONDS_TO_CREATE", 0.2)
    monkeypatch.setattr(positions, "_SECONDS_FOR_WRITERS", 0.02)


def test_a_transaction_that_is_open_across_runs(loaded):
    with loaded.database.connect() as slow:
        slow.execute("UPDATE t SET n = 0 WHERE id = 10")
        for key in (20, 30):
            loaded.execute(f"DELETE FROM t WHERE id = {key}")
            assert loaded.by_log() == 0
    assert loaded.by_log() == 1


def test_a_transaction_that_is_open_across_the_first_load(mirror):
    mirror.create()
    with mirror.database.connect() as slow:
        slow.execute("UPDATE t SET n = 0 WHERE id = 10")
        assert "could not be made" in mirror.run().diagnostics[0].message
    mirror.by_comparing("no position")
    assert mirror.by_log() == 0 and len(mirror.slots()) == len(mirror.publications()) == 1


@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_write_from_before_its_table_was_published(loaded, is_prepared):
    loaded.execute("CREATE TABLE u (id int PRIMARY KEY)")
    with loaded.database.connect(autocommit=True) as slow:
        slow.execute("BEGIN; INSERT INTO u VALUES (1)")
        if is_prepared:
            slow.execute("PREPARE TRANSACTION 'slow'")
        loaded.source(table="u")
        loaded.run("SELECT * FROM u")
        loaded.by_comparing("was open", "SELECT * FROM u")
        slow.execute("COMMIT PREPARED 'slow'" if is_prepared else "COMMIT")
    loaded.by_comparing("was open", "SELECT * FROM u")
    loaded.execute("INSERT INTO u VALUES (2)")
    assert loaded.by_log("SELECT * FROM u") == 1


@pytest.mark.parametrize("is_first_load", [False, True])
def test_a_commit_that_waits_for_a_standby(loaded, is_first_load):
    waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

    def commit_until_held() -> None:
        with loaded.database.connect(autocommit=True) as connection:
            notices = []
            connection.add_notice_handler(notices.append)
            connection.execute("SET synchronous_commit = on")
            while not notices:
                connection.execute("UPDATE t SET n = n + 1 WHERE id = 10")

    with ThreadPoolExecutor(1) as pool:
        loaded.execute("ALTER SYSTEM SET synchronous_standby_names = 'absent'", "SELECT pg_reload_conf()")
        try:
            pool.submit(commit_until_held)
            while not loaded.column(waiting):
                time.sleep(0.01)
            loaded.execute("DELETE FROM t WHERE id = 20")
            if is_first_load:
                loaded.project.load().reset_state()
            loaded.run()
            loaded.run()
        finally:
            loaded.execute(f"SELECT pg_cancel_backend(pid) FROM ({waiting}) AS held")
            loaded.execute("ALTER SYSTEM RESET synchronous_standby_names", "SELECT pg_reload_conf()")
    assert loaded.run().sinks[0].rows_updated == 1
    assert loaded.by_log() == 0


def test_the_tables_show_one_instant_while_writers_go_on(loaded, monkeypatch):
    """A transfer between two rows commits before the instant, and another between the instant and the log's read."""
    begin, read = PostgresLog.begin, PostgresLog.read

    def transfer(payer: int, payee: int) -> None:
        loaded.execute(f"UPDATE t SET n = n + CASE id WHEN {payer} THEN -5 ELSE 5 END WHERE id IN ({payer}, {payee})")

    transfer(10, 20)
    with monkeypatch.context() as patch:
        patch.setattr(PostgresLog, "begin", lambda *given: (begin(*given), transfer(20, 30)))
        patch.setattr(PostgresLog, "read", lambda log: (transfer(30, 40), read(log))[1])
        assert warnings(loaded.project.load().run()) == []
    assert loaded.target.execute("SELECT sum(n) FROM copy").rows == loaded.answer("SELECT sum(n) FROM t").rows
    assert loaded.by_log() == 3
