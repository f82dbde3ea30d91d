"""Time limits, locks, silence and narrow grants."""

import threading

import pytest

from headrace.connectors.mysql import MySQLConnector
from headrace.contract import ScanRequest, TableRef
from headrace.errors import Code
from tests.connectors.database.stores import column, fails, scan
from tests.connectors.mysql.support import read, source_of
from tests.support.mariadb import HOST, PASSWORD
from tests.support.proxy import SilencingProxy

SLOW = "SELECT id FROM t WHERE sleep({} * id) = 0"


@pytest.fixture(autouse=True)
def table(db):
    db.execute("CREATE TABLE t (id INT, secret INT, note TEXT)", "INSERT INTO t VALUES (1, 2, 'a')")


@pytest.fixture
def proxy(db):
    with SilencingProxy(db.server.port) as proxy:
        yield proxy


def test_the_time_limit_of_the_server_is_lifted_unless_the_catalog_sets_one(db, tmp_path):
    name, value = ("max_execution_time", 300) if db.server.name else ("max_statement_time", 0.3)
    db.execute(f"SET GLOBAL {name} = {value}, GLOBAL max_join_size = 1")
    try:
        assert column(source_of(db, tmp_path, query=SLOW.format(0.6))[0], "id") == [1]
    finally:
        db.execute(f"SET GLOBAL {name} = DEFAULT, GLOBAL max_join_size = DEFAULT")
    with fails(Code.READ_FAILED, "'statement_timeout'"):
        scan(source_of(db, tmp_path, query=SLOW.format(30), options={"statement_timeout": 0.3})[0])


def test_a_wait_for_a_lock_is_announced_and_ends(db, tmp_path, caplog):
    with db.connect() as holder:
        holder.query("LOCK TABLES t WRITE")
        with fails(Code.READ_FAILED, "waited 2 seconds for a table metadata lock", "'lock_timeout'"):
            source_of(db, tmp_path, table="t", options={"lock_timeout": 2})
    assert "waiting for a table metadata lock" in caplog.text


def test_a_slow_statement_is_not_taken_for_a_lost_connection(db, tmp_path):
    assert column(source_of(db, tmp_path, query=SLOW.format(3), options={"network_timeout": 2})[0], "id") == [1]


@pytest.mark.parametrize("trigger", [b"LIMIT 0", b"SELECT `id`"])
def test_a_silent_connection_ends_a_read(db, tmp_path, proxy, trigger):
    proxy.silence_at(trigger)
    options = {"port": proxy.port, "sslmode": "disable", "network_timeout": 1}
    with fails(Code.READ_FAILED, "sent nothing for 1 seconds", "'network_timeout'"):
        scan(source_of(db, tmp_path, table="t", options=options)[0])


def test_a_cancel_does_not_wait_for_a_silent_server(db, tmp_path, proxy):
    proxy.silence_at(b"SELECT `id`", every_connection=True)
    options = {"port": proxy.port, "sslmode": "disable", "network_timeout": 86_400, "connect_timeout": 86_400}
    with source_of(db, tmp_path, table="t", options=options)[0].open() as snapshot:
        threading.Thread(target=lambda: proxy.went_silent.wait() and snapshot.cancel(), daemon=True).start()
        with fails(Code.INTERRUPTED):
            list(snapshot.read(ScanRequest(("id",))))


def test_a_user_with_grants_on_columns_and_on_a_view_reads_those(db, project):
    name = f"narrow_{db.name}"
    user = f"{name}@'{HOST}'"
    db.execute(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT (id, note), UPDATE (secret) ON t TO {user}",
        "CREATE VIEW v AS SELECT id, secret + 1 AS more FROM t",
        f"GRANT SELECT ON v TO {user}",
    )
    # Without TLS, MySQL's default login encrypts the password with RSA.
    project.catalog(shop={"type": "mysql", **db.options, "user": name, "sslmode": "disable"})
    assert read(project).to_pylist() == [{"id": 1, "note": "a"}]
    project.source("v", "shop")
    project.sink("joined", sql="SELECT note, more FROM t JOIN v USING (id)")
    project.load().run()
    assert project.output("joined").to_pylist() == [{"note": "a", "more": 3}]


def test_a_connection_is_reused_with_a_new_snapshot_and_clock_until_the_server_closes_it(db, tmp_path):
    connector = MySQLConnector(db.options | {"max_connections": 1}, tmp_path)
    source = connector.source(TableRef(query="SELECT connection_id() AS id, now(6) AS at, count(*) AS n FROM t"))
    with connector.pooled():
        [first] = scan(source)[0].to_pylist()
        db.execute("INSERT INTO t VALUES (2, 2, 'b')")
        [second] = scan(source)[0].to_pylist()
        assert (second["id"], second["n"]) == (first["id"], 2) and second["at"] > first["at"]
        db.execute(f"KILL {first['id']}")
        [third] = column(source, "id")
        assert third != first["id"]
    assert column(source, "id") != [third]


def test_a_user_variable_does_not_reach_the_next_query(db, tmp_path):
    connector = MySQLConnector(db.options, tmp_path)
    with connector.pooled():
        scan(connector.source(TableRef(query="SELECT @left := id AS id FROM t")))
        assert column(connector.source(TableRef(query="SELECT @left IS NULL AS unset")), "unset") == [1]


def test_a_view_or_query_may_see_the_whole_database(db, tmp_path):
    db.execute("CREATE VIEW v AS SELECT id FROM t")
    sources = [source_of(db, tmp_path, **ref)[0] for ref in ({"table": "T"}, {"table": "v"}, {"query": "SELECT 1"})]
    assert [source.uses_whole_database for source in sources] == [False, True, True]
