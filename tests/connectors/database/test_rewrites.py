"""A table that is rewritten while a read begins is never read as empty."""

import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from headrace.connectors.mysql.connection import MySQLConnection
from headrace.contract import ScanRequest
from headrace.errors import Code
from tests.connectors.database.servers import open_server
from tests.connectors.database.stores import PostgresStore, column, fails

TABLES = """
DROP SCHEMA public CASCADE; CREATE SCHEMA public; GRANT USAGE ON SCHEMA public TO PUBLIC;
CREATE TABLE t (k int); CREATE TABLE u (k int); CREATE TABLE spare (k int);
CREATE TABLE whole (k int) PARTITION BY LIST (k); CREATE TABLE part PARTITION OF whole DEFAULT;
INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); INSERT INTO part VALUES (1);
CREATE VIEW v AS TABLE u; CREATE VIEW over_parts AS TABLE whole;
CREATE FUNCTION f() RETURNS SETOF u LANGUAGE plpgsql STABLE AS 'BEGIN RETURN QUERY TABLE u; END';
"""
REFILL = "TRUNCATE {0}; INSERT INTO {0} VALUES (1)"
SWAP = "ALTER TABLE u RENAME TO old; ALTER TABLE spare RENAME TO u"
IN_U = "k IN (SELECT k FROM u)"


@pytest.fixture(scope="module")
def postgres(postgres_server):
    return PostgresStore(postgres_server.create_database())


@pytest.mark.parametrize("subject", ["u", "whole", "v", "query", "granted column"])
def test_postgres_reads_what_a_rewrite_that_it_waited_for_left(postgres, subject):
    postgres.sql(TABLES)
    if subject == "granted column":
        source = postgres.as_role("GRANT SELECT (k) ON u TO {role}").source("u")
    else:
        source = postgres.source(subject, query="TABLE u" if subject == "query" else None)
    source.schema()
    with ThreadPoolExecutor(1) as pool, postgres.database.connect() as writer:
        writer.execute(REFILL.format("part" if subject == "whole" else "u"))
        opening = pool.submit(source.open)
        while not opening.done() and not postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
            time.sleep(0.01)
    with opening.result() as snapshot:
        assert sum(map(len, snapshot.read(ScanRequest(("k",))))) == 1


@pytest.mark.parametrize(
    ("subject", "native", "change"),
    [
        ({"table": "t"}, IN_U, REFILL.format("u")),
        ({"table": "t"}, IN_U, "ALTER TABLE u ADD noise float8 DEFAULT random()"),
        ({"table": "t"}, IN_U, "DROP TABLE u CASCADE; CREATE TABLE u AS SELECT 1 AS k"),
        ({"table": "t"}, IN_U, f"INSERT INTO spare VALUES (1); {SWAP}"),
        ({"table": "over_parts"}, None, REFILL.format("part")),
        ({"query": "SELECT * FROM f()"}, None, REFILL.format("u")),
    ],
)
def test_postgres_refuses_a_table_that_was_rewritten_before_its_first_read(postgres, subject, native, change):
    postgres.sql(TABLES)
    source = postgres.source(**subject)
    plan = source.plan(ScanRequest(("k",), native_filter=native))
    with source.open() as snapshot:
        postgres.sql(change)
        for use in (
            lambda: list(snapshot.read(plan.request)),
            lambda: list(snapshot.sample(plan, 1)),
            lambda: snapshot.greatest(plan),
            lambda: snapshot.checksums(plan, pa.record_batch({"k": [1]})),
        ):
            with fails(Code.READ_FAILED, "emptied or rewritten", "Run again"):
                use()
    assert column(source, "k", native_filter=native) == [1]


def test_postgres_takes_no_new_index_or_other_table_for_a_rewrite(postgres):
    postgres.sql(TABLES)
    with postgres.source().open() as snapshot:
        postgres.sql("CREATE INDEX ON u (k)", "TRUNCATE spare")
        native = f"{IN_U} AND EXISTS (SELECT FROM pg_class)"
        assert sum(map(len, snapshot.read(ScanRequest(("k",), native_filter=native)))) == 1


@pytest.fixture
def mysql(request):
    store = open_server("mysql", request.getfixturevalue)
    store.sql(*(f"CREATE TABLE {name} (k int)" for name in ("t", "u", "spare")), "INSERT INTO t VALUES (1)")
    return store


@pytest.mark.parametrize("change", ["TRUNCATE u", "ALTER TABLE u MODIFY k bigint"])
def test_mysql_refuses_a_table_that_was_rewritten_before_its_first_read(mysql, change):
    with mysql.source().open() as snapshot, fails(Code.READ_FAILED, "run again"):
        mysql.sql(change, "INSERT INTO u VALUES (1)")
        list(snapshot.read(ScanRequest(("k",), native_filter=IN_U)))


def test_mysql_reads_a_table_that_took_the_place_of_its_own_before_the_lock(mysql, monkeypatch):
    source, fields = mysql.source(), MySQLConnection.fields
    source.schema()

    def swap_then_lock(*arguments):
        mysql.sql("INSERT INTO spare VALUES (2)", "RENAME TABLE t TO old, spare TO t")
        return fields(*arguments)

    monkeypatch.setattr(MySQLConnection, "fields", swap_then_lock)
    with source.open() as snapshot:
        mysql.sql("INSERT INTO t VALUES (3)")
        assert [batch[0].to_pylist() for batch in snapshot.read(ScanRequest(("k",)))] == [[2]]
