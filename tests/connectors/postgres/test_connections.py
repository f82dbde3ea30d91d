"""Settings, time limits, locks and silence."""

import re
import threading
from pathlib import Path

import pyarrow as pa
import pytest

from headrace.connectors.postgres import PostgresConnector
from headrace.contract import ScanRequest, TableRef, cancelled_by
from headrace.errors import Code
from tests.connectors.database.stores import Store, column, fails, scan
from tests.support.postgres import PASSWORD
from tests.support.proxy import SilencingProxy

SLOW = "SELECT 1 AS one FROM pg_sleep({})"


def with_options(store, **options):
    return Store("postgres", store.options | options, Path())


@pytest.fixture
def proxy(store):
    store.sql("CREATE TABLE t AS SELECT 1 AS id")
    with SilencingProxy(store.options["port"]) as proxy:
        yield proxy


def test_no_setting_outlasts_its_transaction(store):
    with store.database.statements() as log:
        store.write({"v": [0.1 + 0.2]})
        assert column(store.source(query="TABLE t"), "v") == [0.1 + 0.2]
    assert set(re.findall(r"(?:^|; )SET (\w+)", "\n".join(log), re.MULTILINE)) - {"application_name"} == {"LOCAL"}


def test_the_time_limits_of_a_role_are_lifted_unless_the_catalog_sets_one(store):
    limits = store.sql("SELECT name FROM pg_settings WHERE name ~ '^(statement|transaction|idle_in_tr.*)_timeout'")
    store.sql("CREATE TABLE t AS SELECT 1 AS id")
    store.sql(*(f"ALTER DATABASE {store.database.name} SET {name} = 400" for (name,) in limits))
    source = store.source(query=SLOW.format(0.6))
    with source.open() as snapshot:
        assert column(source, "one") == [1]
        assert [len(batch) for batch in snapshot.read(ScanRequest(("one",)))] == [1]
    with fails(Code.READ_FAILED, "statement timeout"):
        scan(store.source(query=SLOW.format(30), statement_timeout=0.5))


def test_a_time_limit_in_the_options_of_libpq_stays(store, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c statement_timeout=500")
    with fails(Code.READ_FAILED, "statement timeout"):
        scan(store.source(query=SLOW.format(30), port=store.database.server.direct_port))


@pytest.mark.parametrize(
    ("code", "work"),
    [
        (Code.READ_FAILED, lambda store: scan(store.source())),
        (Code.READ_FAILED, lambda store: scan(store.source("v"))),
        (Code.READ_FAILED, lambda store: scan(store.source(query="TABLE t"))),
        (Code.WRITE_FAILED, lambda store: store.write({"id": pa.array([2], pa.int32())})),
    ],
)
def test_a_wait_for_a_lock_names_its_holder_and_ends(store, caplog, code, work):
    store.sql("CREATE TABLE t AS SELECT 1 AS id; CREATE VIEW v AS TABLE t")
    with store.database.connect() as holder:
        holder.execute("LOCK TABLE t")
        lock = f"a lock on t behind process {holder.info.backend_pid} (role loader, idle in transaction)"
        with fails(code, f"waited 1.5 seconds for {lock}", "'lock_timeout'"):
            work(with_options(store, lock_timeout=1.5))
    assert f"waiting for {lock}" in caplog.text


def test_a_cancelled_run_leaves_the_queue_for_a_lock(store):
    store.sql("CREATE TABLE t AS SELECT 1 AS id")
    cancelled = threading.Event()
    cancelled.set()
    with store.database.connect() as holder, cancelled_by(cancelled):
        holder.execute("LOCK TABLE t")
        with fails(Code.READ_FAILED, "cancelled"):
            store.source().open()
        while store.sql("SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass"):
            pass


def test_a_slow_statement_is_not_taken_for_a_lost_connection(store):
    assert column(store.source(query=SLOW.format(3), network_timeout=2), "one") == [1]


@pytest.mark.parametrize(("trigger", "is_total"), [(b"pg_class", False), (b"TO STDOUT", False), (b"TO STDOUT", True)])
def test_a_silent_connection_ends_a_read(store, proxy, caplog, trigger, is_total):
    proxy.silence_at(trigger, every_connection=is_total)
    with fails(Code.READ_FAILED, "sent nothing for 1 seconds", "'network_timeout'"):
        scan(store.source(port=proxy.port, sslmode="disable", network_timeout=1))
    assert f"waiting for an answer from postgresql://127.0.0.1:{proxy.port}" in caplog.text


def test_a_silent_connection_ends_a_write(store, proxy):
    proxy.silence_at(b"needle")
    with fails(Code.WRITE_FAILED, "'network_timeout'"):
        rows = {"v": ["needle" * 1000] * 5000}
        with_options(store, port=proxy.port, sslmode="disable", network_timeout=1).write(rows, table="u")


def test_a_cancel_does_not_wait_for_a_silent_server(store, proxy):
    proxy.silence_at(b"TO STDOUT", every_connection=True)
    with store.source(port=proxy.port, sslmode="disable", network_timeout=86_400).open() as snapshot:
        threading.Thread(target=lambda: proxy.went_silent.wait() and snapshot.cancel(), daemon=True).start()
        with fails(Code.INTERRUPTED):
            list(snapshot.read(ScanRequest(("id",))))


def test_the_variables_of_libpq_are_enough(store, monkeypatch):
    with fails(Code.BAD_SETTING, "PGHOST"):
        PostgresConnector({}, Path())
    for key, value in store.options.items():
        monkeypatch.setenv(f"PG{key.upper()}", str(value))
    source = PostgresConnector({}, Path()).source(TableRef(query="SELECT current_database() AS name"))
    assert column(source, "name") == [store.database.name]
    assert source.location == store.source(query="SELECT current_database() AS name").location
    assert PASSWORD not in source.location
