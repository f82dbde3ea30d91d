"""A position passes no change that a snapshot could lack, and a binlog that does not reach back to it is a gap."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from headrace.errors import RunError
from tests.logs.binlog_reader import Reader, reading
from tests.support.mariadb import HOST, PASSWORD, MariaDBServer

pytestmark = pytest.mark.mysql


@pytest.fixture
def reader(log_mariadb):
    with reading(log_mariadb) as opened:
        yield opened


def test_a_transaction_arrives_when_it_commits(reader):
    reader.execute("CREATE TABLE t (id int PRIMARY KEY, v int)")
    reader.follow("t")
    reader.execute("BEGIN", "INSERT INTO t VALUES (1, 0)")
    assert reader.keys() == {"t": "no position in the binlog is stored for it"}
    reader.execute("SAVEPOINT s", "INSERT INTO t VALUES (2, 0)", "ROLLBACK TO s", "INSERT INTO t VALUES (3, 0)")
    assert reader.keys() == {"t": []}
    reader.execute("COMMIT")
    assert reader.keys() == {"t": [1, 3]}


def test_what_commits_after_begin_is_named_again(reader):
    reader.start("t")
    log = reader.begin()
    reader.execute("INSERT INTO t VALUES (1, 0)")
    assert [reader.keys(log), reader.keys(), reader.keys()] == [{"t": [1]}, {"t": [1]}, {"t": []}]


def test_each_mirror_goes_on_from_its_own_position(reader):
    reader.start("t", "u")
    behind = reader.positions["u"]
    reader.execute("TRUNCATE t", "INSERT INTO t VALUES (1, 0)", "INSERT INTO u VALUES (1, 0)")
    reader.read()
    reader.execute("INSERT INTO t VALUES (2, 0)", "INSERT INTO u VALUES (2, 0)")
    reader.positions["u"] = behind
    assert reader.keys() == {"t": [2], "u": [1, 2]}


def test_an_xa_transaction_arrives_when_it_commits(reader):
    def prepared(name: str, key: int):
        session = stack.enter_context(reader.database.connect()).cursor()
        for statement in ("XA START {}", f"INSERT INTO t VALUES ({key}, 0)", "XA END {}", "XA PREPARE {}"):
            session.execute(statement.format(name))
        return session

    reader.execute("CREATE TABLE t (id int PRIMARY KEY, v int)")
    reader.follow("t")
    with ExitStack() as stack:
        early = prepared("'early'", 1)
        reader.read()
        early.execute("XA COMMIT 'early'")
        keys = reader.keys()["t"]
        assert keys == [1] or "XA transaction" in keys
        late, undone = prepared("x'ff00', 'b', 7", 2), prepared("'undone'", 3)
        reader.execute("INSERT INTO t VALUES (4, 0)")
        reader.read()
        undone.execute("XA ROLLBACK 'undone'")
        reader.read()
        assert reader.keys() == {"t": []}
        late.execute("XA COMMIT x'ff00', 'b', 7")
        reader.execute("XA START 'one'", "INSERT INTO t VALUES (5, 0)", "XA END 'one'", "XA COMMIT 'one' ONE PHASE")
        assert reader.keys() == {"t": [2, 3, 5]}
    assert reader.keys() == {"t": []} and not reader.positions["t"].waits_for


@contextmanager
def unseen_commit(reader, commit):
    """The commit that the function makes is in the binlog, and waits for a replica that never answers."""
    side = "master" if reader.is_mariadb else "source"
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(1))
        if not reader.is_mariadb and not reader.execute("SHOW VARIABLES LIKE 'rpl_semi_sync_source_enabled'"):
            reader.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
        for name, value in {"wait_point": "AFTER_SYNC", "timeout": 60_000, "enabled": 1}.items():
            stack.enter_context(reader.setting(f"rpl_semi_sync_{side}_{name}", value))
        done = threads.submit(commit)
        while not any("semi-sync" in (row[6] or "") for row in reader.execute("SHOW PROCESSLIST")):
            assert not done.done()
            time.sleep(0.01)
        yield
    done.result()


@pytest.mark.parametrize(
    "steps", [("BEGIN", "COMMIT"), ("XA START 'x'", "XA END 'x'", "XA PREPARE 'x'", "XA COMMIT 'x'")]
)
def test_a_commit_that_is_logged_and_not_yet_visible_is_not_passed(reader, steps):
    reader.start("t")
    reader.execute("INSERT INTO t VALUES (1, 0)")
    first = Reader(reader.database)
    first.session.close()
    first.follow("t")
    writer = Reader(reader.database)
    writer.execute(steps[0], "INSERT INTO t VALUES (2, 0)", *steps[1:-1])
    with writer.session, unseen_commit(reader, lambda: writer.execute(steps[-1])):
        assert reader.execute("SELECT id FROM t") == [(1,)]
        assert 1 in reader.keys()["t"]
        reader.read()
        first.read()
    assert reader.keys() == first.keys() == {"t": [2]}
    assert reader.keys() == {"t": []}


def test_rotation_is_followed_and_a_purge_or_a_reset_is_a_gap(reader):
    reset = "RESET MASTER" if reader.is_mariadb else "RESET BINARY LOGS AND GTIDS"
    reader.start("t", "u")
    behind = reader.positions["u"]
    reader.execute("INSERT INTO t VALUES (1, 0)", "FLUSH BINARY LOGS", "INSERT INTO t VALUES (2, 0)")
    assert reader.keys() == {"t": [1, 2], "u": []}
    while len(files := reader.execute("SHOW BINARY LOGS")) > 1:
        reader.execute(f"PURGE BINARY LOGS TO '{files[-1][0]}'")
    reader.execute("INSERT INTO t VALUES (3, 0)")
    reader.positions["u"] = behind
    assert reader.keys() == {"t": [3], "u": f"gap: the server no longer has {behind.position}"}
    reader.execute(reset, "INSERT INTO t VALUES (4, 0)")
    assert reader.keys()["t"] == "gap: the binlog was reset"
    reader.execute(reset, "INSERT INTO t VALUES (5, 0)", "INSERT INTO t VALUES (6, 0)")
    assert reader.keys()["t"] == "gap: the binlog was reset"
    assert reader.keys() == {"t": [], "u": []}


def test_a_restart_is_a_gap_and_settings_of_the_start_are_heeded():
    with MariaDBServer(binlog=True, settings=("--lower-case-table-names=1", "--log-slave-updates=0")) as server:
        database = server.create_database()
        reader = Reader(database)
        with reader.session:
            reader.start("Mixed")
            reader.execute("INSERT INTO MIXED VALUES (1, 0)")
            assert reader.keys() == {"Mixed": [1]}
        server.restart(kill=True)
        assert reader.keys()["Mixed"].startswith("gap: the server is another one or has restarted")
        database.execute("INSERT INTO mixed VALUES (2, 0)")
        assert reader.keys() == {"Mixed": [2]}

        change = "MASTER TO MASTER" if reader.is_mariadb else "REPLICATION SOURCE TO SOURCE"
        replica = (f"CHANGE {change}_HOST = '{HOST}'", "START REPLICA SQL_THREAD")
        database.execute(*replica, "STOP REPLICA", "RESET REPLICA ALL")
        assert "as a replica" in reader.keys()["Mixed"]
        database.execute(*replica)
        assert "is a replica" in reader.keys()["Mixed"]
        database.execute("STOP REPLICA", "RESET REPLICA ALL")

        server.restart(kill=True, settings=("--binlog-ignore-db=other",))
        assert "binlog_ignore_db" in reader.keys()["Mixed"]
        server.restart(kill=True, settings=("--skip-log-bin",))
        assert reader.keys() == {"Mixed": "log_bin is off"}
        reader.positions.clear()
        with pytest.raises(RunError, match=r"(?s)HR-312.*log_bin is off\..*log_bin = "):
            reader.read()


def test_readers_do_not_throw_each_other_off(reader):
    reader.start("t")
    reader.execute("INSERT INTO t VALUES (1, 0)")
    logs = [reader.begin() for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        assert [len(changes.keys) for [changes] in threads.map(lambda log: log.read(), logs)] == [1] * 4


def test_a_cancelled_read_stops(reader):
    reader.start("t")
    log = reader.begin()
    log.cancel()
    with pytest.raises(RunError, match="cancelled"):
        log.read()


def test_a_bad_set_up_is_one_error_with_every_fix(reader):
    user = f"plain_{reader.database.name}"
    reader.execute(f"CREATE USER {user}@'{HOST}' IDENTIFIED BY '{PASSWORD}'", f"GRANT SELECT ON * TO {user}@'{HOST}'")
    reader.start("t")
    plain = Reader(reader.database, user=user)
    plain.session.close()
    plain.follow("t")
    with reader.setting("binlog_format", "MIXED"):
        with pytest.raises(RunError, match=r"HR-312.*binlog_format is MIXED.*lacks REPLICATION SLAVE and") as raised:
            plain.read()
        assert reader.keys() == reader.keys() == {"t": "binlog_format is MIXED, not ROW"}
        assert [(found.code, found.severity) for found in reader.log.warnings] == [("HR-312", "warning")]
        pasted = raised.value.diagnostics[0].hint.partition("\n")[2]
        reader.execute(*filter(None, pasted.split(";")))
        assert reader.compared() == plain.compared() == {"t"}
        reader.execute("INSERT INTO t VALUES (1, 0)")
        assert reader.keys() == plain.keys() == {"t": [1]}
