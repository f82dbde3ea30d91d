"""Connections that are reused, the round trips made on them, and transactions of the same process."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest

from benchmarks.proxy import LatencyProxy
from headrace.contract import PoolsConnections, ScanRequest, TableRef
from headrace.errors import Code
from tests.connectors.database.stores import Store, checkpoint, column, fails, ledger, scan

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'headrace'"
ROW = pa.table({"id": pa.array([2], pa.int32())})


@pytest.fixture
def proxy(store):
    store.sql("CREATE TABLE t AS SELECT 1 AS id")
    with LatencyProxy(store.options["port"], 0) as proxy:
        yield proxy


def through(proxy, store, **options):
    return Store("postgres", store.options | {"port": proxy.port, "sslmode": "disable"} | options, Path())


def wait_for_connections(store, count):
    while len(store.sql(f"SELECT pid {OURS}")) != count:
        pass


def test_one_connection_serves_a_whole_load_and_the_next(store, proxy):
    pooled = through(proxy, store, max_connections=1)
    assert isinstance(pooled.connector, PoolsConnections) and pooled.connector.max_connections == 1
    with pooled.connector.pooled():
        pooled.write(ROW, checkpoint=checkpoint(None, "v1", entries=2))
        with pooled.sink() as sink:
            token = sink.stage(ROW.to_reader())
            assert (sink.checkpoint().version, sink.columns(ROW.schema)) == ("v1", ROW.schema)
            assert pa.Table.from_batches(sink.ledger("v1")) == ledger(2)
            with fails(Code.CONFLICT):
                list(sink.ledger("v0"))
            store.sql("BEGIN; LOCK t, _headrace_checkpoints, _headrace_ledger NOWAIT; COMMIT")
            sink.commit([token], checkpoint("v1", "v2"))
        with fails(Code.QUERY_FAILED):
            scan(pooled.source(query="SELECT 1 / (id - 1) FROM t"))
        assert column(pooled.source(), "id") == [1, 2, 2]
        assert proxy.connections == 1
        scan(pickle.loads(pickle.dumps(pooled.source())))
    scan(pooled.source())
    assert proxy.connections == 5


def test_idle_connections_are_closed_for_another_server_and_at_the_end(store, proxy):
    pooled = through(proxy, store, max_connections=1, port=store.database.server.direct_port)
    with pooled.connector.pooled():
        for database in ("postgres", store.database.name):
            source = pooled.source(query="SELECT current_database() AS name", database=database)
            assert column(source, "name") == [database]
        pooled.source(query="SELECT 1", database="postgres").schema()
        wait_for_connections(store, 0)
        scan(pooled.source())
        wait_for_connections(store, 1)
    wait_for_connections(store, 0)


def test_a_connection_that_the_server_closed_is_replaced(store, proxy):
    pooled = through(proxy, store, port=store.database.server.direct_port)
    with pooled.connector.pooled():
        for work in (lambda: scan(pooled.source()), lambda: pooled.write(ROW), lambda: scan(pooled.source())):
            work()
            assert store.sql(f"SELECT pg_terminate_backend(pid) {OURS}") == [(True,)]
            wait_for_connections(store, 0)
    assert store.rows() == [(1,), (2,)]


def test_a_closed_snapshot_cannot_harm_the_next_user_of_its_connection(store, proxy):
    pooled = through(proxy, store)
    with pooled.connector.pooled():
        with pooled.source().open() as earlier:
            pass
        with pooled.source(query="SELECT 1 AS id FROM pg_sleep(0.8)").open() as snapshot:
            earlier.cancel()
            earlier.close()
            assert [len(batch) for batch in snapshot.read(ScanRequest(("id",)))] == [1]
            assert proxy.connections == 1
            snapshot.cancel()
        scan(pooled.source())
        assert proxy.connections == 2


def test_a_slow_statement_takes_no_connection_from_a_full_pool(store, proxy):
    pooled = through(proxy, store, max_connections=1, lock_timeout=0.4)
    with pooled.connector.pooled():
        scan(pooled.source(query="SELECT 1 AS one FROM pg_sleep(0.6)"))
    assert proxy.connections == 1


def test_a_server_that_takes_no_more_connections_is_alive(store):
    role = store.as_role("ALTER ROLE {role} CONNECTION LIMIT 1")
    options = {"network_timeout": 1, "port": store.database.server.direct_port}
    with role.connector.pooled():
        assert column(role.source(query="SELECT 1 AS one FROM pg_sleep(1.5)", **options), "one") == [1]


def test_round_trips(store, proxy):
    pooled = through(proxy, store)

    def trips(work):
        before = proxy.round_trips
        work()
        return proxy.round_trips - before

    def read():
        with pooled.source().open(track_commits=True) as snapshot:
            list(snapshot.read(ScanRequest(("id",))))

    with pooled.connector.pooled():
        read()
        assert trips(read) == 4
        assert trips(lambda: pooled.write(ROW, table="u")) == 6
        assert trips(lambda: pooled.write(ROW, "replace", table="u")) == 9
        pooled.write(ROW, checkpoint=checkpoint(None, "v1"))
        assert trips(pooled.sink().checkpoint) == 3
        assert trips(lambda: pooled.write(ROW, "merge", keys=("id",), checkpoint=checkpoint("v1", "v2"))) == 10


def test_a_table_that_is_dropped_after_it_was_described_is_reported(store, proxy):
    source = store.source()
    source.schema()
    store.sql("DROP TABLE t")
    with fails(Code.NO_TABLE):
        source.open()


def test_a_backslash_means_the_same_where_strings_do_not_conform(store):
    store.sql(
        r'CREATE TABLE "a\b" AS SELECT 1 AS id',
        f"ALTER DATABASE {store.database.name} SET standard_conforming_strings = off",
    )
    store.write(ROW, table=r"a\b", checkpoint=checkpoint(None, "v1", r"\n"))
    assert store.sink(table=r"a\b").checkpoint().document == r"\n"
    assert column(store.source(r"a\b"), "id") == [1, 2]


def test_only_own_transactions_that_may_write_a_source_hold_its_horizon_back(store):
    store.sql(
        "CREATE TABLE t (id int); CREATE TABLE plain (id int); CREATE TABLE audited (id int); CREATE VIEW v AS TABLE t",
        "CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO t VALUES (1); RETURN NEW; END'",
        "CREATE TRIGGER log AFTER INSERT ON audited FOR EACH ROW EXECUTE FUNCTION log()",
    )

    def is_held_back(source, table):
        with store.source("plain").open(), store.sink(table=table) as sink:
            sink.stage(ROW.to_reader())
            with store.source(source).open(track_commits=True) as snapshot:
                return snapshot.horizon_holder is not None

    assert [is_held_back("t", table) for table in ("plain", "new", "T", "audited", "v")] == [False, False, *[True] * 3]
    assert is_held_back("v", "plain")


def test_a_sink_that_is_called_back_while_it_copies_still_answers(store):
    store.write(ROW, checkpoint=checkpoint(None, "v1", entries=2))
    with store.connector.sink(TableRef("t"), store.sink().write) as sink:
        rows = pa.RecordBatchReader.from_batches(ledger(0).schema, sink.ledger("v1"))
        assert sink.commit([sink.stage(rows)], None) == 2
