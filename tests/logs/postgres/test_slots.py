"""One slot serves all mirrors of a catalog, lets go only of what all have committed, and no gap is skipped."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import headrace
from headrace.connectors.postgres.log.reader import PostgresLog
from headrace.run import logs
from headrace.run.commands import run
from headrace.run.options import RunOptions
from tests.incremental.shop import refused
from tests.logs.postgres.logged import warnings
from tests.mirrors.mirrored import rows_read
from tests.support.commands import in_process

pytestmark = pytest.mark.postgres

PUBLICATION = "(SELECT pubname FROM pg_publication)"
SLOT = "pg_replication_slots WHERE database = current_database()"


def ways(report) -> set[str]:
    return {mirror.changes for mirror in report.mirrors}


class Shop:
    """Ten tables, which a replication mirrors."""

    def __init__(self, mirror) -> None:
        self.mirror, self.tables = mirror, [f"t{number}" for number in range(10)]
        for table in self.tables:
            mirror.execute(f"CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} VALUES (1)")
        for folder in ("sources", "sinks"):
            shutil.rmtree(mirror.project.root / folder)
        self.declare()

    def declare(self, **keys) -> None:
        declared = {"from": "shop", "to": "target", "changes": "log", **keys}
        self.mirror.project.write("replications/all.yaml", json.dumps(declared))

    def run(self, *names: str):
        return self.mirror.project.load().run(*names)

    def check(self) -> None:
        for sql in (f"SELECT id FROM {table} ORDER BY 1" for table in self.tables):
            assert self.mirror.target.execute(sql).rows == self.mirror.answer(sql).rows


@pytest.fixture
def shop(mirror) -> Shop:
    (shop := Shop(mirror)).run()
    return shop


@pytest.mark.parametrize(
    "gap",
    [
        f"SELECT pg_drop_replication_slot(slot_name) FROM {SLOT}",
        f"SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM {SLOT}",
        "DROP PUBLICATION {name}",
        "ALTER PUBLICATION {name} DROP TABLE t; DELETE FROM t WHERE id = 20; ALTER PUBLICATION {name} ADD TABLE t",
        "ALTER PUBLICATION {name} SET (publish = 'insert'); DELETE FROM t WHERE id = 20; "
        "ALTER PUBLICATION {name} SET (publish = 'insert, update, delete')",
    ],
)
def test_a_gap_is_warned_of_and_compared(loaded, gap):
    [name] = loaded.slots()
    loaded.execute("DELETE FROM t WHERE id = 10", "CHECKPOINT", *gap.format(name=name).split("; "))
    assert "HR-313" in loaded.by_comparing("")
    loaded.execute("DELETE FROM t WHERE id = 30")
    assert loaded.by_log() == 0 and loaded.slots() == loaded.publications() == [name]


def test_a_backlog_that_the_server_has_no_room_to_decode(loaded):
    loaded.execute("ALTER TABLE t ADD wide text", f"ALTER DATABASE {loaded.database.name} SET work_mem = '64kB'")
    loaded.run()
    loaded.execute("UPDATE t SET wide = repeat('x', 1000)")
    loaded.execute("UPDATE t SET wide = NULL", f"ALTER DATABASE {loaded.database.name} SET temp_file_limit = '1MB'")
    end = loaded.end_of_log()
    loaded.execute("CHECKPOINT")
    loaded.database.end_sessions()
    assert loaded.by_comparing("cannot decode") == ["HR-313"] and loaded.has_released(end)


def test_a_publication_that_is_made_again_gets_a_new_slot(shop):
    """The old slot cannot be decoded across the time without one, and the mirrors that did not run hold it back."""
    shop.mirror.execute(f"DROP PUBLICATION {shop.mirror.slots()[0]}", "INSERT INTO t0 VALUES (2)")
    assert "HR-313" in warnings(shop.run("all.t0"))
    shop.mirror.execute("INSERT INTO t0 VALUES (3)", "INSERT INTO t1 VALUES (3)")
    assert ways(shop.run("all.t0")) == {"log"}
    shop.run()
    shop.check()


def test_a_slot_that_the_server_has_given_up(loaded):
    loaded.execute("DELETE FROM t WHERE id = 10")
    loaded.execute("ALTER SYSTEM SET max_slot_wal_keep_size = 0", "SELECT pg_reload_conf()")
    try:
        while loaded.column(f"SELECT wal_status FROM {SLOT}") != ["lost"]:
            loaded.execute("SELECT txid_current()", "SELECT pg_switch_wal()", "CHECKPOINT")
    finally:
        loaded.execute("ALTER SYSTEM RESET max_slot_wal_keep_size", "SELECT pg_reload_conf()")
    assert loaded.by_comparing("is new") == ["HR-312", "HR-313"]
    assert loaded.by_log() == 0


@pytest.mark.parametrize("field", ["server", "position"])
def test_a_position_from_another_history(loaded, field):
    with closing(sqlite3.connect(loaded.target.catalog["path"])) as sink, sink:
        sink.execute(f"UPDATE _headrace_checkpoints SET document = json_set(document, '$.mirror.log.{field}', 'FF/0')")
    assert loaded.by_comparing("another one, or has been restored") == ["HR-313"]


def test_a_restored_sink(loaded, tmp_path):
    backup = shutil.copy(path := loaded.target.catalog["path"], tmp_path / "backup")
    loaded.execute("DELETE FROM t WHERE id = 10")
    loaded.by_log()
    shutil.copy(backup, path)
    assert loaded.by_comparing("moved past its position") == ["HR-313"]


def test_a_slot_that_moves_during_the_run(loaded, monkeypatch):
    read = PostgresLog.read
    advance = f"SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM {SLOT}"
    loaded.execute("DELETE FROM t WHERE id = 10", "CHECKPOINT")
    monkeypatch.setattr(PostgresLog, "read", lambda log: (loaded.execute(advance), read(log))[1])
    assert loaded.by_comparing("moved past its position") == ["HR-313"]


def test_a_run_that_ends_between_the_commit_and_the_release(loaded, monkeypatch):
    loaded.execute("UPDATE t SET n = 0 WHERE id = 10")
    end = loaded.end_of_log()
    with monkeypatch.context() as patch:
        patch.setattr(logs.Logs, "release", lambda *_: None)
        loaded.run()
    loaded.execute("UPDATE t SET n = 0 WHERE id = 20")
    assert not loaded.has_released(end) and loaded.by_log() == 1 and loaded.has_released(end)


def test_one_slot_serves_all_tables_and_a_new_one(shop):
    shop.mirror.execute("CREATE TABLE later (id int PRIMARY KEY)")
    shop.tables.append("later")
    assert warnings(shop.run()) == []
    shop.mirror.execute("INSERT INTO later VALUES (1); INSERT INTO t3 VALUES (2)")
    assert (ways(report := shop.run()), rows_read(report), len(shop.mirror.slots())) == ({"log"}, 2, 1)
    shop.check()


def test_a_run_that_names_one_table_keeps_the_changes_of_the_others(shop):
    for key in (2, 3):
        shop.mirror.execute(f"INSERT INTO t0 VALUES ({key}); INSERT INTO t1 VALUES ({key})")
        assert rows_read(shop.run("all.t0")) == 1
    assert (ways(report := shop.run()), rows_read(report), warnings(report)) == ({"log"}, 2, [])
    shop.check()


def test_a_sink_that_fails_keeps_its_changes(shop, monkeypatch):
    monkeypatch.setattr(logs, "_MANY_BYTES", 0)
    shop.declare(each={"t0": {"write_strategy": {"mode": "mirror", "max_deleted": 0}}})
    shop.mirror.execute("DELETE FROM t0")
    for key in (2, 3):
        shop.mirror.execute(f"INSERT INTO t0 VALUES ({key}); INSERT INTO t1 VALUES ({key})")
        with pytest.raises(headrace.RunFailed) as failed:
            shop.run()
        assert len(failed.value.result.sinks) == 9 and "HR-314" in warnings(failed.value.result)
    shop.declare()
    assert (ways(report := shop.run()), rows_read(report), warnings(report)) == ({"log"}, 2, [])
    shop.check()


def test_a_sink_that_cannot_be_read_holds_the_slot(loaded, tmp_path):
    path = tmp_path / "other.sqlite"
    loaded.project.catalog(other={"type": "sqlite", "path": str(path)})
    loaded.project.sink("second", "t", "other", write_strategy="mirror")
    loaded.run()
    saved = path.read_bytes()
    path.write_bytes(b"This is no database. " * 100)
    loaded.execute("UPDATE t SET n = 0 WHERE id = 10")
    assert warnings(loaded.project.load().run("copy")) == []
    path.write_bytes(saved)
    assert (ways(report := loaded.run()), warnings(report), report.sinks[1].rows_updated) == ({"log"}, [], 1)


def test_idle_tables_in_a_busy_cluster_let_the_slot_advance(shop, log_postgres):
    log_postgres.create_database().execute("CREATE TABLE busy AS SELECT generate_series(1, 1000)")
    end = shop.mirror.end_of_log()
    assert rows_read(shop.run()) == 0 and shop.mirror.has_released(end)


def test_rounds_commit_a_position_alone_only_now_and_then(shop, monkeypatch):
    def is_released_by_a_round() -> bool:
        shop.mirror.execute("CREATE TEMP TABLE busy (); DROP TABLE busy")
        end, project = shop.mirror.end_of_log(), shop.mirror.project.load()
        project._do(lambda session: run.run(session, (), RunOptions(follows=True)), ())
        return shop.mirror.has_released(end)

    monkeypatch.setattr("headrace.run.logged.IDLE_SECONDS", 3600)
    assert not is_released_by_a_round()
    monkeypatch.setattr("headrace.run.logged.IDLE_SECONDS", 0)
    assert is_released_by_a_round()


def test_two_destinations_have_separate_slots(mirror, tmp_path):
    mirror.create()
    projects = [
        headrace.mirror(mirror.database.url, tmp_path / "a.sqlite", changes="log"),
        headrace.copy(mirror.database.url, tmp_path / "b.sqlite", table="t", mode="mirror", changes="log"),
    ]
    for project in projects:
        project.run()
    mirror.execute("DELETE FROM t WHERE id = 10")
    for report in (project.run() for project in projects):
        assert (ways(report), warnings(report), report.sinks[0].rows_deleted) == ({"log"}, [], 1)
    assert len(mirror.slots()) == 2


def test_the_slot_outlasts_a_reset_a_refresh_and_a_repair(loaded):
    slots = loaded.slots()
    loaded.project.load().reset_state()
    assert loaded.by_comparing("no position") == []
    loaded.run(full_refresh=True)
    loaded.target.execute("DELETE FROM copy WHERE id = 10")
    assert loaded.project.load().diff(repair=True).comparisons[0].repaired
    loaded.execute("UPDATE t SET n = 0 WHERE id = 20")
    assert loaded.by_log() == 1 and loaded.slots() == slots


def test_state_shows_the_position_and_drops_the_slot(loaded):
    [name], root = loaded.slots(), loaded.project.root
    loaded.execute("UPDATE t SET n = 0", "CHECKPOINT")
    [state] = json.loads(in_process("state", "show", "--json", "-p", root)[1])["states"]
    shown = state["mirror"]
    assert shown["slot"] == name and shown["log_bytes_held"] > 100_000 and loaded.has_released(shown["position"])
    assert f"slot      {name}; the log that it holds back is" in in_process("state", "show", "-p", root)[1]
    assert in_process("state", "reset", "--drop-slot", "-p", root)[0] == 0
    assert loaded.slots() == loaded.publications() == []
    assert loaded.by_comparing("no position") == ["HR-312"]


def test_a_slot_that_others_read_is_not_dropped(shop):
    assert "reads the slot" in refused(
        lambda: shop.mirror.project.load().reset_state("all.t0", drop_slot=True), "HR-100"
    )
    assert ways(shop.run()) == {"log"}


def test_going_back_to_compare_gives_one_warning_for_all_tables(shop):
    shop.declare(changes="compare")
    assert warnings(shop.run()) == ["HR-314"]
