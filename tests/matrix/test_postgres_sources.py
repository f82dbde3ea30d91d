"""Reads that only a newer PostgreSQL, TLS or a pooler can show."""

import shutil
import time
from contextlib import closing
from pathlib import Path

import psycopg
import pytest

from headrace.connectors.postgres import PostgresConnector
from headrace.connectors.postgres.server import PostgresServer as Server
from headrace.connectors.postgres.server import activity
from headrace.contract import SortKey, TableRef
from headrace.errors import Code
from headrace.filters import IsNull
from tests.connectors.database.stores import PostgresStore, column, fails, scan
from tests.support.certificates import self_signed
from tests.support.postgres import PostgresServer

SETTINGS = "SELECT name, setting FROM pg_settings ORDER BY name"


@pytest.fixture(scope="module")
def newest():
    with PostgresServer("postgres18") as server:
        yield server


@pytest.fixture(scope="module")
def pooled():
    """One server connection a database, which is never reset, so every client meets what the last one left."""
    pool = "default_pool_size = 1\nserver_reset_query_always = 0\nserver_idle_timeout = 600"
    with PostgresServer("pgbouncer", pool=pool) as server:
        yield server


def test_a_not_null_that_is_not_valid_is_not_trusted(newest):
    store = PostgresStore(newest.create_database())
    store.sql("CREATE TABLE t (v int); INSERT INTO t VALUES (NULL), (5), (1); ALTER TABLE t ADD NOT NULL v NOT VALID")
    assert column(store.source(), "v", order=(SortKey("v", descending=True, nulls_first=False),), limit=1) == [5]
    assert column(store.source(), "v", IsNull("v")) == [None]


def test_sslrootcert_starts_at_the_project_and_is_checked(newest, tmp_path):
    options = newest.create_database().options
    query = TableRef(query="SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    source = PostgresConnector(options | {"sslrootcert": "server.crt"}, tmp_path).source(query)
    self_signed(tmp_path)
    with fails(Code.UNREACHABLE, "certificate verify failed"):
        scan(source)
    shutil.copy(options["sslrootcert"], tmp_path / "server.crt")
    assert column(source, "ssl") == [True]


def test_settings_neither_come_from_other_clients_of_a_pooler_nor_reach_them(pooled):
    store = PostgresStore(pooled.create_database())
    with psycopg.connect(store.database.url, autocommit=True, application_name="shop") as other:
        other.execute("SET extra_float_digits = -3; SET statement_timeout = '1h'")
        before = other.execute(SETTINGS).fetchall()
        store.write({"v": [0.1 + 0.2]})
        assert column(store.source(), "v") == column(store.source(query="TABLE t"), "v") == [0.1 + 0.2]
        assert other.execute(SETTINGS).fetchall() == before


def test_an_instant_does_not_keep_a_poolers_only_connection_from_the_reads(pooled, project):
    database = pooled.create_database()
    database.execute("CREATE TABLE a AS SELECT 1 AS v; CREATE TABLE b AS SELECT 2 AS v")
    project.catalog(db={"type": "postgres", **database.options})
    project.write("replications/both.yaml", "{from: db, to: out}")
    (warning,) = project.load().run().diagnostics
    assert warning.code == Code.OTHER_INSTANT
    assert "pooler" in warning.message
    assert [project.output(table)["v"].to_pylist() for table in "ab"] == [[1], [2]]


def test_another_client_on_the_same_server_process_is_no_sign_of_life(pooled):
    store = PostgresStore(pooled.create_database())
    with closing(Server.of(store.options, Path()).connect()) as ours, store.connect() as asking:
        ours.begin("READ ONLY")
        ours.rollback()
        with psycopg.connect(store.database.url) as other, store.connect() as holder:
            holder.execute("SELECT pg_advisory_lock(1)")
            other.pgconn.send_query(b"SELECT pg_advisory_xact_lock(1)")
            while store.sql("SELECT pid FROM pg_locks WHERE NOT granted") != [(ours.backend.process,)]:
                time.sleep(0.01)
            asking.execute(f"SET SESSION AUTHORIZATION {pooled.user}")
            assert not activity(asking, ours.backend).is_working
            other.close()


def test_a_split_read_goes_on_when_the_pool_has_no_second_connection(pooled, project):
    database = pooled.create_database()
    database.execute("CREATE TABLE t AS SELECT generate_series(1, 3000) AS id; ANALYZE t")
    splitting = {"connections": 3, "split_rows": 500, "network_timeout": 2}
    project.catalog(db={"type": "postgres", **database.options, **splitting})
    project.source("t", "db")
    assert sorted(project.load().read("t").read_all()["id"].to_pylist()) == list(range(1, 3001))
