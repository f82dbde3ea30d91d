"""Sinks of one database on several threads, and what tells a run which of them may load together."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from headrace.errors import Code
from tests.connectors.database.stores import FileStore, Store, checkpoint, column, fails, ledger

ROW = pa.table({"id": [1]})


def test_sinks_of_one_new_schema_commit_at_the_same_time(store, tmp_path):
    impatient = Store(store.kind, store.options | {"lock_timeout": 20 if store.kind == "postgres" else 0}, tmp_path)
    tables = [f"fresh.t{number}" for number in range(4)]
    together = threading.Barrier(len(tables), timeout=30)

    def load(table):
        for expected, version in ((None, "v1"), ("v1", "v2")):
            with impatient.sink(table=table) as sink:
                together.wait()
                assert sink.checkpoint().version == expected
                token = sink.stage(ROW.to_reader())
                together.wait()
                sink.commit([token], checkpoint(expected, version, entries=2))
            assert pa.Table.from_batches(sink.ledger(version)) == ledger(2)
            assert sink.columns(ROW.schema) == ROW.schema

    with ThreadPoolExecutor(len(tables)) as pool:
        list(pool.map(load, tables))
    assert [column(store.source(table), "id") for table in tables] == [[1, 1]] * len(tables)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_a_later_commit_does_not_wait_for_that_of_another_table(store, tmp_path):
    impatient = Store(store.kind, store.options | {"lock_timeout": 0.1}, tmp_path)
    store.write(ROW, checkpoint=checkpoint(None, "v1"))
    with store.sink() as slow, slow.writing() as target:
        slow.bookkeeping(target).save("v2", "{}", None)
        target.connection.flush()
        assert impatient.write(ROW, table="u", checkpoint=checkpoint(None, "w1", entries=1)) == 1


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_wait_for_another_sink_of_the_file_can_be_cancelled(kind, tmp_path):
    store = FileStore(kind, tmp_path)
    with store.sink() as first, first.writing(), store.sink(table="u") as second, fails(Code.INTERRUPTED):
        threading.Timer(0.1, second.cancel).start()
        second.checkpoint()


def test_foreign_keys_link_the_locations_of_sinks(store):
    assert not store.sink().linked_tables()
    store.sql(
        "CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE U (id int REFERENCES T (id))", "CREATE TABLE v (i int)"
    )
    assert {*store.sink(table="v").linked_tables()} == {(store.sink(table="u").location, store.sink().location)}


def test_a_source_says_when_it_may_see_or_lock_any_table(store):
    store.sql("CREATE TABLE t (id int)", "CREATE VIEW v AS SELECT id FROM t")
    sources = [store.source(), store.source("v"), store.source(query="SELECT id FROM t")]
    for source in sources:
        source.schema()
    database = store.sink().database
    assert database
    assert [each.database if each.uses_whole_database else None for each in sources] == [
        None if store.kind == "postgres" else database,
        *[database] * 2,
    ]
